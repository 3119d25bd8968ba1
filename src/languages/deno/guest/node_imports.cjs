// Runs before node's script. A rough search says whether that may lack a package, and only then is npm.ts started.

const fs = require("node:fs");
const path = require("node:path");
const process = require("node:process");
const { isBuiltin } = require("node:module");

const MAX_FILES = 500;
const MAX_BYTES = 1 << 20;
const SPECIFIER = /\b(?:from|import|require)\s*\(?\s*["']([^"'\s]+)["']/g;

function hasPackage(name, folder) {
  const parent = path.dirname(folder);
  return fs.existsSync(path.join(folder, "node_modules", name)) || (parent !== folder && hasPackage(name, parent));
}

function mayLack(code, folder, seen) {
  for (const [, specifier] of code.matchAll(SPECIFIER)) {
    if (specifier.startsWith(".")) {
      if (fileMayLack(path.resolve(folder, specifier), seen)) return true;
    } else if (/^[@\w][^:]*$/.test(specifier) && !isBuiltin(specifier)) {
      if (!hasPackage(specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/"), folder)) return true;
    }
  }
  return false;
}

function fileMayLack(name, seen) {
  try {
    const file = require.resolve(name);
    if (seen.has(file) || seen.size >= MAX_FILES || /\/node_modules\/|\.(json|node)$/.test(file)) return false;
    seen.add(file);
    return fs.statSync(file).size <= MAX_BYTES && mayLack(fs.readFileSync(file, "latin1"), path.dirname(file), seen);
  } catch {
    return false; // node will say what is wrong with it.
  }
}

function ask(script, input) {
  const args = ["run", "-A", "--quiet", "--no-config", "--no-lock", `${__dirname}/npm.ts`, "imports", script];
  require("node:child_process").spawnSync("/sandbox/bin/deno", args, { input, stdio: ["pipe", "ignore", "ignore"] });
}

if (process._eval) {
  if (mayLack(process._eval, process.cwd(), new Set())) ask("/dev/stdin", process._eval);
} else if (path.isAbsolute(process.argv[1] ?? "") && fileMayLack(process.argv[1], new Set())) {
  ask(require.resolve(process.argv[1]), "");
}
