// Runs the tests that test_hook.js has collected, one at a time, and prints a line for each.

type Body = (...args: unknown[]) => unknown;

interface Test {
  name: string;
  fn: Body;
  ignore?: boolean;
  only?: boolean;
  /** Of `Deno.test.each`: the arguments for each run. */
  cases?: unknown[];
}

interface Context {
  name: string;
  origin: string;
  parent?: Context;
  step(...args: unknown[]): Promise<boolean>;
}

/** By the name of the function that registers them. */
const hooks: Record<string, Body[]> = { beforeAll: [], beforeEach: [], afterEach: [], afterAll: [] };
/** Of the tests and steps that have no steps, or that failed by themselves. */
let counts = { passed: 0, failed: 0, skipped: 0 };
let queue: Promise<void> = Promise.resolve();
/** What fails each test that is under way, with the innermost last. */
const running: ((thrown: unknown) => void)[] = [];

/** Takes the forms of `Deno.test`: any of a name, options and a function. */
function define(args: unknown[], options?: object): Test {
  const parts = args.map((arg) =>
    typeof arg === "string" ? { name: arg } : typeof arg === "function" ? { fn: arg } : arg
  );
  const test: Test = Object.assign({}, ...parts, options);
  return { ...test, name: test.name || test.fn.name };
}

function expand({ cases, ...test }: Test): Test[] {
  return cases?.map((item, index) => ({
    ...test,
    name: `${test.name} [${index}]`,
    fn: (context) => test.fn(...Array.isArray(item) ? item : [item], context),
  })) ?? [test];
}

function fail(name: string, thrown: unknown): void {
  counts.failed++;
  Deno.exitCode = 1;
  console.log(`FAILED ${name}\n${Deno.inspect(thrown).replace(/^/gm, "    ")}`);
}

/** Gives whether the test and all its steps passed. */
async function runTest(test: Test, parent?: Context, prefix = ""): Promise<boolean> {
  const name = prefix + test.name;
  if (test.ignore) {
    counts.skipped++;
    console.log(`skipped ${name}`);
    return false;
  }
  const steps: Promise<boolean>[] = [];
  const context: Context = {
    name: test.name,
    origin: Deno.mainModule,
    parent,
    step: (...args) => steps[steps.push(runTest(define(args), context, `${name} > `)) - 1],
  };
  const failedBefore = counts.failed;
  const { promise: interrupted, reject } = Promise.withResolvers<never>();
  running.push(reject);
  try {
    await Promise.race([test.fn(context), interrupted]);
  } catch (thrown) {
    fail(name, thrown);
  }
  running.splice(running.indexOf(reject), 1);
  for (const step of steps) await step;
  if (counts.failed > failedBefore) return false;
  if (steps.length === 0) counts.passed++;
  console.log(`ok ${name}`);
  return true;
}

/** Gives whether all of them passed. */
async function runHooks(kind: string, bodies: Body[]): Promise<boolean> {
  try {
    for (const body of bodies) await body();
    return true;
  } catch (thrown) {
    fail(kind, thrown);
    return false;
  }
}

async function runAll(tests: Test[]): Promise<void> {
  const chosen = tests.some(({ only }) => only) ? tests.filter(({ only }) => only) : tests;
  counts.skipped += tests.length - chosen.length;
  if (await runHooks("beforeAll", hooks.beforeAll.splice(0))) {
    for (const test of chosen) {
      if (test.ignore || await runHooks("beforeEach", hooks.beforeEach)) await runTest(test);
      if (!test.ignore) await runHooks("afterEach", hooks.afterEach.toReversed());
    }
  }
  await runHooks("afterAll", hooks.afterAll.splice(0).reverse());
}

/** Resolves when these tests, and all earlier ones, have run. */
export function run(registered: [kind: string, args: unknown[], options: object][]): Promise<void> {
  const tests: Test[] = [];
  for (const [kind, args, options] of registered) {
    if (kind === "test") tests.push(...expand(define(args, options)));
    else hooks[kind].push(args[0] as Body);
  }
  return queue = queue.then(() => runAll(tests));
}

/** Prints the counts since the last summary. Gives the number of failures. */
function summarize(): number {
  const { passed, failed, skipped } = counts;
  counts = { passed: 0, failed: 0, skipped: 0 };
  if (passed + failed + skipped > 0) console.log(`${passed} passed, ${failed} failed, ${skipped} skipped`);
  return failed;
}

/** Prints the summary, and throws if a test has failed. */
export function conclude(): void {
  const failed = summarize();
  if (failed > 0) throw new Error(`${failed} of the tests failed`);
}

/** Lays an event at the door of the test that is under way. */
function blameTest(type: string, cause: (event: Event) => unknown): void {
  addEventListener(type, (event) => {
    if (running.length === 0) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    running.at(-1)!(cause(event));
  }, { capture: true });
}

blameTest("error", (event) => (event as ErrorEvent).error);
blameTest("unhandledrejection", (event) => (event as PromiseRejectionEvent).reason);
blameTest("beforeunload", () => new Error("the test awaits a promise that never settles"));
addEventListener("unload", summarize);
