// Reads imports and export lists from tokens.

import { isProperty, type Span, type Token, WORD } from "./tokens.ts";

/** An `import` statement, or an `export` of a list or of `*`. */
export interface Clause extends Span {
  exports: boolean;
  typeOnly: boolean;
  /** Each `name as alias`, without the types. A whole module's name is `*`. */
  names: [name: string, alias: string][];
  from?: Token;
  /** The `type` attribute, such as `json`. */
  type?: string;
}

/** A module that code names. */
export interface Import {
  specifier: string;
  kind: "static" | "dynamic" | "require";
  /** Whether it is inside a `try`, so that the code can do without it. */
  optional: boolean;
}

export function unquote({ text }: Token): string {
  return /^["'`]/.test(text) ? text.slice(1, -1) : text;
}

function isString(token: Token | undefined): token is Token {
  return /^(["']|`[^]*`$)/.test(token?.text ?? "");
}

/** The clause that starts at a token, if one does. */
export function clauseAt(tokens: Token[], at: number): Clause | undefined {
  const { text: keyword, depth, start } = tokens[at];
  const exports = keyword === "export";
  if (depth > 0 || !(exports || keyword === "import") || isProperty(tokens, at)) return undefined;
  let i = at + 1;
  const text = (ahead = 0) => tokens[i + ahead]?.text ?? "";
  const atFrom = (ahead = 0) => text(ahead) === "from" && isString(tokens[i + ahead + 1]);
  const saysType = text() === "type" && text(1) !== "," && !atFrom(1);
  if (saysType) i++;
  if (exports && text() !== "{" && text() !== "*") return undefined;

  const entries: Token[][] = [[]];
  const isBare = isString(tokens[i]);
  for (; !isBare && !atFrom() && tokens[i - 1].text !== "}"; i++) {
    const isName = tokens[i]?.depth > 0 || (WORD.test(text()) && !/^(import|export)$/.test(text()));
    if (/^[{,}]$/.test(text())) entries.push([]);
    else if (isName || text() === "*") entries.at(-1)!.push(tokens[i]);
    else return undefined;
  }
  // `a` and `a as b` have an odd length, which `type` in front makes even.
  const names = entries.filter((entry) => entry.length % 2 === 1).map((entry): [string, string] => {
    const isDefault = entry[0].depth === 0 && entry[0].text !== "*";
    return [isDefault ? "default" : unquote(entry[0]), unquote(entry.at(-1)!)];
  });
  const typeOnly = saysType || (names.length === 0 && entries.some((entry) => entry.length > 0));

  if (atFrom()) i++;
  else if (!isBare) return exports ? { start, end: tokens[i - 1].end, exports, typeOnly, names } : undefined;
  const from = tokens[i];
  let type: string | undefined;
  if (/^(with|assert)$/.test(text(1)) && text(2) === "{") {
    for (i += 2; text() !== "}"; i++) if (unquote(tokens[i]) === "type") type = unquote(tokens[i + 2]);
  }
  return { start, end: tokens[i].end, exports, typeOnly, names, from, type };
}

/** The modules that code names with a literal, and needs when it runs, with the literals' places. */
export function findImports(tokens: Token[], typescript: boolean): (Import & Span)[] {
  const found: (Import & Span)[] = [];
  let tryDepth = Infinity;
  for (let i = 0; i < tokens.length; i++) {
    const { text, depth } = tokens[i];
    if (text === "}" && depth === tryDepth) tryDepth = Infinity;
    else if (text === "try" && tokens[i + 1]?.text === "{") tryDepth = Math.min(tryDepth, depth);
    if (text !== "import" && text !== "export" && text !== "require") continue;

    const clause = clauseAt(tokens, i);
    const literal = clause ? clause.from : callLiteral(tokens, i);
    if (!literal || clause?.typeOnly || (typescript && !clause && namesType(tokens, i))) continue;
    const kind = clause ? "static" : text === "import" ? "dynamic" : "require";
    const { start, end } = literal;
    found.push({ specifier: unquote(literal), start, end, kind, optional: depth > tryDepth });
  }
  return found;
}

function callLiteral(tokens: Token[], at: number): Token | undefined {
  const [open, literal, next] = tokens.slice(at + 1, at + 4);
  const isCall = open?.text === "(" && !isProperty(tokens, at);
  return isCall && isString(literal) && /^[),]$/.test(next.text) ? literal : undefined;
}

/** Whether a call is `typeof import("a")`, `import("a").Type`, or ends `import type A = require("a")`. */
function namesType(tokens: Token[], at: number): boolean {
  const text = (offset: number) => tokens[at + offset]?.text;
  if (text(0) === "require") return text(-4) === "import" && text(-3) === "type";
  return text(-1) === "typeof" || (text(4) === "." && !/^(then|catch|finally)$/.test(text(5)));
}
