// The user's code: instruments it, runs it, and finds its result.

import type { Request } from "./channel.ts";
import {
  builtin,
  type Callable,
  CODE_DIR,
  core,
  CWD,
  fileUrl,
  globals,
  loadNode,
  nodeRequire,
  oneLine,
  stripTypes,
  unlessIdle,
} from "./host.ts";
import { type Outline, outline } from "./statements.ts";
import { finishTests } from "./test_hook.js";
import { toJsonAwaited } from "./to_json.ts";
import { type Token, tokenize } from "./tokens.ts";
import { isImported, isUsed } from "./uses.ts";

type Exports = Record<string, unknown> | undefined;

/** Text to put in at an offset of the source, over `replaces` characters. Lines keep their numbers. */
export interface Edit {
  at: number;
  text: string;
  replaces?: number;
}

/** A line and a column, both counted from 1. */
export type Position = [line: number, column: number];

/** The parts of V8's `CallSite` that are used here. */
interface Frame {
  getFileName(): string | null;
  getFunctionName(): string | null;
  getLineNumber(): number | null;
  getColumnNumber(): number | null;
}

/** The name through which instrumented code reaches its `Script`. */
export const HOOK = "__sandboxd";

let moduleCount = 0;

/** Removes the modules made so far, so that a script cannot tell whether others came before it. */
export function forgetModules(): void {
  for (const { name } of [...Deno.readDirSync(CODE_DIR)]) Deno.removeSync(`${CODE_DIR}/${name}`);
  moduleCount = 0;
}

/** A source with edits made to it. */
export class Edited {
  readonly text: string = "";
  readonly #source: string;
  readonly #edits: Edit[];

  constructor(source: string, edits: Edit[]) {
    this.#source = source;
    this.#edits = edits.sort((a, b) => a.at - b.at);
    let from = 0;
    for (const edit of edits) {
      this.text += source.slice(from, edit.at) + edit.text;
      from = edit.at + (edit.replaces ?? 0);
    }
    this.text += source.slice(from);
  }

  /** Where a position of the text is in the source. */
  origin([line, column]: Position): Position {
    let lineStart = 0;
    for (let n = 1; n < line; n++) lineStart = this.#source.indexOf("\n", lineStart) + 1;
    let at = lineStart + column - 1;
    for (const edit of this.#edits) {
      if (edit.at < lineStart || edit.at >= at) continue;
      at = Math.max(edit.at, at - edit.text.length + (edit.replaces ?? 0));
    }
    return [line, at - lineStart + 1];
  }
}

/** The user's code: loads it, and collects what its instrumentation reports. */
export class Script {
  readonly module = { id: ".", exports: {} as Exports };
  /** The value of the last expression, or of a top-level `return`. */
  value: unknown;
  /** What the entry function has given, or the script's own call to `main`. */
  returned?: { value: unknown };
  /** Edits that lead imports to installed packages. */
  redirects: Edit[] = [];
  readonly name: string;
  readonly tokens: Token[];
  protected readonly source: string;
  protected readonly outline: Outline;
  protected locals: Exports;
  protected namespace: Exports;
  /** The outcome of the script's own first call to `main`. */
  #ownCall?: Promise<unknown>;
  #onOwnCall?: () => void;
  #hasMain = false;
  #started = false;
  #edited?: Edited;

