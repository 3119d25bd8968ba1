// Runs a session's call as a notebook's cell: its last value is shown, and no entry function is called.

import type { Call } from "./call.ts";
import { toJson } from "./to_json.ts";

/** Gives the reply. `env` is for this cell alone. */
export async function runCell(call: Call, env: Record<string, string>): Promise<string> {
  const earlier = Object.keys(env).map((name) => [name, Deno.env.get(name)] as const);
  for (const [name, value] of Object.entries(env)) Deno.env.set(name, value);
  try {
    await call.runTopLevel();
  } finally {
    for (const [name, value] of earlier) {
      value === undefined ? Deno.env.delete(name) : Deno.env.set(name, value);
    }
  }
  const results = call.value === undefined ? [] : [{ ...formsOf(call.value), is_main_result: true }];
  return toJson({ exit: 0, cell: { results } });
}

function formsOf(value: unknown): Record<string, unknown> {
  const text = typeof value === "string" ? value : Deno.inspect(value);
  const isData = Array.isArray(value) || value?.constructor === Object;
  return isData ? { text, json: value } : { text };
}

/** The `cell` of a reply to code that threw. */
export function failedCell(thrown: unknown): unknown {
  const error = thrown instanceof Error ? [thrown.name, thrown.message] : ["Error", Deno.inspect(thrown)];
  return { results: [], error: error.map(String) };
}
