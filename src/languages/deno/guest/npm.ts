// What `npm install`, `npx` and `node` ask of the engine. npm.sh and node.sh start it.

import { ask, Refusal } from "./installer.ts";
import { commandsOf, isLocal, type Manifest, Project, readJson, type Section, SHARED, stat } from "./project.ts";

/** Tells npm.sh that nothing is needed from a registry. */
const ALL_ON_DISK = 75;

/** Commands whose package has another name. */
const PACKAGE_OF: Record<string, string> = { tsc: "typescript", tsserver: "typescript", biome: "@biomejs/biome" };

const WITH_VALUE = ["--prefix", "--omit", "--include", "--loglevel", "--cache", "--only"];

/** Splits `name@range`. */
function split(spec: string): [string, string] {
  const at = spec.indexOf("@", 1);
  return at < 0 ? [spec, ""] : [spec.slice(0, at), spec.slice(at + 1)];
}

function join([name, range]: [string, string]): string {
  return range ? `${name}@${range}` : name;
}

function checkName(name: string): void {
  if (!/^(@\w[\w.-]*\/)?\w[\w.-]*$/.test(name)) throw new Refusal(`\`${name}\` is not a package's name`);
}

function versionIn(home: string): string | undefined {
  return readJson<Manifest>(`${home}/package.json`)?.version;
}

function parse(args: string[]): { options: Map<string, string>; specs: string[] } {
  const options = new Map<string, string>();
  const words = [];
  for (let at = 0; at < args.length; at++) {
    const [option, value] = args[at].split(/=(.*)/);
    if (!option.startsWith("-")) words.push(args[at]);
    else options.set(option, value ?? (WITH_VALUE.includes(option) ? args[++at] : ""));
  }
  if (options.has("--registry")) {
    throw new Refusal("`--registry` is refused: packages come only from the operator's registry");
  }
  return { options, specs: words.slice(1) };
}

/** The packages of a project that are to come from the registry, and its folders that are only linked. */
function dependenciesOf(project: Project | undefined, withDev: boolean) {
  const remote = new Map<string, string>();
  const local = new Map<string, string>();
  for (const [name, range] of Object.entries(project?.ranges(withDev) ?? {})) {
    checkName(name);
    if (isLocal(range)) local.set(name, range.replace(/^(file|link):/, ""));
    else remote.set(name, project?.lockedVersion(name, range) ?? range);
  }
  return { remote, local };
}

async function install(args: string[]): Promise<number> {
  const { options, specs } = parse(args);
  const has = (...names: string[]) => names.some((name) => options.has(name));
  if (has("--dry-run", "--package-lock-only", "-h", "--help") || specs.some(isLocal)) return ALL_ON_DISK;
  const prefix = options.get("--prefix");
  if (prefix) Deno.mkdirSync(prefix, { recursive: true });
  const project = prefix ? new Project(Deno.realPathSync(prefix)) : Project.find();
  const isGlobal = has("-g", "--global");
  const withDev = !has("--production") && options.get("--omit") !== "dev";
  const { remote, local } = dependenciesOf(isGlobal ? undefined : project, withDev);
  if (specs.length === 0 && remote.size === 0) return ALL_ON_DISK;
  if (!isGlobal) project.checkLock();

  const named = new Map(specs.map(split));
  for (const [name, range] of remote) {
    // What the real npm once installed there is the user's own, and stays if it is what is wanted.
    const home = `${project.folder}/node_modules/${name}`;
    const isExact = /^\d+\.\d+\.\d+\S*$/.test(range);
    if (stat(home)?.isDirectory && (!isExact || versionIn(home) === range)) remote.delete(name);
  }
  const direct = new Map([...remote, ...named]);
  const pins = Object.entries(isGlobal || remote.size === 0 ? {} : project.lockedTree(withDev));
  const request = (wanted: Map<string, string>) => ask({ packages: [...wanted].map(join) });
  let installed: string[] = [];
  if (direct.size > 0) {
    const whole = new Map([...pins, ...direct]);
    // The operator's list of what may be asked for need not name dependencies.
    installed = await request(whole).catch((thrown) => {
      if (whole.size === direct.size) throw thrown;
      return request(direct).finally(() => console.error("npm warn the locked versions of dependencies were not used"));
    });
  }

  if (!isGlobal) {
    const linked = [...direct.keys()].filter((name) => stat(`${SHARED}/${name}`));
    for (const name of linked) project.link(name, `${SHARED}/${name}`);
    for (const [name, path] of local) {
      const home = path.startsWith("/") ? path : `${project.folder}/${path}`;
      if (stat(`${home}/`)?.isDirectory) project.link(name, Deno.realPathSync(home));
      else console.error(`npm warn ${name} was left out: beside packages of the registry, only a folder can be linked`);
    }
    let section: Section | undefined;
    if (has("-D", "--save-dev")) section = "devDependencies";
    if (has("-O", "--save-optional")) section = "optionalDependencies";
    if (has("-P", "--save-prod")) section = "dependencies";
    const saved = has("--no-save") ? [] : linked.filter((name) => named.has(name));
    for (const name of saved) {
      const range = named.get(name) ?? "";
      const own = (has("-E", "--save-exact") ? "" : "^") + versionIn(`${SHARED}/${name}`);
      project.record(name, /^[~<>]/.test(range) ? range : own, section);
    }
    if (saved.length > 0) project.save();
  }
  const count = `added ${installed.length} package${installed.length === 1 ? "" : "s"}`;
  if (!has("-s", "--silent")) console.log(installed.length > 0 ? count : "up to date");
  return 0;
}

