// Tells whether a script makes use of one of its own top-level functions. If it does, that is no entry function.

import type { Statement } from "./statements.ts";
import { isProperty, type Token, words } from "./tokens.ts";

/** What a name does where it stands. */
type Role = "use" | "binding" | "use of export" | "export" | "neither";

const DECLARES = words("function class const let var");
const HAS_HEADER = words("if for await while switch with");
const INVOKES = words("call apply bind");
/** What comes just before a value that is exported. */
const EXPORT = /(^| )(export( default| =)?|(exports|globalThis|global|self|window)( \. \S+| \[ \S+ \])? [=,])$/;
/** The start of a statement that imports, less what is in brackets. */
const IMPORT = /^(import [^(.]|(const|let|var) (\{ \}|\S+) = (require|await import) \( \)($| \.))/;
/** The start of an `if` that asks whether the script is the main module. */
const MAIN_GUARD = /^if \( [^{;]*(require \. main|import \. meta \. (main|url)|module \. parent)/;

/**
 * Whether code outside the function `name` calls it or hands it on. With `exceptGuarded`, what the script does
 * only when it is the main module does not count.
 */
export function isUsed(name: string, tokens: Token[], statements: Statement[], exceptGuarded = false): boolean {
  if (tokens.filter(({ text }) => text === name).length < 2) return false;
  let next = 0;
  return statements.some(({ end }) => {
    const first = next;
    while (tokens[next]?.start < end) next++;
    const own = tokens.slice(first, next);
    while (own[0].text === ";") own.shift();
    if (own.length === 1 || !own.some(({ text }) => text === name)) return false;

    const head = own.slice(0, 24).map(({ text }) => text).join(" ");
    if (/^import [^(.]/.test(head) || (exceptGuarded && MAIN_GUARD.test(head))) return false;
    const roles = own.map(({ text }, at) => text === name ? role(own, at) : "neither");
    // A statement that binds the name is the definition, or has a variable of its own with that name.
    return (roles.includes("use") && !roles.includes("binding")) ||
      (roles.includes("use of export") && !roles.includes("export"));
  });
}

/** Whether the script has `name` from another module. */
export function isImported(name: string, tokens: Token[], statements: Statement[]): boolean {
  return statements.some(({ start, end, tokens: outer }) =>
    IMPORT.test(outer.slice(0, 7).map(({ text }) => text).join(" ")) &&
    tokens.some((token) => token.text === name && token.start > start && token.end <= end)
  );
}

function role(tokens: Token[], at: number): Role {
  const text = (offset: number) => tokens[at + offset]?.text;
  if (isProperty(tokens, at)) {
    if (text(-2) !== "exports") return "neither";
    return isAssignment(tokens, at + 1) ? "export" : "use of export";
  }
  if (DECLARES.has(text(-1)) || (text(-1) === "*" && text(-2) === "function")) return "binding";
  if (text(1) === "=>" || isAssignment(tokens, at + 1)) return "binding";
  if (text(-1) === "typeof" || text(-1) === "as") return "neither";
  if (text(1) === ".") return INVOKES.has(text(2)) ? "use" : "neither";

  const opener = enclosing(tokens, at);
  const inBraces = tokens[opener]?.text === "{";
  const isConditional = text(-1) === "?";
  if (!isConditional && (text(1) === ":" || (text(1) === "?" && text(2) === ":"))) {
    // A key, or a parameter with its type.
    return inBraces ? "neither" : "binding";
  }
  if (text(1) === "(") {
    const after = tokens[closing(tokens, at + 1) + 1]?.text;
    const isMethod = inBraces && (after === "{" || (after === ":" && !isConditional));
    return isMethod ? "neither" : "use";
  }
  // A field of a class.
  if (/^[{;}]$/.test(text(-1)) && text(1) === ";") return "neither";
  if (text(-1) !== "=" && isInPattern(tokens, at)) return "binding";
  return isExported(tokens, at) ? "neither" : "use";
}

/** Whether a value is exported, by itself or in an object. */
function isExported(tokens: Token[], at: number): boolean {
  if (EXPORT.test(tokens.slice(Math.max(0, at - 5), at).map(({ text }) => text).join(" "))) return true;
  const opener = enclosing(tokens, at);
  return tokens[opener]?.text === "{" && isExported(tokens, opener);
}

function isAssignment(tokens: Token[], at: number): boolean {
  return tokens[at]?.text === "=" && tokens[at + 1]?.text !== "=";
}

/** The index of the bracket that a token is in, or -1. */
function enclosing(tokens: Token[], at: number): number {
  let opener = at - 1;
  while (opener >= 0 && tokens[opener].depth >= tokens[at].depth) opener--;
  return opener;
}

function closing(tokens: Token[], opener: number): number {
  let closer = opener + 1;
  while (tokens[closer]?.depth > tokens[opener].depth) closer++;
  return closer;
}

/** Whether a name is among a function's parameters, or in a destructuring pattern. */
function isInPattern(tokens: Token[], at: number): boolean {
  for (let opener = enclosing(tokens, at); opener >= 0; opener = enclosing(tokens, opener)) {
    const after = closing(tokens, opener) + 1;
    const { text } = tokens[after] ?? {};
    if (tokens[opener].text === "(") {
      if (tokens[opener - 2]?.text === "function") return true;
      return text === "=>" || (text === "{" && !HAS_HEADER.has(tokens[opener - 1]?.text));
    }
    if (text === "of" || isAssignment(tokens, after)) return true;
  }
  return false;
}
