// Calls upstream tools through the daemon, which holds the servers and their keys.
// A request is a line, and a reply is a line with its kind and length, then that many bytes.

/** Any failure of a call. */
export class McpExecutionError extends Error {
  override name: string = this.constructor.name;
}
/** The server could not be started or reached, or was lost during the call. */
export class ServerConnectionError extends McpExecutionError {}
/** There is no such server or tool. */
export class ToolNotFoundError extends McpExecutionError {}
/** The tool failed, or was not called. */
export class ToolExecutionError extends McpExecutionError {}
/** The policy refuses the tool, or the run has reached a limit. */
export class ToolDeniedError extends ToolExecutionError {}
/** The arguments do not fit the tool's schema, so it was not called. */
export class SchemaValidationError extends ToolExecutionError {}
/** The tool did not answer in time, and may have taken effect. */
export class ToolTimeoutError extends ToolExecutionError {}

/** A tool's MCP definition, with its server and its full name. */
export interface Tool {
  id: string;
  server: string;
  name: string;
  description: string;
  inputSchema: Record<string, unknown>;
  outputSchema?: Record<string, unknown>;
}

const FAILURES: Record<string, typeof McpExecutionError> = {
  not_found: ToolNotFoundError,
  denied: ToolDeniedError,
  invalid: SchemaValidationError,
  timeout: ToolTimeoutError,
  unreachable: ServerConnectionError,
};

/** The daemon works on no more than this many of a run's calls, so more connections would only wait. */
const MOST_AT_ONCE = 16;

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const spare: Deno.TcpConn[] = [];
const waiting: (() => void)[] = [];
let active = 0;

async function fill(connection: Deno.TcpConn, room: Uint8Array): Promise<number> {
  const count = await connection.read(room);
  if (count === null) throw new ServerConnectionError("the daemon closed the connection");
  return count;
}

async function exchange(request: string): Promise<[string, string]> {
  const connection = spare.pop() ?? await Deno.connect({ hostname: "127.0.0.1", port: 4 });
  connection.setNoDelay(true);
  for (let rest = encoder.encode(request); rest.length > 0;) rest = rest.subarray(await connection.write(rest));

  const start = new Uint8Array(4096);
  let have = 0;
  while (!start.subarray(0, have).includes(10)) have += await fill(connection, start.subarray(have));
  const end = start.indexOf(10);
  const [kind, length] = decoder.decode(start.subarray(0, end)).split(" ");
  const body = new Uint8Array(Number(length));
  body.set(start.subarray(end + 1, have));
  for (have -= end + 1; have < body.length;) have += await fill(connection, body.subarray(have));
  spare.push(connection);
  return [kind, decoder.decode(body)];
}

/** JSON text that `JSON.stringify` writes as it is. */
function raw(value: bigint): unknown {
  return (JSON as JSON & { rawJSON(text: string): unknown }).rawJSON(String(value));
}

/** For `JSON.parse`: an integer that a number would round becomes a BigInt. */
function keepDigits(_: string, value: unknown, context?: { source?: string }): unknown {
  if (typeof value !== "number" || Number.isSafeInteger(value) || !/^-?\d+$/.test(context!.source!)) return value;
  // So that the result can still be given to `JSON.stringify`.
  (BigInt.prototype as { toJSON?: unknown }).toJSON ??= function (this: bigint) {
    return raw(this);
  };
  return BigInt(context!.source!);
}

/** For `JSON.stringify`, which would refuse a BigInt, and silently empty or null the others. */
function keepValues(_: string, value: unknown): unknown {
  if (typeof value === "bigint") return raw(value);
  if (value instanceof Set) return [...value];
  if (value instanceof Map) return Object.fromEntries(value);
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`a tool's arguments must be JSON, which ${value} is not`);
  }
  return value;
}

async function ask<T>(request: string): Promise<T> {
  if (active++ >= MOST_AT_ONCE) await new Promise<void>((resume) => waiting.push(resume));
  try {
    const [kind, body] = await exchange(request);
    if (kind !== "json" && kind !== "text") throw new (FAILURES[kind] ?? ToolExecutionError)(body);
    return kind === "json" ? JSON.parse(body, /\d{16}/.test(body) ? keepDigits : undefined) : body as T;
  } finally {
    active--;
    waiting.shift()?.();
  }
}

/** Calls `server__tool`, once. */
// deno-lint-ignore no-explicit-any
export async function callMcpTool<T = any>(name: string, params: object = {}): Promise<T> {
  return await ask(`call\t${name.replace(/[\t\n]/g, " ")}\t${JSON.stringify(params, keepValues)}\n`);
}

/** The tools that this run may call. */
export function listAllTools(): Promise<Tool[]> {
  return ask("list\n");
}
