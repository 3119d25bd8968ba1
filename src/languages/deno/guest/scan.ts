// Asks sandboxctl for the files that a script imports, and says which packages it lacks. Runs none of it.

import type { Import } from "./imports.ts";
import { candidates, isInstalled, isPath, parent, readImports, search } from "./packages.ts";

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

const [script] = Deno.args;
const present = new Set([script]);

function find(specifier: string, folder: string): string | undefined {
  const base = `file://${folder.split("/").map(encodeURIComponent).join("/")}/`;
  const path = decodeURIComponent(new URL(specifier.replaceAll("%", "%25"), base).pathname);
  // `require` also completes a path with `.json`.
  const wanted = [...candidates(path.replace(/\/$/, "")), `${path}.json`];
  const file = wanted.find((each) => each.startsWith(FOLDER) && (present.has(each) || fetchFile(each)));
  if (file) present.add(file);
  return file;
}

/** A file is fetched even if the script can do without it, but such a package is not installed. */
function read(file: string): Import[] {
  if (file.endsWith(".json")) return [];
  return readImports(file).filter((found) => isPath(found.specifier) || !found.optional);
}

const imports = search(read(script), parent(script), { find, read }, (wanted) => isInstalled(wanted, []));
if (imports.length > 0) console.log("=%s", JSON.stringify({ imports }));
