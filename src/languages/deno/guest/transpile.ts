// Turns TypeScript into JavaScript for a session, which cannot leave that to deno's module loader.

import { builtin, CODE_DIR, fileUrl, stripTypes } from "./host.ts";
import type { Position } from "./script.ts";

export interface Transpiled {
  text: string;
  /** Where a position of the text is in the source. */
  origin(position: Position): Position;
}

let fileCount = 0;

export function unchanged(text: string): Transpiled {
  return { text, origin: (position) => position };
}

/** `source` is one function declaration. Gives nothing if it does not parse. */
export async function transpile(source: string): Promise<Transpiled | undefined> {
  if (!builtin("module").stripTypeScriptTypes) return await throughModule(source);
  const stripped = stripTypes(source);
  if (stripped) return unchanged(stripped);

  // Enums and the like need new code, which moves the lines.
  const transformed = stripTypes(source, { mode: "transform", sourceMap: true });
  if (!transformed) return undefined;
  const at = transformed.lastIndexOf("//# sourceMappingURL=");
  const origin = ([line, column]: Position): Position => {
    const payload = JSON.parse(atob(transformed.slice(transformed.indexOf(",", at) + 1)));
    const entry = new (builtin("module").SourceMap)(payload).findEntry(line - 1, column - 1);
    return [(entry.originalLine ?? 0) + 1, (entry.originalColumn ?? 0) + 1];
  };
  return { text: transformed.slice(0, at), origin };
}

/** For deno 2.8.0. It yields no source map, so line numbers are those of the JavaScript. */
async function throughModule(source: string): Promise<Transpiled | undefined> {
  const path = `${CODE_DIR}/transpile-${fileCount++}.mts`;
  Deno.writeTextFileSync(path, `export default ${source}`);
  const module = await import(fileUrl(path)).catch(() => undefined);
  Deno.removeSync(path);
  return module && unchanged(String(module.default));
}
