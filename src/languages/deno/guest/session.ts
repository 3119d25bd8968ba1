// Serves one call after another, and outlives their errors, timeouts and cancellations.

import { Call } from "./call.ts";
import { failedCell, runCell } from "./cell.ts";
import { receive, type Request, send, writeLine } from "./channel.ts";
import { Deadline } from "./deadline.ts";
import { builtin, globals, loadNode, logObjectsOnOneLine, onUncaught } from "./host.ts";
import { copyModules, needs } from "./packages.ts";
import { toJson } from "./to_json.ts";

const TIMED_OUT = '{"timed_out":true,"exit":1}';
/** A call that is quicker is over before anyone can cancel it. */
const BUSY_MS = 1;

const { setImmediate } = builtin("timers");

/** The call that is running, or else the last one. */
let latest: { call: Call; deadline: Deadline } | undefined;

/** Gives the reply. */
function run(request: Request): Promise<string> {
  if (request.packages_changed) copyModules();
  for (const [name, value] of Object.entries(request.env ?? {})) Deno.env.set(name, value);
  const { promise, resolve } = Promise.withResolvers<string>();
  const started = Date.now();
  const reply = (line: string) => {
    // One more turn of the event loop, for what the call has queued to print, and for its rejections.
    const finish = () => setImmediate(resolve, line);
    // deno takes in signals only along with I/O. One that came while this call was busy must not hit the next.
    if (Date.now() - started > BUSY_MS) Deno.stat("/").then(finish, finish);
    else finish();
  };
  const deadline = new Deadline(request.timeout_ms, () => {
    call.keepVars();
    reply(TIMED_OUT);
  });
  const call = new Call(request, deadline);
  latest = { call, deadline };
  globals.Error.prepareStackTrace = call.formatStack.bind(call);

  const attempt = async () => {
    const missing = call.mayImport() && needs(call);
    if (missing) return missing;
    if (request.cell) return await runCell(call, request.cell.env);
    await call.run();
    return `{"result":${await call.result()},"exit":0}`;
  };
  deadline.start(() => {
    attempt()
      .catch((thrown) =>
        toJson({ error: describe(thrown), exit: 1, cell: request.cell && failedCell(thrown) })
      )
      .then((line) => deadline.end() && reply(line));
  });
  return promise;
}

function describe(thrown: unknown): string {
  try {
    return latest!.call.describe(thrown);
  } catch {
    return "Uncaught value that cannot be shown";
  }
}

/** `cancelled` is whether a SIGINT has come for the first request already. */
export async function serve(first: Request, cancelled: boolean): Promise<never> {
  Deno.addSignalListener("SIGINT", () => latest?.deadline.interrupt());
  loadNode();
  logObjectsOnOneLine();
  onUncaught((thrown) => writeLine(Deno.stderr, describe(thrown)), () => true);
  send(cancelled ? TIMED_OUT : await run(first));
  for (let request; (request = await receive());) send(await run(request));
  // Unlike `Deno.exit`, this also runs the exit handlers of `process`.
  return globals.process.exit(0) as never;
}
