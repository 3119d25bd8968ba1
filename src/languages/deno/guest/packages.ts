// Finds the packages that a script needs, says which are missing, and leads imports to those that are there.

import { builtin, CODE_DIR, CWD, fileUrl, loadNode } from "./host.ts";
import { findImports, type Import } from "./imports.ts";
import type { Script } from "./script.ts";
import { tokenize } from "./tokens.ts";

/** What a specifier asks of a package. */
export interface Package {
  name: string;
  /** The spelling in `have` and `needs`. */
  requirement: string;
  /** Whether only `have` can tell that it is installed. */
  exact: boolean;
  jsr: boolean;
  /** Empty, or starts with a slash. */
  subpath: string;
}

/** How much of the workspace one search reads. */
const MAX_FILES = 500;
const MAX_BYTES = 8 << 20;

const SPECIFIER = /^(npm:|jsr:)?\/?((?:@[\w-][\w.-]*\/)?[\w-][\w.-]*)(@[^/]+)?(\/.*)?$/;
/** The bridge to upstream tools, which is no package. */
const OWN_MODULES = /^(runtime\/mcp_client|servers\/)/;
const EXTENSIONS = [".ts", ".js", ".mts", ".mjs", ".cjs", ".tsx", ".jsx"];

export function isPath(specifier: string): boolean {
  return /^(\.\.?(\/|$)|\/)/.test(specifier);
}

/** Gives nothing for paths, URLs and Node's own modules. */
export function parsePackage(specifier: string): Package | undefined {
  const [, scheme, name, version = "", subpath = ""] = SPECIFIER.exec(specifier) ?? [];
  if (!name || isPath(specifier) || OWN_MODULES.test(specifier)) return undefined;
  if (!scheme && (version || builtin("module").isBuiltin(specifier))) return undefined;
  const jsr = scheme === "jsr:";
  return {
    name,
    requirement: (jsr ? scheme : "") + name + version,
    exact: jsr || version !== "",
    jsr,
    subpath,
  };
}

function stat(path: string): Deno.FileInfo | undefined {
  try {
    return Deno.statSync(path);
  } catch {
    return undefined;
  }
}

export function parent(path: string): string {
  return path.slice(0, path.lastIndexOf("/"));
}

/** The package's folder in the nearest `node_modules` that has it. */
export function findPackage(name: string, folder = CWD): string | undefined {
  const home = `${folder}/node_modules/${name}`;
  if (stat(home)) return home;
  return folder === "" ? undefined : findPackage(name, parent(folder));
}

/** The files that a path may mean, with the endings that may be left out. */
export function candidates(path: string): string[] {
  const completed = [path, `${path}/index`].flatMap((stem) => EXTENSIONS.map((extension) => stem + extension));
  return [path, path.replace(/\.(m?)js$/, ".$1ts"), ...completed];
}

/** The real path of the file that a path specifier means. */
export function findFile(specifier: string, folder = CWD): string | undefined {
  const path = specifier.startsWith("/") ? specifier : `${folder}/${specifier}`;
  const file = candidates(path).find((candidate) => stat(candidate)?.isFile);
  return file && Deno.realPathSync(file);
}

