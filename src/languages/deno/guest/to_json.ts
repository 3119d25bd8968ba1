// Turns any value into the JSON that a reader would expect. `JSON.stringify` will not do: it throws on
// cycles and BigInts, empties Maps, Sets and Errors, and emits lone surrogates that most parsers reject.

import { oneLine } from "./host.ts";

/** More than fit in a result. An iterator may have no end. */
const MAX_ITEMS = 1 << 22;
/** Stands for a part that has to be awaited. JSON has no such character of its own. */
const GAP = "\0";
const PENDING = "Promise { <pending> }";

/** The JSON text of `value`, on one line. What would have to be awaited is null. */
export function toJson(value: unknown): string {
  return new Encoder().text(value).replaceAll(GAP, "null");
}

/** As `toJson`, with what the settled promises, async generators and streams within `value` give. */
export async function toJsonAwaited(value: unknown, parents?: Set<object>): Promise<string> {
  const encoder = new Encoder(parents);
  const text = encoder.text(value);
  if (encoder.gaps.length === 0) return text;
  const parts = text.split(GAP);
  for (const [at, fill] of encoder.gaps.entries()) parts[at] += await fill();
  return parts.join("");
}

class Encoder {
  /** For each `GAP` in turn, what gives its text. */
  readonly gaps: (() => Promise<string>)[] = [];
  readonly #parents: Set<object>;

  constructor(parents = new Set<object>()) {
    this.#parents = parents;
  }

  text(value: unknown): string {
    return this.#encode(value) ?? "null";
  }

  /** Gives `undefined` for what JSON leaves out of an object, such as a function. */
  #encode(value: unknown): string | undefined {
    if (typeof value === "string") return quote(value);
    if (typeof value === "bigint") return String(value);
    if (typeof value !== "object" || value === null) return JSON.stringify(value);
    if (this.#parents.has(value)) return '"[Circular]"';
    this.#parents.add(value);
    const text = this.#object(value);
    this.#parents.delete(value);
    return text;
  }

  #object(value: object): string | undefined {
    // Bytes come before `toJSON`, which would wrap a Buffer in `{type, data}`.
    if (value instanceof ArrayBuffer || value instanceof SharedArrayBuffer) {
      return this.#list(new Uint8Array(value));
    }
    if (value instanceof DataView) {
      return this.#list(new Uint8Array(value.buffer, value.byteOffset, value.byteLength));
    }
    if (!ArrayBuffer.isView(value) && "toJSON" in value && typeof value.toJSON === "function") {
      const plain = value.toJSON();
      if (plain !== value) return this.#encode(plain);
    }
    if (value instanceof RegExp) return quote(String(value));
    if (
      value instanceof String || value instanceof Number || value instanceof Boolean || value instanceof BigInt
    ) {
      return this.#encode(value.valueOf());
    }
    if (value instanceof Error) {
      const { name, message, cause, errors } = value as AggregateError;
      return this.#record(Object.entries(Object.assign({ name, message, cause, errors }, value)));
    }
    if (value instanceof Map && hasTextKeys(value)) {
      return this.#record(value.entries().map(([key, item]) => [key, item ?? null]));
    }
    if (Symbol.iterator in value) return this.#list(value as Iterable<unknown>);
    // One that is still pending is not waited for: it may stand for the end of a server.
    if (value instanceof Promise) {
      return this.#gap(() => Promise.race([value, PENDING]).catch((error) => error));
    }
    // Not Node's streams and the like, which the last statement often gives when it adds a listener.
    const tag = (value as Record<symbol, unknown>)[Symbol.toStringTag];
    if (tag === "AsyncGenerator" || (tag === "ReadableStream" && !(value as ReadableStream).locked)) {
      return this.#gap(() => collect(value as AsyncIterable<unknown>));
    }
    const entries = Object.entries(value);
    // Such as a Response or a Blob, which would look like an empty object.
    if (entries.length === 0 && tag) return quote(oneLine(value));
    return this.#record(entries);
  }

  #gap(settle: () => Promise<unknown>): string {
    const parents = new Set(this.#parents);
    this.gaps.push(async () => toJsonAwaited(await settle(), parents));
    return GAP;
  }

  #list(items: Iterable<unknown>): string {
    const texts = [];
    for (const item of items) checkCount(texts.push(this.text(item)));
    return `[${texts.join(",")}]`;
  }

  #record(entries: Iterable<[unknown, unknown]>): string {
    const members = [];
    for (const [key, item] of entries) {
      const text = this.#encode(item);
      if (text !== undefined) members.push(`${quote(String(key))}:${text}`);
    }
    return `{${members.join(",")}}`;
  }
}

/** Whether each key can be written as text, and is then unlike the others. */
function hasTextKeys(map: Map<unknown, unknown>): boolean {
  return map.keys().every((key) => Object(key) !== key) &&
    new Set(map.keys().map((key) => String(key).toWellFormed())).size === map.size;
}

async function collect(items: AsyncIterable<unknown>): Promise<unknown[]> {
  const all = [];
  for await (const item of items) checkCount(all.push(item));
  return all;
}

function checkCount(count: number): void {
  if (count <= MAX_ITEMS) return;
  throw new RangeError(
    `the result is larger than ${MAX_ITEMS} items; write it to a file in /workspace, or return less`,
  );
}

function quote(text: string): string {
  return JSON.stringify(text.toWellFormed());
}
