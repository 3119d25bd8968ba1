// One call of a session: a script whose top-level names last.

import type { Request } from "./channel.ts";
import { Deadline } from "./deadline.ts";
import { type Callable, CODE_DIR, core, drained, globals } from "./host.ts";
import { type Clause, unquote } from "./imports.ts";
import { isPath } from "./packages.ts";
import { declarations, moduleSyntax } from "./rewrite.ts";
import { type Edit, Edited, HOOK, type Position, Script } from "./script.ts";
import { load, type Namespace } from "./session_imports.ts";
import { tokenize } from "./tokens.ts";
import { transpile, unchanged } from "./transpile.ts";

/** How many calls' sources are kept, to give exact positions in their functions. */
const MAX_ORIGINS = 256;

/** The globals that the runner and packages rely on. `const URL = "..."` must hide one only from the calls. */
const RESERVED = new Set([
  ...Object.getOwnPropertyNames(globalThis),
  ...Object.getOwnPropertyNames(Object.prototype),
]);
/** The variables with such names. All others are globals, which V8 reads much faster. */
const shadows: Namespace = Object.create(null);
/** By a call's file. */
const origins = new Map<string, (position: Position) => Position>();
let callCount = 0;

function holder(name: string): Namespace {
  return RESERVED.has(name) ? shadows : globals;
}

function lookUp(name: string): unknown {
  return name in shadows ? shadows[name] : globals[name];
}

export class Call extends Script {
  /** Hook: what the call exports. */
  readonly exported: Namespace = {};
  /** Hook: readers of the `var`s that stay local while the call runs. */
  readonly vars = new Map<string, () => unknown>();
  /** Hook: wraps what is awaited. */
  readonly gate = Deadline.gate;
  /** Hook: stands in for `import()` and `import.meta`. */
  readonly import = Object.assign(
    (specifier: unknown, options?: ImportCallOptions) => load(String(specifier), this.request, options),
    { meta: { resolve: (specifier: string) => this.#resolve(specifier) } as ImportMeta },
  );
  readonly #file = `${CODE_DIR}/call-${++callCount}.${this.request.typescript ? "ts" : "js"}`;
  readonly #deadline: Deadline;

  constructor(request: Request, deadline: Deadline) {
    super(request);
    this.#deadline = deadline;
  }

  /** Runs it, and calls no entry function. */
  async runTopLevel(): Promise<void> {
    await this.load();
    this.value = await this.wait(this.value);
  }

  protected override wait(value: unknown): Promise<unknown> {
    return Promise.resolve(this.gate(value));
  }

  protected override idleOr(event: Promise<void>): Promise<unknown> {
    const { timer } = this.#deadline;
    timer.unref();
    return this.wait(Promise.race([drained().then(() => timer.ref()), event]));
  }

  protected override waitForTests(tests: Promise<void>): Promise<unknown> {
    return this.wait(tests);
  }

  /** Earlier calls' listeners would hear it again. */
  protected override onLoad(): void {}

  protected override place(position: Position, file: string): string {
    if (!file.startsWith(`${CODE_DIR}/call-`)) return super.place(position, file);
    const name = file === this.#file ? this.name : file.slice(CODE_DIR.length + 1);
    return [name, ...origins.get(file)?.(position) ?? position].join(":");
  }

  protected override async runAsBody(attempts: Edit[][]): Promise<boolean> {
    const { edits: unmodule, clauses } = moduleSyntax(this.source, this.tokens);
    const strict = this.request.typescript || unmodule.length > 0;
    const opening = { at: 0, text: `async function ${HOOK}_call(${HOOK}) {${strict ? '"use strict";' : ""}` };
    const imported = clauses.flatMap(({ exports, names }) => exports ? [] : names.map(([, alias]) => alias));
    for (const edits of attempts) {
      const edited = new Edited(this.source, [opening, ...edits, ...unmodule]);
      const compiled = await this.#compile(edited, imported);
      if (!compiled) continue;
      this.provideGlobals();
      this.providePaths(this.import.meta);
      for (const clause of clauses) if (clause.from) await this.wait(this.#bind(clause));
      await this.#run(compiled.body, compiled.names);

      for (const { from, names } of clauses) {
        if (!from) { for (const [name, alias] of names) this.exported[alias] = lookUp(name); }
      }
      const declared = [...compiled.names, ...imported, this.outline.main?.target];
      const own = (name: string) => declared.includes(name) && lookUp(name);
      this.end(own("main"), own("handler"));
      this.namespace = this.exported;
      return true;
    }
    return false;
  }

  async #compile(
    edited: Edited,
    imported: string[],
  ): Promise<{ body: Callable; names: string[] } | undefined> {
    const text = `${edited.text}\n}`;
    const javascript = this.request.typescript ? await transpile(text) : unchanged(text);
    const tokens = tokenize(javascript?.text ?? "", false);
    if (!javascript || tokens.length === 0) return undefined;
    const { edits, names } = declarations(tokens);
    const isShadowed = [...names, ...imported].some((name) => RESERVED.has(name)) ||
      tokens.some(({ text }) => text in shadows);
    const opening = { at: 0, text: `(${HOOK} => {${isShadowed ? `with (${HOOK}) ` : ""}return (` };
    const final = new Edited(javascript.text, [opening, ...edits]);
    const [enclose] = core.evalContext(`${final.text}\n)})`, `file://${this.#file}`);
    if (!enclose) return undefined;

    origins.set(this.#file, (position) => edited.origin(javascript.origin(final.origin(position))));
    if (origins.size > MAX_ORIGINS) origins.delete(origins.keys().next().value!);
    return { body: enclose(shadows) as Callable, names };
  }

  async #run(body: Callable, names: string[]): Promise<void> {
    for (const name of names) if (!Object.hasOwn(holder(name), name)) holder(name)[name] = undefined;
    try {
      // Transpiling may have taken a turn of the event loop, and the gate leads back under the deadline.
      await this.wait(Promise.resolve());
      const returned = await body.call(this.module.exports, this);
      if (returned !== undefined) this.value = returned;
    } finally {
      this.keepVars();
    }
  }

  /** Makes the `var`s last that were declared inside blocks. */
  keepVars(): void {
    for (const [name, read] of this.vars) {
      try {
        if (read() !== lookUp(name)) holder(name)[name] = read();
      } catch { /* It belongs to an inner function. */ }
    }
  }

  async #bind({ from, type, names, exports }: Clause): Promise<void> {
    const specifier = unquote(from!);
    const module = await this.import(specifier, type ? { with: { type } } : undefined);
    for (const [name, alias] of names) {
      // deno cannot always tell what a CommonJS module exports.
      const owner = name in module ? module : Object(module.default);
      if (name !== "*" && !(name in owner)) {
        if (this.request.typescript) continue; // A type.
        throw new SyntaxError(`The module "${specifier}" does not provide an export named "${name}"`);
      }
      if (alias === "*") Object.assign(this.exported, module, { default: this.exported.default });
      else (exports ? this.exported : holder(alias))[alias] = name === "*" ? module : owner[name];
    }
  }

  #resolve(specifier: string): string {
    return isPath(specifier) ? new URL(specifier, this.import.meta.url).href : import.meta.resolve(specifier);
  }
}