/** The imports of a source file. */
export function readImports(file: string): Import[] {
  const typescript = !/\.[cm]?jsx?$/.test(file);
  try {
    return findImports(tokenize(Deno.readTextFileSync(file).replace(/^#!/, "//"), typescript), typescript);
  } catch {
    return []; // The import itself will say what is wrong with the file.
  }
}

/** Where a search for imports gets its files. */
export interface Sources {
  /** The file that a path specifier means in `folder`. */
  find(specifier: string, folder: string): string | undefined;
  /** The imports to follow from a file. It is called once for each. */
  read(file: string): Import[];
}

/** Follows `imports` from `folder` through the files that they lead to. Gives the requirements that are not met. */
export function search(
  imports: Import[],
  folder: string,
  sources: Sources,
  isMet: (wanted: Package, folder: string) => boolean,
): string[] {
  const requirements = new Set<string>();
  const seen = new Set<string>();
  const queue = [{ imports, folder }];
  for (const { imports, folder } of queue) {
    for (const specifier of new Set(imports.map((found) => found.specifier))) {
      const file = isPath(specifier) && sources.find(specifier, folder);
      if (file && !seen.has(file)) {
        seen.add(file);
        queue.push({ imports: sources.read(file), folder: parent(file) });
      }
      const wanted = parsePackage(specifier);
      if (!wanted || isMet(wanted, folder)) continue;
      // The prefix says that the script means a package, and not a module of its own that is missing.
      requirements.add((specifier.startsWith("npm:") ? "npm:" : "") + wanted.requirement);
    }
  }
  return [...requirements];
}

/** The requirements that are not met, of `imports` and of the workspace's files, by way of those that `count`. */
export function missing(imports: Import[], have: string[], counts: (found: Import) => boolean): string[] {
  let files = 0;
  let bytes = 0;
  const read = (file: string): Import[] => {
    const isSource = /\.[cm]?[jt]sx?$/.test(file) && !/\/node_modules\/|\.d\.ts$/.test(file);
    if (!isSource || files >= MAX_FILES) return [];
    files++;
    const size = stat(file)?.size ?? 0;
    if (bytes + size > MAX_BYTES) return [];
    bytes += size;
    return readImports(file).filter(counts);
  };
  const isMet = (wanted: Package, folder: string) => isInstalled(wanted, have, folder);
  return search(imports.filter(counts), CWD, { find: findFile, read }, isMet);
}

export function isInstalled(wanted: Package, have: string[], folder = CWD): boolean {
  if (wanted.exact && !have.includes(wanted.requirement)) return false;
  return wanted.jsr || findPackage(wanted.name, folder) !== undefined;
}

/** Makes the package in `home` importable from the files in `folder`. */
export function link(name: string, home: string, folder: string): void {
  const path = `${folder}/node_modules/${name}`;
  try {
    // An earlier process of the same session may have left one that leads elsewhere.
    Deno.removeSync(path);
  } catch {
    // There is none.
  }
  Deno.mkdirSync(parent(path), { recursive: true });
  Deno.symlinkSync(home, path);
}

/** For a session. deno's cache must stay writable for URL imports, so the `jsr:` modules cannot be mounted there. */
export function copyModules(): void {
  try {
    builtin("fs").cpSync("/sandbox/packages/npm", "/home/sandbox/.cache/deno/remote", { recursive: true });
  } catch (thrown) {
    console.error(`the session's jsr: modules could not be updated: ${thrown}`);
  }
}

/** The file for a subpath such as `lodash/chunk`, which `require` and bundlers find but `import` does not. */
export function looseSubpath({ subpath }: Package, home: string): string | undefined {
  try {
    if (!subpath || JSON.parse(Deno.readTextFileSync(`${home}/package.json`)).exports) return undefined;
    return fileUrl(loadNode().resolve(home + subpath) as string);
  } catch {
    return undefined;
  }
}

/** Gives the `needs` reply if the request asks for one and something is missing. */
export function needs({ request, tokens }: Script, imports?: Import[]): string | undefined {
  if (!request.ask) return undefined;
  imports ??= findImports(tokens, request.typescript);
  const requirements = missing(imports, request.have ?? [], (found) => !found.optional);
  return requirements.length > 0 ? JSON.stringify({ needs: { imports: requirements } }) : undefined;
}

/** Readies a script that runs once for its imports, or gives the `needs` reply. */
export function prepare(script: Script): string | undefined {
  if (script.request.packages_changed) copyModules();
  const imports = findImports(script.tokens, script.request.typescript);
  for (const { specifier, start, end, kind } of imports) {
    const wanted = kind !== "require" && parsePackage(specifier);
    const home = wanted && !wanted.jsr && findPackage(wanted.name);
    if (!wanted || !home) continue;
    // The script's file is not in the current folder, so deno would look only in the root.
    if (home !== `/node_modules/${wanted.name}`) link(wanted.name, home, CODE_DIR);
    if (!isInstalled(wanted, script.request.have ?? [])) continue;
    // deno can match a range against what is installed, but not a tag such as `latest`.
    const untagged = /.@[a-z]{2}/.test(wanted.requirement) ? wanted.name + wanted.subpath : undefined;
    const target = looseSubpath(wanted, home) ?? untagged;
    if (target) script.redirects.push({ at: start, text: JSON.stringify(target), replaces: end - start });
  }
  return needs(script, imports);
}
