// The process that code runs in: its folders, deno's internals, Node's modules, the console and the event loop.

export type Callable = (...args: unknown[]) => unknown;

export const CODE_DIR = Deno.args[0];
export const CWD = Deno.cwd();
// deno-lint-ignore no-explicit-any
export const globals = globalThis as any;
/** The two internals of deno that have no public form. `node:vm` has the first in part, but is slow to load. */
export const core: {
  /** Unlike `eval`, gives the code a URL of its own, for stack frames and for `import()`. */
  evalContext(source: string, url: string): [Callable | null, unknown];
  runMicrotasks(): void;
} = globals.Deno[globals.Deno.internal].core;

export function fileUrl(path: string): string {
  return `file://${path.split("/").map(encodeURIComponent).join("/")}`;
}

/** One of Node's modules. The first costs as much as deno's start, so only idle time or a script's need pays. */
export function builtin(name: string): typeof globals {
  return globals.process.getBuiltinModule(name);
}

/** Set once Node's modules are loaded. */
export let nodeRequire: (Callable & { resolve: Callable }) | undefined;

export function loadNode(): NonNullable<typeof nodeRequire> {
  return nodeRequire ??= builtin("module").createRequire(`${CWD}/script.js`);
}

/** Blanks out the types. Gives nothing for a syntax error, in deno 2.8.0, and by default for enums and the like. */
export function stripTypes(source: string, options?: object): string | undefined {
  try {
    return builtin("module").stripTypeScriptTypes(source, options);
  } catch {
    return undefined;
  }
}

export function oneLine(value: unknown): string {
  return Deno.inspect(value, { breakLength: Infinity, compact: true }).replace(/\n\s*/g, " ");
}

/** Every line printed becomes a log entry, so an object should not be spread over many. */
export function logObjectsOnOneLine(): void {
  for (const level of ["log", "info", "debug", "warn", "error"] as const) {
    const print = console[level];
    console[level] = (...args) => {
      if (typeof args[0] === "string" && args.length > 1) {
        if (args[0].includes("%j")) return print(...args);
        args[0] = args[0].replace(/(?<!%)%[oO]/g, "%s");
      }
      print(...args.map((arg) => typeof arg === "object" && !(arg instanceof Error) ? oneLine(arg) : arg));
    };
  }
}

/** What waits for the event loop to have nothing left to do. */
const idlers = new Set<() => void>();

function onIdle(event: Event): void {
  if (idlers.size === 0) return;
  // The process goes on, so the script's own listeners must not hear of it.
  event.preventDefault();
  event.stopImmediatePropagation();
  for (const wake of idlers) wake();
  idlers.clear();
}

/** Gives what `event` does, or else what `otherwise` does once the event loop has nothing left to do. */
export async function unlessIdle(event: unknown, otherwise?: () => unknown): Promise<unknown> {
  const { promise, resolve } = Promise.withResolvers<void>();
  idlers.add(resolve);
  try {
    return await Promise.race([event, promise.then(otherwise)]);
  } finally {
    idlers.delete(resolve);
  }
}

/** Resolves when the event loop has nothing left to do. */
export function drained(): Promise<void> {
  return new Promise((resolve) => idlers.add(resolve));
}

addEventListener("beforeunload", onIdle, { capture: true });

/** Calls `fail` with errors that nothing catches, unless the script has a listener of its own for them. */
export function onUncaught(fail: (thrown: unknown) => void, mayListenTo: (name: string) => boolean): void {
  const nodeListens = (name: string) => mayListenTo(name) && globals.process.listenerCount(name) > 0;
  const listen = (type: "error" | "unhandledrejection", nodeNames: string[]) => {
    const listener = (event: Event) => {
      if (event.defaultPrevented || nodeNames.some(nodeListens)) return;
      event.preventDefault();
      fail(event instanceof ErrorEvent ? event.error : (event as PromiseRejectionEvent).reason);
    };
    addEventListener(type, listener);
    // Listeners run in the order of their adding, and this one must see what the script's have done.
    const add = addEventListener;
    globals.addEventListener = (...args: Parameters<typeof add>) => {
      add(...args);
      if (args[0] !== type) return;
      removeEventListener(type, listener);
      add(type, listener);
    };
  };
  listen("error", ["uncaughtException"]);
  listen("unhandledrejection", ["unhandledRejection", "uncaughtException"]);
}
