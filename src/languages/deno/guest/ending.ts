// The end of a call that is not a session's: the work that is still pending, and the exit.

import { writeLine } from "./channel.ts";
import { type Callable, drained, globals } from "./host.ts";
import type { Script } from "./script.ts";

interface Handle {
  unref(): void;
  listening?: boolean;
}

/** How long what can never end goes on after the entry function has returned. */
const GRACE_MS = 1000;
/** The part of the timeout that is kept for the reply and the exit, and its bounds. */
const RESERVE = 0.1;
const MIN_RESERVE_MS = 250;
const MAX_RESERVE_MS = 1000;

/** Code that may have exit handlers, or state that only a real exit writes out. */
const NEEDS_EXIT =
  /unload|beforeExit|["'`]exit["'`]|dlopen|localStorage|caches|openKv|listen|Worker|getBuiltinModule|createRequire|\b(eval|Function)\(/;
/** A quoted specifier of a module that has neither. */
const NEEDS_NO_EXIT =
  /^.((node:)?(assert|buffer|crypto|events|fs|os|path|stream|timers|url|util|zlib)(\/\w+)?|servers\/.*|runtime\/mcp_client.*).$/;

/** The timer of a signal that nothing holds may be dropped. */
const signals = new Set<AbortSignal>();

/** Resolves after `ms`, unless the event loop has ended. `setTimeout` would first load Node's modules. */
function after(ms: number): Promise<void> {
  const signal = AbortSignal.timeout(Math.max(0, Math.round(ms)));
  signals.add(signal);
  // The signal's own method would keep the event loop alive.
  return new Promise((resolve) =>
    EventTarget.prototype.addEventListener.call(signal, "abort", () => resolve())
  );
}

/** Shows `observe` what a function returns. The function is loaded no sooner than it would have been. */
function intercept<T>(owner: object, name: string, observe: (returned: T) => void): void {
  const { get, value } = Object.getOwnPropertyDescriptor(owner, name)!;
  const wrapper = (...args: unknown[]) => {
    const returned = ((value ?? get!.call(owner)) as Callable)(...args);
    observe(returned as T);
    return returned;
  };
  Object.defineProperty(wrapper, "name", { value: name });
  Object.defineProperty(owner, name, { value: wrapper, writable: true });
}

/** The work that a script has started and not awaited. It must be made before the script runs. */
export class PendingWork {
  readonly #intervals: Handle[] = [];
  /** Those that go on for ever: servers, and the intervals of a script that has no way to stop one. */
  readonly #endless = new Set<Handle>();
  readonly #timeoutMs: number;

  constructor({ request: { code, timeout_ms }, name }: Script) {
    this.#timeoutMs = timeout_ms || 2 ** 31;
    if (!/setInterval|serve|listen|import|require/.test(code)) return;
    intercept(globalThis, "setInterval", (interval: Handle) => {
      this.#intervals.push(interval);
      const isScripts = String(new Error().stack).split("\n")[1]?.includes(`${name}:`);
      if (isScripts && !/clearInterval|\.exit\(/.test(code)) this.#endless.add(interval);
    });
    intercept(Deno, "serve", (server: Deno.HttpServer) => {
      this.#endless.add(server);
      server.finished.then(() => this.#endless.delete(server));
    });
  }

  /** Waits for it, once the entry function has returned. Gives a notice if some of it has to be left undone. */
  async finish(): Promise<string | undefined> {
    const idle = drained().then(() => true);
    if (await Promise.race([idle, after(GRACE_MS)])) return undefined;

    // These go on for as long as any other work does.
    const servers = (globals.process._getActiveHandles() as Handle[]).filter(({ listening }) => listening);
    for (const handle of [...servers, ...this.#endless]) handle.unref();
    const reserve = Math.min(Math.max(this.#timeoutMs * RESERVE, MIN_RESERVE_MS), MAX_RESERVE_MS);
    if (await Promise.race([idle, after(this.#timeoutMs - reserve - performance.now())])) {
      if (this.#endless.size === 0 && !servers.some(({ listening }) => listening)) return undefined;
      return "an interval or a server was still running after the entry function had returned, and was stopped";
    }

    // A connection or a child may be idle, but a timer that fires once is work that was asked for.
    for (const interval of this.#intervals) interval.unref();
    if (globals.process.getActiveResourcesInfo().includes("Timeout")) {
      writeLine(Deno.stderr, "the entry function has returned, but a timer is still pending");
      await idle;
      if (this.#intervals.length === 0) return undefined;
    }
    return "an interval, a connection or a child process that the entry function left was stopped at the timeout";
  }
}

/** Whether nothing could tell that the process was stopped, and did not exit. */
export function maySkipExit({ request, tokens }: Script): boolean {
  const isHarmless = ({ text }: { text: string }, at: number) => {
    if (text !== "require" && text !== "import" && text !== "from") return true;
    const next = tokens[at + 1]?.text ?? "";
    if (/^["']/.test(next)) return NEEDS_NO_EXIT.test(next);
    return text === "from" || next !== "(" || NEEDS_NO_EXIT.test(tokens[at + 2].text);
  };
  return tokens.length > 0 && !NEEDS_EXIT.test(request.code) && tokens.every(isHarmless);
}

/** Exits now, after the script's exit handlers. `Deno.exit` leaves out those of `process`. */
export function exit(script: Script, code: number): never {
  if (!maySkipExit(script)) globals.process.exit(code);
  Deno.exit(code);
}
