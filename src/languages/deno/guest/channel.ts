// Requests from descriptor 3 and replies to descriptor 4. runner.ts describes the protocol.

interface Header {
  mode: "handler" | "program";
  typescript: boolean;
  args: string[];
  code_bytes: number;
  params_bytes?: number;
  ask?: boolean;
  have?: string[];
  session?: boolean;
  timeout_ms?: number;
  packages_changed?: boolean;
  env?: Record<string, string>;
  cell?: { env: Record<string, string> };
}

export interface Request extends Header {
  code: string;
  params: unknown;
}

const BUFFER_BYTES = 1 << 16;

const encoder = new TextEncoder();
const decoder = new TextDecoder();
const requests = Deno.openSync("/dev/fd/3");
const replies = Deno.openSync("/dev/fd/4", { write: true });
/** Its first `length` bytes were read and belong to no request yet. */
let buffer = new Uint8Array(BUFFER_BYTES);
let length = 0;

export function writeLine(file: { writeSync(bytes: Uint8Array): number }, line: string): void {
  const bytes = encoder.encode(`${line}\n`);
  for (let sent = 0; sent < bytes.length;) sent += file.writeSync(bytes.subarray(sent));
}

export function send(line: string): void {
  writeLine(replies, line);
}

/** Whether an empty line comes first. Anything else is the start of a request. */
export function hasTimeToSpare(): boolean {
  const count = requests.readSync(buffer.subarray(0, 1)) ?? 0;
  const isEmptyLine = count === 1 && buffer[0] === 10;
  length = isEmptyLine ? 0 : count;
  return isEmptyLine;
}

/** The next request, or nothing once the pipe is closed. The event loop runs until its first byte is there. */
export async function receive(): Promise<Request | undefined> {
  length ||= await requests.read(buffer) ?? 0;
  return take();
}

/** Parses `frame` as if it had come down the pipe. */
export function rehearse(frame: string): Request {
  length = encoder.encodeInto(frame, buffer).written;
  return take()!;
}

function take(): Request | undefined {
  let codeStart = 0;
  for (let searched = 0; !(codeStart = buffer.subarray(0, length).indexOf(10, searched) + 1);) {
    searched = length;
    if (!readMore()) return undefined;
  }
  const text = (start: number, end: number) => decoder.decode(buffer.subarray(start, end));
  const header: Header = JSON.parse(text(0, codeStart));
  const codeEnd = codeStart + header.code_bytes;
  let end = codeEnd + (header.params_bytes ?? Infinity);
  while (length < end) {
    if (readMore()) continue;
    if (end !== Infinity) return undefined;
    end = length;
  }
  const params = end > codeEnd ? parseExactly(text(codeEnd, end)) : {};
  const request = { ...header, code: text(codeStart, codeEnd), params };
  buffer.copyWithin(0, end, length);
  length -= end;
  // A session should not hold on to the room that one large request took.
  if (length === 0 && buffer.length > BUFFER_BYTES) buffer = new Uint8Array(BUFFER_BYTES);
  return request;
}

/** An integer that a number would round becomes a BigInt. */
function parseExactly(json: string): unknown {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  return JSON.parse(json, (_, value, context?: { source?: string }) => {
    const isRounded = typeof value === "number" && !Number.isSafeInteger(value);
    return isRounded && /^-?\d+$/.test(context!.source!) ? BigInt(context!.source!) : value;
  });
}

function readMore(): boolean {
  if (length === buffer.length) buffer = new Uint8Array(buffer.buffer.transfer(length * 2));
  const count = requests.readSync(buffer.subarray(length));
  length += count ?? 0;
  return count !== null;
}
