// Runs JavaScript or TypeScript in a sandbox that was started ahead of it: one request, or a session of them.
//
//     deno run -A --quiet --no-config --no-lock --cached-only --no-code-cache --node-modules-dir=manual \
//         --unstable-bare-node-builtins --unstable-sloppy-imports --unstable-detect-cjs \
//         --preload=test_hook.js --import-map=MAP runner.ts CODE_DIR
//
// Environment: NO_COLOR=1, DENO_NO_UPDATE_CHECK=1, DENO_NO_PACKAGE_JSON=1 and a writable DENO_DIR.
// Without `--cached-only`, URLs can be imported. npm packages come from a `node_modules` folder in or above
// the current one, with no package.json beside it needed, and `jsr:` modules from DENO_DIR/remote.
// CODE_DIR is an empty writable folder. MAP is a file that makes the script's relative imports start from
// the current folder, CWD (both as percent-encoded absolute paths):
//
//     {"scopes": {"file://CODE_DIR/": {"file://CODE_DIR/": "file://CWD/"}}}
//
// Descriptors 3 and 4 are pipes that this user may reopen through /dev/fd. The runner writes a newline to 4
// when it is ready, then reads from 3 a header as a line of JSON, the code, and the params as JSON:
//
//     mode          "handler" or "program"
//     typescript    true or false
//     args          the program's arguments
//     code_bytes    the length of the code
//     params_bytes  the length of the params; if absent, they end where the pipe does
//     ask           if true, name the packages that are missing instead of running without them
//     have          the requirements installed: "lodash", "lodash@^4.17", "@scope/x@1", "jsr:@std/path@1"
//     session       if true, serve handlers until the pipe closes, and keep what they declare
//     timeout_ms    when to interrupt a session's call, or to give up on what a handler has left running
//     packages_changed  if true, the session has new packages, and /sandbox/packages/npm has its `jsr:` modules
//     cell          in a session, run the code as a notebook's cell with the variables `env`; the reply gets a `cell`
//
// The last seven are optional. Each empty line before the first header is time to take a step ahead.
// A reply is one line on 4, written after the call's output:
//
//     {"result":VALUE,"exit":0}                 with a "notice" if work that it left running was stopped
//     {"error":"TEXT","exit":1}
//     {"needs":{"imports":[REQUIREMENT,...]}}   nothing was run
//     {"timed_out":true,"exit":1}               a session's call met its timeout, or SIGINT
//
// Outside a session the process then exits, or stops itself where the script cannot tell, since that is quicker.
// A program sends no reply but `needs`, and neither does a handler that exits before it has a result.
// A busy loop does not notice SIGINT.
// The timeout ends one, unless a callback or the top level of an imported module runs it: no reply comes then.

import { hasTimeToSpare, receive, rehearse, send, writeLine } from "./channel.ts";
import { restartClocks } from "./clocks.ts";
import { exit, maySkipExit, PendingWork } from "./ending.ts";
import { drained, globals, loadNode, logObjectsOnOneLine, oneLine, onUncaught, stripTypes } from "./host.ts";
import { forgetModules, Script } from "./script.ts";
import { toJson } from "./to_json.ts";

/** What scripts use most of Node. */
const COMMON_MODULES = ["timers", "fs", "path", "util", "fs/promises", "crypto"];

/** Code to warm up with. */
const SAMPLE = 'function main(p) { return { a: [1, `${p}`, /x/.test("y")] }; } // z\nlet b = 1\nb\n{b}\nb';
const SAMPLE_TYPESCRIPT = `interface A { a?: number[] }\nexport async ${SAMPLE} as A`;
const SAMPLE_IMPORTS = 'import a, { b as c } from "fs"; require("path")';

function sample(code: string, typescript: boolean): Script {
  const header = {
    mode: "handler",
    typescript,
    args: [],
    code_bytes: code.length,
    params_bytes: 2,
    ask: true,
  };
  return new Script(rehearse(`${toJson(header)}\n${code}{}`), "warm");
}

/** The first signal loads a module, which takes several times as long as an exit. */
let hasSignalled = false;