  constructor(readonly request: Request, name = "script") {
    this.name = `${name}.${request.typescript ? "ts" : "js"}`;
    this.source = request.code.replace(/^#!/, "//");
    this.tokens = tokenize(this.source, request.typescript);
    this.outline = outline(this.tokens);
  }

  /** A quick test that spares most scripts the search for their imports. */
  mayImport(): boolean {
    return this.tokens.some(({ text }, i) =>
      text === "import" || text === "require" || (text === "from" && /^["']/.test(this.tokens[i + 1]?.text))
    );
  }

  /** Runs the top level. */
  async load(): Promise<void> {
    await this.wait(this.#load());
    this.onLoad();
  }

  /** deno sent its own `load` when the runner had loaded. */
  protected onLoad(): void {
    dispatchEvent(new Event("load"));
  }

  /** Runs the top level, any tests, and the entry function. */
  async run(): Promise<void> {
    await this.load();
    const tests = finishTests();
    if (tests) await this.waitForTests(tests);
    if (this.#hasMain && !this.#ownCall && this.#uses("main")) {
      // The script may yet call it, as in `connect().then(main)`.
      await this.idleOr(new Promise((resolve) => this.#onOwnCall = resolve));
    }
    const entry = this.#ownCall ? () => this.#ownCall : this.#entry();
    if (entry) this.returned = { value: await this.wait(entry(this.request.params)) };
    else this.value = await this.wait(this.value);
  }

  /** The result as JSON, once the script has run. */
  result(): Promise<string> {
    const { value } = this.returned ?? this;
    // A script that ends with `setTimeout(...)` does not mean the timer as its result.
    const isTimer = /^(Timeout|Immediate)$/.test(value?.constructor?.name ?? "");
    return this.wait(toJsonAwaited(isTimer ? null : value)) as Promise<string>;
  }

  /** Awaits `value`, but fails, where deno would exit in silence, once nothing is left that could settle it. */
  protected wait(value: unknown): Promise<unknown> {
    return unlessIdle(value, () => {
      throw new Error("the code awaits a promise that never settles");
    });
  }

  /** A test that can never end is failed by itself, and the others go on. */
  protected waitForTests(tests: Promise<void>): Promise<unknown> {
    return tests;
  }

  /** Waits for `event`, for as long as there is work left that could bring it about. */
  protected idleOr(event: Promise<void>): Promise<unknown> {
    return unlessIdle(event);
  }

  /** Runs the top level: as a function body, which is quicker and allows CommonJS habits, or as a module. */
  async #load(): Promise<void> {
    const attempts = this.#instrumentations();
    // Stripping types needs Node's modules. Until they are loaded, a module is the quicker way.
    const bodyFirst = !this.request.typescript || nodeRequire !== undefined;
    if (bodyFirst && await this.runAsBody(attempts)) return;
    if (await this.#runAsModule(attempts)) return;
    if (!bodyFirst && await this.runAsBody(attempts)) return;

    // None of the script has run. The untouched source gives the error in the user's own words.
    await this.#import([]).catch((error) => {
      if (error?.code !== "ERR_MODULE_NOT_FOUND") throw error;
      // deno gives every failure to load this code, and calls some syntax errors type errors.
      delete error.code;
      const [, problem] = error.message.split(/^SyntaxError: /);
      throw problem ? new SyntaxError(problem) : error;
    });
  }

  /** The function to call with the params, if there is one. */
  #entry(): Callable | undefined {
    const { exports } = this.module;
    const fallback = (this.namespace?.default ?? exports?.default ?? exports) as Exports;
    for (const name of ["main", "handler"]) {
      for (const owner of [this.locals, this.namespace, exports, fallback]) {
        const found = owner?.[name];
        if (typeof found !== "function" || this.#uses(found.name)) continue;
        if (owner === this.locals && isImported(name, this.tokens, this.outline.statements)) continue;
        // What is exported under the name may be another function, which wraps the one that is used.
        const local = this.locals?.[name];
        if ((!local || local === found) && this.#uses(name)) continue;
        return found.bind(owner === this.locals ? undefined : owner);
      }
    }
    return typeof fallback === "function" && !this.#uses((fallback as Callable).name) ? fallback : undefined;
  }

  /** A script may try out its handler when it is the main module. A `main` that it calls there gives the result. */
  #uses(name: string): boolean {
    return isUsed(name, this.tokens, this.outline.statements, name !== "main");
  }

  /** Hook: makes a module look like the main one, in the current folder. */
  begin(meta: ImportMeta): void {
    this.#started = true;
    this.providePaths(meta);
  }

  protected providePaths(meta: ImportMeta): void {
    const filename = `${CWD}/${this.name}`;
    Object.assign(meta, { main: true, url: fileUrl(filename), filename, dirname: CWD });
  }

  /** Hook: wraps `main`, to notice the script calling it. */
  watch(main: unknown): unknown {
    if (typeof main !== "function") return main;
    this.#hasMain = true;
    return new Proxy(main, {
      apply: (target, self, args) => {
        if (this.#ownCall) return Reflect.apply(target, self, args);
        const { promise, resolve, reject } = Promise.withResolvers();
        this.#ownCall = promise;
        promise.catch(() => {}); // It is awaited only once the top level has ended.
        this.#onOwnCall?.();
        try {
          const value = Reflect.apply(target, self, args);
          resolve(value);
          // Ahead of the script's own callbacks, one of which may exit.
          if (value instanceof Promise) value.then((value) => this.returned ??= { value }, () => {});
          else this.returned ??= { value };
          return value;
        } catch (error) {
          reject(error);
          throw error;
        }
      },
    });
  }

  /** Hook: hands over the entry functions that are not exported. */
  end(main: unknown, handler: unknown): void {
    this.locals = { main, handler };
  }

  /** A stack trace with the user's positions, and without the frames of the runner and of deno. */
  formatStack(error: Error, frames: Frame[]): string {
    let text = Error.prototype.toString.call(error);
    for (const frame of frames) {
      const file = frame.getFileName()?.replace(/^file:\/\//, "");
      if (!file?.startsWith("/") || file.startsWith(`${import.meta.dirname}/`)) continue;
      const position: Position = [frame.getLineNumber() ?? 1, frame.getColumnNumber() ?? 1];
      const place = file.startsWith(`${CODE_DIR}/`)
        ? this.place(position, file)
        : [file, ...position].join(":");
      const name = frame.getFunctionName();
      text += name && !name.includes(HOOK) ? `\n    at ${name} (${place})` : `\n    at ${place}`;
    }
    return text;
  }

  /** What to tell the user about a thrown value. */
  describe(thrown: unknown): string {
    if (!(thrown instanceof Error)) {
      return `Uncaught ${typeof thrown === "string" ? thrown : oneLine(thrown)}`;
    }
    // `inspect` adds the cause and the properties, but puts an error with no frames in brackets.
    return Deno.inspect(thrown)
      .replace(`[${thrown.stack}]`, (bracketed) => bracketed.slice(1, -1))
      .replace(/file:\/\/\S*\/\d+-script\.m[jt]s/g, this.name);
  }

  /** What to show for a position in the code that was made from the script. */
  protected place(position: Position, _file: string): string {
    return [this.name, ...this.#edited?.origin(position) ?? position].join(":");
  }

  /** The sets of edits to try, from the fullest to the safest. */
  #instrumentations(): Edit[][] {
    if (this.request.mode === "program") return [[]];
    const { main, lastExpression: last } = this.outline;
    const watch: Edit[] = [];
    if (main?.constAt !== undefined) watch.push({ at: main.constAt, text: "let  ", replaces: 5 });
    if (main) watch.push({ at: main.definedAt, text: `;${main.target} = ${HOOK}.watch(${main.target});` });
    if (!last) return main ? [watch, []] : [[]];
    const capture = [{ at: last.start, text: `${HOOK}.value = (0, ` }, { at: last.end, text: ")" }];
    return main ? [[...watch, ...capture], watch, []] : [capture, []];
  }

  #apply(edits: Edit[]): string {
    const { text } = this.#edited = new Edited(this.source, [...edits, ...this.redirects]);
    if (edits.length === 0) return text;
    const locals = 'typeof main === "function" && main, typeof handler === "function" && handler';
    // Unlike a call, a declaration cannot complete an unfinished last statement and hide the syntax error.
    return `${text}\nconst ${HOOK}_end = ${HOOK}.end(${locals});`;
  }

  /** Gives false if no attempt compiles. */
  protected async runAsBody(attempts: Edit[][]): Promise<boolean> {
    const { typescript } = this.request;
    // Entry functions are found without `export`, which alone should not cost a module.
    const unexport = this.outline.exportsAt.map((at) => ({ at, text: "      ", replaces: 6 }));
    const strict = typescript || unexport.length > 0;
    const opening = { at: 0, text: `(async function () {${strict ? '"use strict";' : ""}` };
    for (const edits of attempts) {
      const text = `${this.#apply([opening, ...edits, ...unexport])}\n})`;
      const javascript = typescript ? stripTypes(text) : text;
      const [body] = javascript ? core.evalContext(javascript, `file://${CODE_DIR}/${this.name}`) : [];
      if (!body) continue;
      const file = `${CODE_DIR}/${this.name.replace(".", ".c")}`;
      // For `new Worker(__filename)` and `fork(__filename)`.
      if (this.source.includes("__filename")) Deno.writeTextFileSync(file, this.source);
      this.provideGlobals(file);
      // TypeScript is a module when it starts cold, and must not be able to tell.
      const returned = await body.call(typescript ? undefined : this.module.exports);
      if (returned !== undefined) this.value = returned;
      return true;
    }
    return false;
  }

  /** Gives false if no attempt gets as far as its first statement. */
  async #runAsModule(attempts: Edit[][]): Promise<boolean> {
    this.provideGlobals();
    const begin = { at: this.outline.bodyStart, text: `;${HOOK}.begin(import.meta);` };
    for (const edits of attempts) {
      try {
        await this.#import([begin, ...edits]);
        return true;
      } catch (error) {
        if (this.#started) throw error;
      }
    }
    return false;
  }

  async #import(edits: Edit[]): Promise<void> {
    // deno remembers a module that failed, so each attempt has a name of its own.
    const path = `${CODE_DIR}/${moduleCount++}-${this.name.replace(".", ".m")}`;
    Deno.writeTextFileSync(path, this.#apply(edits));
    this.namespace = await import(`file://${path}`);
  }

  /** The hook, and what Node gives a CommonJS file. */
  protected provideGlobals(filename = `${CWD}/${this.name}`): void {
    const { module, request } = this;
    Object.defineProperty(globalThis, HOOK, { value: this, configurable: true });
    const require = Object.assign(
      (id: string) => loadNode()(id.replace(/^npm:(@?[^@/]+(?:\/[^@/]+)?)(?:@[^/]*)?/, "$1")),
      {
        main: module,
        resolve: (...args: unknown[]) => loadNode().resolve(...args),
      },
    );
    Object.defineProperty(require, "cache", { enumerable: true, get: () => builtin("module")._cache });
    Object.assign(module, { filename });
    Object.assign(globalThis, {
      require,
      module,
      exports: module.exports,
      __filename: filename,
      __dirname: CWD,
    });
    Object.defineProperty(Deno, "args", { value: request.args, configurable: true });
    // Touching `process` loads Node's modules, so leave it alone where no code could read `argv`.
    if (nodeRequire || /argv|require\s*\(|import[\s({]/.test(request.code)) {
      globals.process.argv = [Deno.execPath(), filename, ...request.args];
    }
  }
}
