// A folder with a package.json: what it depends on, at which versions, and its links to the workspace's packages.

import { Refusal } from "./installer.ts";

type Ranges = Record<string, string>;

export const SECTIONS = ["dependencies", "devDependencies", "optionalDependencies"] as const;
export type Section = typeof SECTIONS[number];

export type Manifest = { [section in Section]?: Ranges } & { version?: string; bin?: string | Ranges };

interface Locked extends Manifest {
  resolved?: string;
  name?: string;
  link?: boolean;
  optional?: boolean;
  dev?: boolean;
}

/** The workspace's packages. */
export const SHARED = "/node_modules";

export function stat(path: string): Deno.FileInfo | undefined {
  try {
    return Deno.lstatSync(path);
  } catch {
    return undefined;
  }
}

export function readJson<T>(file: string): T | undefined {
  try {
    return JSON.parse(Deno.readTextFileSync(file).replace(/^\uFEFF/, ""));
  } catch (thrown) {
    if (thrown instanceof Deno.errors.NotFound) return undefined;
    throw new Refusal(`cannot read ${file}: ${(thrown as Error).message}`);
  }
}

export function isLocal(range: string): boolean {
  return /^(file:|link:|workspace:|\.|\/|~\/)/.test(range) || /^[^:]*\.(tgz|tar\.gz)$/.test(range);
}

/** The commands of a package in `home`, each with its file there. */
export function commandsOf(name: string, home: string): Ranges {
  const bin = readJson<Manifest>(`${home}/package.json`)?.bin ?? {};
  return typeof bin === "string" ? { [name.replace(/.*\//, "")]: bin } : bin;
}

export class Project {
  manifest: Manifest;
  /** By each package's folder. The project's own is the empty one. */
  private locked: Record<string, Locked>;

  constructor(readonly folder: string) {
    this.manifest = readJson(`${folder}/package.json`) ?? {};
    type Lock = { packages?: Record<string, Locked>; dependencies?: Record<string, Locked> };
    const lock = readJson<Lock>(`${folder}/npm-shrinkwrap.json`) ?? readJson<Lock>(`${folder}/package-lock.json`);
    const old = Object.entries(lock?.dependencies ?? {}).map(([name, entry]) => [`node_modules/${name}`, entry]);
    this.locked = lock?.packages ?? Object.fromEntries(old);
  }

  /** The nearest one from the current folder, or else a new one there. */
  static find(): Project {
    for (let folder = Deno.cwd(); folder; folder = folder.slice(0, folder.lastIndexOf("/"))) {
      if (stat(`${folder}/package.json`)) return new Project(folder);
    }
    return new Project(Deno.cwd());
  }

  ranges(withDev: boolean): Ranges {
    const { dependencies, devDependencies, optionalDependencies } = this.manifest;
    return { ...optionalDependencies, ...(withDev ? devDependencies : {}), ...dependencies };
  }

  /** Nothing is fetched from where a lock file says, so one that names more than a registry's archive is refused. */
  checkLock(): void {
    for (const [path, { resolved, version, link }] of Object.entries(this.locked)) {
      const isUsual = !resolved || link || isLocal(resolved) ||
        /^https?:/.test(resolved) && resolved.split(/[?#]/)[0].endsWith(`-${version}.tgz`);
      if (!isUsual) throw new Refusal(`the lock file has ${path} from ${resolved}: URLs and git specs are refused`);
    }
  }

  /** The version in the lock file, unless the dependency has changed since that was written. */
  lockedVersion(name: string, range: string): string | undefined {
    const root = this.locked[""];
    const isCurrent = !root || SECTIONS.some((section) => root[section]?.[name] === range);
    return isCurrent && !range.includes(":") ? this.locked[`node_modules/${name}`]?.version : undefined;
  }

  /** The versions at the top of the locked tree. Optional packages are mostly for other systems. */
  lockedTree(withDev: boolean): Ranges {
    const pins = Object.entries(this.locked).flatMap(([path, entry]) => {
      const name = /^node_modules\/((?:@[^/]+\/)?[^/]+)$/.exec(path)?.[1];
      const isPlain = !entry.link && !entry.optional && !entry.name && !isLocal(entry.resolved ?? "");
      return name && entry.version && isPlain && (withDev || !entry.dev) ? [[name, entry.version]] : [];
    });
    return Object.fromEntries(pins);
  }

  /** Makes `node_modules` lead to the package in `home`, and to its commands. Tools keep their caches there too. */
  link(name: string, home: string): void {
    const modules = `${this.folder}/node_modules`;
    replaceWithLink(`${modules}/${name}`, home);
    for (const [command, file] of Object.entries(commandsOf(name, home))) {
      const target = home.startsWith(`${SHARED}/`) ? `${SHARED}/.bin/${command}` : `${home}/${file}`;
      if (isCommand(command)) replaceWithLink(`${modules}/.bin/${command}`, target);
    }
  }

  /** Whether `node_modules` has it as a link to the workspace's. */
  isShared(name: string): boolean {
    const path = `${this.folder}/node_modules/${name}`;
    return Boolean(stat(path)?.isSymlink) && Deno.readLinkSync(path).startsWith(`${SHARED}/`);
  }

  /** Takes it out of the manifest and out of `node_modules`, with its commands. */
  remove(name: string): void {
    const modules = `${this.folder}/node_modules`;
    const commands = Object.keys(commandsOf(name, `${modules}/${name}`)).filter(isCommand);
    for (const path of [...commands.map((command) => `${modules}/.bin/${command}`), `${modules}/${name}`]) {
      if (stat(path)) Deno.removeSync(path, { recursive: true });
    }
    for (const section of SECTIONS) delete this.manifest[section]?.[name];
  }

  record(name: string, range: string, wanted?: Section): void {
    const section = wanted ?? SECTIONS.find((each) => this.manifest[each]?.[name]) ?? "dependencies";
    for (const other of SECTIONS) delete this.manifest[other]?.[name];
    const entries = Object.entries({ ...this.manifest[section], [name]: range });
    this.manifest[section] = Object.fromEntries(entries.sort(([a], [b]) => a.localeCompare(b, "en")));
  }

  save(): void {
    const file = `${this.folder}/package.json`;
    const old = stat(file) ? Deno.readTextFileSync(file) : "";
    const text = JSON.stringify(this.manifest, null, /^[ \t]+(?=")/m.exec(old)?.[0] ?? 2) + "\n";
    Deno.writeTextFileSync(file, old.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text);
  }
}

function isCommand(name: string): boolean {
  return name !== "" && !name.includes("/") && !name.startsWith(".");
}

function replaceWithLink(path: string, target: string): void {
  if (stat(path)) Deno.removeSync(path, { recursive: true });
  Deno.mkdirSync(path.slice(0, path.lastIndexOf("/")), { recursive: true });
  Deno.symlinkSync(target, path);
}