/** Takes small scripts through the whole path, so that the request finds it compiled. */
async function warmUp(): Promise<void> {
  // V8 compiles a regular expression fully only on its second use, hence the repeat.
  for (const typescript of [true, false, false]) {
    const script = sample(typescript ? SAMPLE_TYPESCRIPT : SAMPLE, typescript);
    script.mayImport();
    const pending = new PendingWork(script);
    await script.run();
    await pending.finish();
    maySkipExit(script);
    oneLine(JSON.parse(await script.result()));
  }
  forgetModules();
  // This only saves time, so a deno that lacks it can do without.
  const { Console } = globals.Deno[globals.Deno.internal];
  if (Console) new Console(() => {}).log("a", 1);
  Deno.kill(Deno.pid, "SIGCONT");
  hasSignalled = true;
}

/** One for each empty line, as `Runner::warm_ups` times them. A request that comes meanwhile waits for just one. */
const AHEAD: (() => unknown)[] = [
  warmUp,
  () => (loadNode(), stripTypes(SAMPLE_TYPESCRIPT)),
  () => preparePackages(sample(SAMPLE_IMPORTS, false)),
  () => Promise.all(COMMON_MODULES.map((name) => import(`node:${name}`))),
];

let packages: typeof import("./packages.ts") | undefined;

/** Gives the `needs` reply, if there is one to send. */
async function preparePackages(script: Script): Promise<string | undefined> {
  // With a literal, deno would load the module at the start.
  packages ??= await import(`${import.meta.dirname}/packages.ts`);
  return packages!.prepare(script);
}

/** Ends the process sooner than an exit would. */
function stop(): void {
  Deno.kill(Deno.pid, "SIGSTOP");
}

let hasReplied = false;

function reply(json: string): void {
  hasReplied = true;
  send(json);
}

async function runHandler(script: Script): Promise<void> {
  logObjectsOnOneLine();
  const pending = new PendingWork(script);
  // For `main().then(() => process.exit())`.
  addEventListener("unload", () => {
    if (hasReplied || !script.returned || Deno.exitCode !== 0) return;
    reply(`{"result":${toJson(script.returned.value)},"exit":0}`);
  });
  await script.run();
  const notice = await (script.returned ? pending.finish() : drained());
  if (Deno.exitCode === 0) {
    reply(`{"result":${await script.result()},"exit":0${notice ? `,"notice":${toJson(notice)}` : ""}}`);
    if (hasSignalled && maySkipExit(script)) stop();
  }
  if (notice) exit(script, Deno.exitCode);
}

async function runOnce(script: Script): Promise<void> {
  const { mode, code } = script.request;
  const fail = (thrown: unknown) => {
    const error = script.describe(thrown);
    if (mode === "handler" && !hasReplied) {
      reply(toJson({ error, exit: 1 }));
      if (hasSignalled && maySkipExit(script)) stop();
    } else {
      writeLine(Deno.stderr, error);
    }
    exit(script, 1);
  };
  globals.Error.prepareStackTrace = script.formatStack.bind(script);
  onUncaught(fail, (name) => code.includes(name));

  try {
    const needs = script.mayImport() && await preparePackages(script);
    if (needs) {
      reply(needs);
      stop();
    } else if (mode === "handler") {
      await runHandler(script);
    } else {
      await script.load();
    }
  } catch (thrown) {
    fail(thrown);
  }
}

async function serve(): Promise<void> {
  send("");
  while (hasTimeToSpare()) await AHEAD.shift()?.();
  const request = await receive();
  if (!request) return;
  restartClocks();
  if (!request.session) return runOnce(new Script(request));

  // Before the import, which takes long enough for a cancellation to arrive.
  let cancelled = false;
  Deno.addSignalListener("SIGINT", () => cancelled = true);
  const session: typeof import("./session.ts") = await import(`${import.meta.dirname}/session.ts`);
  await session.serve(request, cancelled);
}

// deno sends `beforeunload` only once the main module has finished, and no script should hear this `load`.
addEventListener("load", serve, { once: true });
