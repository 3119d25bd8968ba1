// Asks sandboxctl for the files that a script imports, and says which packages it lacks. Runs none of it.

import { findImports, type Import } from "./imports.ts";
import { candidates, isPath, missing } from "./packages.ts";
import { tokenize } from "./tokens.ts";

const FOLDER = "/code/";

function receive(size: number): Uint8Array {
  const bytes = new Uint8Array(size);
  for (let filled = 0; filled < size;) filled += Deno.stdin.readSync(bytes.subarray(filled)) ?? Deno.exit(1);
  return bytes;
}

/** Copies a file from the script's folder. False if that has none that may be imported. */
function fetchFile(file: string): boolean {
  console.log("?%s", file.slice(FOLDER.length));
  let line = "";
  while (!line.endsWith("\n")) line += String.fromCharCode(receive(1)[0]);
  if (Number(line) < 0) return false;
  Deno.mkdirSync(file.slice(0, file.lastIndexOf("/")), { recursive: true });
  Deno.writeFileSync(file, receive(Number(line)));
  return true;
}

function importsOf(file: string): Import[] {
  const typescript = !/\.[cm]?jsx?$/.test(file);
  try {
    return findImports(tokenize(Deno.readTextFileSync(file).replace(/^#!/, "//"), typescript), typescript);
  } catch {
    return []; // The run will say what is wrong with it.
  }
}

const files = new Set([Deno.args[0]]);
const packages: Import[] = [];
for (const file of files) {
  for (const found of file.endsWith(".json") ? [] : importsOf(file)) {
    if (!isPath(found.specifier)) {
      packages.push(found);
      continue;
    }
    const base = `file://${file.split("/").map(encodeURIComponent).join("/")}`;
    const path = decodeURIComponent(new URL(found.specifier.replaceAll("%", "%25"), base).pathname);
    // `require` also completes a path with `.json`.
    const wanted = [...candidates(path.replace(/\/$/, "")), `${path}.json`];
    const got = wanted.find((each) => each.startsWith(FOLDER) && (files.has(each) || fetchFile(each)));
    if (got) files.add(got);
  }
}
const imports = missing(packages, [], (found) => !found.optional);
if (imports.length > 0) console.log("=%s", JSON.stringify({ imports }));