/** The real npm cannot work beside links to the workspace's packages, which are read-only. */
function uninstall(args: string[]): number {
  const { options, specs } = parse(args);
  const prefix = options.get("--prefix");
  const project = prefix ? new Project(Deno.realPathSync(prefix)) : Project.find();
  const names = Object.keys(project.ranges(true));
  const isOthers = ["-g", "--global", "--dry-run", "-h", "--help"].some((name) => options.has(name));
  if (isOthers || !names.some((name) => project.isShared(name))) return ALL_ON_DISK;
  const removed = specs.map((spec) => split(spec)[0]).filter((name) => names.includes(name));
  removed.forEach(checkName);
  for (const name of removed) project.remove(name);
  if (removed.length > 0 && !options.has("--no-save")) project.save();
  const count = `removed ${removed.length} package${removed.length === 1 ? "" : "s"}`;
  if (!options.has("-s") && !options.has("--silent")) console.log(removed.length > 0 ? count : "up to date");
  return 0;
}

/** Installs what `npx` needs, and prints the command to run. */
async function findCommand(spec: string, packages: string[]): Promise<number> {
  if (packages.length > 0) {
    await ask({ packages });
    console.log(spec);
    return 0;
  }
  const [command, range] = split(spec);
  const name = Object.hasOwn(PACKAGE_OF, command) ? PACKAGE_OF[command] : command;
  // The project's own choice of version is not to be replaced by the latest.
  const own = dependenciesOf(Project.find(), true).remote.get(name);
  await ask({ packages: [join([name, range || own || ""])] });
  const commands = Object.keys(commandsOf(name, `${SHARED}/${name}`));
  const chosen = commands.length === 1 ? commands[0] : commands.find((each) => each === command.replace(/.*\//, ""));
  if (!chosen) throw new Refusal(`could not determine which command of ${name} to run`);
  console.log(`${SHARED}/.bin/${chosen}`);
  return 0;
}

/** Asks for what a script imports and lacks. If that fails, the import says so, and the result has the cause. */
async function provideImports(script: string): Promise<number> {
  const isFile = script !== "/dev/stdin";
  const file = isFile ? Deno.realPathSync(script) : Deno.makeTempFileSync({ suffix: ".js" });
  if (isFile) Deno.chdir(file.slice(0, file.lastIndexOf("/") + 1));
  else Deno.writeTextFileSync(file, await new Response(Deno.stdin.readable).text());
  // They take the current folder as they load.
  const { missing, readImports } = await import("./packages.ts");
  const imports = missing(readImports(file), [], (found) => !found.optional);
  if (!isFile) Deno.removeSync(file);
  if (imports.length > 0) await ask({ needs: { imports } }).catch(() => []);
  return 0;
}

const [job, ...args] = Deno.args;
try {
  if (job === "install") Deno.exit(await install(args));
  if (job === "uninstall") Deno.exit(uninstall(args));
  Deno.exit(await (job === "command" ? findCommand(args[0], args.slice(1)) : provideImports(args[0])));
} catch (thrown) {
  console.error(`npm error ${thrown instanceof Refusal ? thrown.message : thrown}`);
  Deno.exit(1);
}
