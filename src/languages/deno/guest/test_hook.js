// Under `deno run`, `Deno.test` does nothing, and `node:test` is built on it. This module is preloaded, and has
// their tests run. It is JavaScript, and loads the rest only for a test, so that other scripts start no later.

/** @type {[kind: string, args: unknown[], options: object][]} */
const registered = [];
/** @type {Promise<typeof import("./testing.ts")> | undefined} */
let testing;

/** Runs the tests that are registered. */
async function start() {
  // With a literal, deno would load the module at the start.
  testing ??= import(`${import.meta.dirname}/testing.ts`);
  const module = await testing;
  await module.run(registered.splice(0));
  return module;
}

/**
 * Runs the tests and prints their summary, then throws if any has failed. Gives nothing if there never was one.
 * @returns {Promise<void> | undefined}
 */
export function finishTests() {
  return testing || registered.length > 0 ? start().then((module) => module.conclude()) : undefined;
}

/** @param {Event} event */
function startLate(event) {
  if (registered.length === 0) return;
  event.preventDefault();
  start();
}

/**
 * @param {string} kind
 * @param {object} options
 * @returns {(...args: any[]) => void}
 */
function registrar(kind, options = {}) {
  return (...args) => {
    registered.push([kind, args, options]);
    // deno's tests wait for the top level to end. Node's, which come with this option, may be awaited there.
    if (args[0]?.sanitizeExit === false) start();
    addEventListener("load", startLate);
    addEventListener("beforeunload", startLate);
  };
}

/** @param {object} [options] */
function testRegistrar(options) {
  /** @param {unknown[]} cases */
  const each = (cases) => registrar("test", { ...options, cases });
  return Object.assign(registrar("test", options), { each });
}

Object.assign(Deno, {
  test: Object.assign(testRegistrar(), {
    ignore: testRegistrar({ ignore: true }),
    only: testRegistrar({ only: true }),
    beforeAll: registrar("beforeAll"),
    beforeEach: registrar("beforeEach"),
    afterEach: registrar("afterEach"),
    afterAll: registrar("afterAll"),
    sanitizer() {},
  }),
});
