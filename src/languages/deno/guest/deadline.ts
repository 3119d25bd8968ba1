// Interrupts a session's call. V8 can stop only code that was entered through `node:vm`, and deno's event
// loop does not enter it that way, so the call starts there and returns there after each `await`.

import { builtin, core } from "./host.ts";

/** The longest that a timer can wait. */
const MAX_MS = 2 ** 31 - 1;
const STEP = "__sandboxd_step";

const { clearTimeout, setTimeout } = builtin("timers");
const { nextTick } = builtin("process");
const now = performance.now.bind(performance);
/** Tells a call's own work from what earlier calls left running. */
const owner = new (builtin("async_hooks").AsyncLocalStorage)();
const entry = new (builtin("vm").Script)(`${STEP}()`);

/** What is being run through `entry`. */
let step: (() => void) | undefined;
Object.defineProperty(globalThis, STEP, {
  value: () => {
    step!();
    core.runMicrotasks();
  },
});

/** The time that one call has. */
export class Deadline {
  /** Keeps the process alive while the call waits. */
  readonly timer: { ref(): void; unref(): void };
  readonly #at: number;
  readonly #onInterrupt: () => void;
  #state: "running" | "ended" | "interrupted" = "running";

  constructor(ms: number | undefined, onInterrupt: () => void) {
    ms = Math.min(ms ?? MAX_MS, MAX_MS);
    this.#at = now() + ms;
    this.#onInterrupt = onInterrupt;
    this.timer = setTimeout(() => this.interrupt(), ms);
  }

  /** A stand-in for what is awaited, which never settles once the call that awaits it was interrupted. */
  static gate<T>(value: T): T | Promise<unknown> {
    const deadline: Deadline | undefined = owner.getStore();
    if (!deadline || deadline.#state === "ended" || Object(value) !== value) return value;
    return new Promise((resolve, reject) => {
      Promise.resolve(value).then(
        (result) => deadline.#resume(() => resolve(result)),
        (error) => deadline.#resume(() => reject(error)),
      );
    });
  }

  /** Starts the call. `work` must not throw. */
  start(work: () => void): void {
    this.#resume(() => owner.run(this, work));
  }

  /** Gives false if the call is over already. */
  end(state: "ended" | "interrupted" = "ended"): boolean {
    if (this.#state !== "running") return false;
    this.#state = state;
    clearTimeout(this.timer);
    return true;
  }

  interrupt(): void {
    if (this.end("interrupted")) this.#onInterrupt();
  }

  #resume(work: () => void): void {
    if (this.#state === "interrupted") return;
    if (step || this.#state === "ended") return work();
    // Microtasks do not nest, so the one that this is called from must be left first.
    nextTick(() => {
      if (this.#state === "interrupted") return;
      step = work;
      try {
        entry.runInThisContext({ timeout: Math.max(1, Math.ceil(this.#at - now())) });
      } catch {
        this.interrupt();
      } finally {
        step = undefined;
      }
    });
  }
}
