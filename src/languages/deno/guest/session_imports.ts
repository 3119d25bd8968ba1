// Imports for a session. deno remembers every lookup that failed, while the package or file may be there by
// the next call, so it is asked only for what is known to exist, and in a way that it has not seen fail.

import type { Request } from "./channel.ts";
import { CODE_DIR, core, fileUrl } from "./host.ts";
import type { Import } from "./imports.ts";
import {
  findFile,
  findPackage,
  isInstalled,
  isPath,
  link,
  looseSubpath,
  missing,
  parsePackage,
} from "./packages.ts";

export type Namespace = Record<string, unknown>;
type Importer = (specifier: string, options?: ImportCallOptions) => Promise<Namespace>;

const importDirectly = importerIn(CODE_DIR);
/** By the real folder of a package. */
const importers = new Map<string, Importer>();
/** By file: how often it failed to load. */
const failures = new Map<string, number>();
const loaded = new Set<string>();

function importerIn(folder: string): Importer {
  const source = "(specifier, options) => import(specifier, options)";
  return core.evalContext(source, `${fileUrl(folder)}/script.js`)[0] as Importer;
}

function notFound(what: string): Error {
  return Object.assign(new Error(`Cannot find ${what}`), { code: "ERR_MODULE_NOT_FOUND" });
}

export async function load(
  specifier: string,
  request: Request,
  options?: ImportCallOptions,
): Promise<Namespace> {
  const have = request.have ?? [];
  if (isPath(specifier) && !specifier.includes("?")) return await loadFile(specifier, have, options);
  const wanted = parsePackage(specifier);
  if (!wanted) return await importDirectly(specifier, options);
  const installed = isInstalled(wanted, have);
  // Where the daemon installs, `have` is the whole truth. Elsewhere deno checks the version, or downloads.
  if (!installed && (!wanted.exact || request.ask)) throw notFound(`package "${wanted.requirement}"`);
  if (!installed || wanted.jsr) return await importDirectly(specifier, options);

  const home = Deno.realPathSync(findPackage(wanted.name)!);
  if (!importers.has(home)) {
    const folder = `${CODE_DIR}/package-${importers.size}`;
    link(wanted.name, home, folder);
    importers.set(home, importerIn(folder));
  }
  return await importers.get(home)!(looseSubpath(wanted, home) ?? wanted.name + wanted.subpath, options);
}

async function loadFile(specifier: string, have: string[], options?: ImportCallOptions): Promise<Namespace> {
  const file = findFile(specifier);
  if (!file) throw notFound(`module "${specifier}"`);
  if (!loaded.has(file)) {
    const isFatal = ({ kind, specifier }: Import) => kind === "static" && !parsePackage(specifier)?.exact;
    const [absent] = missing([{ specifier: file, kind: "static", optional: false }], have, isFatal);
    if (absent) throw notFound(`package "${absent}", which "${specifier}" imports`);
  }
  const failed = failures.get(file) ?? 0;
  try {
    const namespace = await importDirectly(fileUrl(file) + (failed ? `?${failed}` : ""), options);
    loaded.add(file);
    return namespace;
  } catch (error) {
    failures.set(file, failed + 1);
    throw error;
  }
}
