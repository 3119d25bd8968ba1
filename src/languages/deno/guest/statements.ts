// Finds the top-level statements of JavaScript or TypeScript in one pass, without a parser, and from them
// the few places that the runner instruments. It can be wrong about odd code, so the runner falls back to
// the untouched source when an instrumented one does not parse.

import { type Span, type Token, WORD, words } from "./tokens.ts";

/** What the runner needs to know about a script. */
export interface Outline {
  /** Where the code starts, after directives such as `"use strict"`. */
  bodyStart: number;
  /** The last statement, if it is an expression. */
  lastExpression?: Span;
  /** The variable or property that holds `main`, where it gets its value, and the `const` that guards it. */
  main?: { target: string; definedAt: number; constAt?: number };
  statements: Statement[];
  /** Where `export` stands in front of a named declaration. */
  exportsAt: number[];
}

export interface Statement extends Span {
  /** Its tokens outside any bracket, from the first one that is not a modifier such as `export`. */
  tokens: Token[];
  modifiers: string[];
}

const INFIX = words("in instanceof as satisfies extends implements else catch finally");
const MODIFIERS = words("export default declare abstract async");
/** These start a statement only if a name follows; otherwise they are names themselves. */
const CONTEXTUAL = words("type interface namespace module using");
const ENDS_WITH_BLOCK = words(
  "{ function class if for while with do switch try interface enum namespace module",
);
const NOT_EXPRESSIONS = words("; var let const import return throw debugger type using");

/** The outline of the code that has these tokens. */
export function outline(tokens: Token[]): Outline {
  const statements = split(tokens, 0);
  const result: Outline = {
    bodyStart: bodyStart(statements),
    statements,
    exportsAt: statements.filter(exportsDeclaration).map(({ start }) => start),
  };

  const last = statements.at(-1);
  if (last && isExpression(last) && !isDirective(last)) result.lastExpression = last;

  const definition = statements.findLast((statement) => findMain(statement, result.bodyStart));
  if (definition) result.main = findMain(definition, result.bodyStart);
  return result;
}

/** Where the code starts, after its directives. */
export function bodyStart(statements: Statement[]): number {
  return statements.find((statement) => !isDirective(statement))?.start ?? 0;
}

function isDirective({ tokens }: Statement): boolean {
  return tokens.length === 1 && /^.use /.test(tokens[0].text);
}

function findMain({ tokens, end }: Statement, bodyStart: number): Outline["main"] {
  const head = tokens.slice(0, 6).map((token) => token.text).join(" ");
  if (/^function main /.test(head)) return { target: "main", definedAt: bodyStart };
  if (/^const main [=:]/.test(head)) return { target: "main", definedAt: end, constAt: tokens[0].start };
  if (/^(let |var )?main [=:]/.test(head)) return { target: "main", definedAt: end };
  if (/^(module \. )?exports \. main =/.test(head)) return { target: "module.exports.main", definedAt: end };
}

function exportsDeclaration({ modifiers, tokens }: Statement): boolean {
  return modifiers[0] === "export" && modifiers[1] !== "default" && WORD.test(tokens[0].text);
}

function isExpression(statement: Statement): boolean {
  const first = keyword(statement);
  if (statement.modifiers.length > 0) return false;
  // A last `{a: 1}` is meant as an object, as in a REPL. A real block then fails to parse.
  if (first === "{") return true;
  return !ENDS_WITH_BLOCK.has(first) && !NOT_EXPRESSIONS.has(first);
}

/** The token that decides what kind of statement this is. */
function keyword({ tokens: [first, second] }: Statement): string {
  if (second?.text === ":" && WORD.test(first.text)) return "for"; // A labelled loop.
  if (CONTEXTUAL.has(first.text) && !WORD.test(second?.text ?? "")) return "";
  if (first.text === "import" && (second?.text === "(" || second?.text === ".")) return "";
  return first.text === "const" && second?.text === "enum" ? "enum" : first.text;
}

/** The statements that have `depth` brackets around them. */
export function split(all: Token[], depth: number): Statement[] {
  const tokens = all.filter((token) => token.depth === depth);
  const statements: Statement[] = [];
  for (let i = 0; i < tokens.length; i++) {
    if (tokens[i].text === ";") continue;
    const { start } = tokens[i];
    const modifiers = [];
    while (MODIFIERS.has(tokens[i].text) && tokens[i + 1]?.startsLine === false) {
      modifiers.push(tokens[i++].text);
    }
    const statement: Statement = { start, end: 0, tokens: [tokens[i]], modifiers };
    while (i + 1 < tokens.length && continues(statement, tokens[i + 1], tokens[i + 2])) {
      statement.tokens.push(tokens[++i]);
    }
    statement.end = tokens[i].end;
    statements.push(statement);
  }
  return statements;
}

function continues(statement: Statement, next: Token, afterNext: Token | undefined): boolean {
  const previous = statement.tokens[statement.tokens.length - 1];
  const first = keyword(statement);
  if (next.text === ";") return afterNext?.text === "else";
  if (INFIX.has(next.text) || (first === "do" && next.text === "while")) return true;
  if (ENDS_WITH_BLOCK.has(first) && previous.text === "}") {
    // The braces were a type and not the body in `f(): {a: 1}[] {` and `f(): Promise<{a: 1}> {`.
    if (next.text === "[") return afterNext?.start === next.end;
    return next.text === "{" ? !next.startsLine : /^[>|&,.?:=]/.test(next.text);
  }
  const endsDoWhile = first === "do" && previous.text === ")";
  if (!next.startsLine || !(previous.endsValue || endsDoWhile)) return true;
  if (next.text === "{") return ENDS_WITH_BLOCK.has(first);
  return !WORD.test(next.text) && !/^(["'!~@]|\+\+|--)/.test(next.text);
}
