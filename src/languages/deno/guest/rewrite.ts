// Turns a session's call into the body of a function: first its module syntax, and once the types are gone,
// its declarations, which become assignments to variables that outlast it.

import { type Clause, clauseAt } from "./imports.ts";
import { type Edit, HOOK } from "./script.ts";
import { bodyStart, split, type Statement } from "./statements.ts";
import { isProperty, type Span, type Token, WORD, words } from "./tokens.ts";

/** A call's imports and exports, and the edits that take them out. */
export interface ModuleSyntax {
  edits: Edit[];
  clauses: Clause[];
}

/** What a call declares, and the edits that make it last. */
export interface Declarations {
  edits: Edit[];
  names: string[];
}

/** After `await`, these start no operand, or one whose end takes a parser to find. */
const UNGATED = words("async await class delete function typeof using void");

function replace({ start, end }: Span, text: string): Edit {
  return { at: start, text, replaces: end - start };
}

export function moduleSyntax(source: string, tokens: Token[]): ModuleSyntax {
  // The semicolon keeps the statements on either side apart.
  const blank = (span: Span) =>
    replace(span, `;${source.slice(span.start + 1, span.end).replace(/./g, " ")}`);
  const clauses: Clause[] = [];
  const edits: Edit[] = [];
  const starts = new Set<number>();
  for (const [i, token] of tokens.entries()) {
    const clause = clauseAt(tokens, i);
    if (!clause) continue;
    edits.push(blank(clause));
    starts.add(token.start);
    if (!clause.typeOnly) clauses.push(clause);
  }

  for (const { start, end, modifiers, tokens: own } of split(tokens, 0)) {
    if (starts.has(start)) continue;
    const head = own.slice(0, 3).map((token) => token.text).join(" ");
    if (/^import \S+ =$/.test(head)) edits.push(replace(own[0], "const "));
    if (modifiers[0] !== "export") continue;
    if (modifiers[1] !== "default") {
      edits.push(blank({ start, end: start + "export".length }));
      continue;
    }
    const keywords = { start, end: source.indexOf("default", start) + "default".length };
    const [, name] =
      /^(?:function|class|interface) (?:\* )?(?!extends |implements )([^\s(<{*]+)/.exec(head) ?? [];
    if (name) {
      edits.push(blank(keywords));
      clauses.push({ ...keywords, exports: true, typeOnly: false, names: [[name, "default"]] });
    } else {
      edits.push(replace(keywords, `;${HOOK}.exported.default =`), { at: end, text: ";" });
    }
  }
  return { edits, clauses };
}

/** `tokens` are those of a function declaration in JavaScript, whose body is the call. */
export function declarations(tokens: Token[]): Declarations {
  const body = tokens.slice(tokens.findIndex((token) => token.text === "{") + 1, -1);
  const statements = split(body, 1);
  const edits = hooks(body);
  const names: string[] = [];
  const indexes = new Map(body.map((token, i) => [token, i]));
  const isKept = new Set<Token>();
  let prologue = "";

  for (const statement of statements) {
    const { start, end, tokens: [first, second, third] } = statement;
    if (!second) continue;
    if (first.text === "class") {
      names.push(second.text);
      edits.push({ at: start, text: `;${second.text} = ` }, { at: end, text: ";" });
    } else if (first.text === "function") {
      // Without a name of its own, so that it too sees a later definition. The wrapper keeps it hoisted.
      const name = second.text === "*" ? third : second;
      const define = `${HOOK}_${names.push(name.text)}`;
      prologue += `${define}();`;
      edits.push({ at: start, text: `;function ${define}() {${name.text} = ` }, replace(name, ""));
      edits.push({ at: end, text: "}" });
    } else if (
      /^(const|let|var)$/.test(first.text) && (WORD.test(second.text) || /^[[{]/.test(second.text))
    ) {
      isKept.add(first);
      edits.push(replace(first, ";("));
      for (const [target, next] of declarators(statement)) {
        if (!WORD.test(target.text)) patternNames(body, indexes.get(target)!, names);
        else names.push(target.text);
        if (next?.text !== "=" && WORD.test(target.text) && first.text === "let") {
          edits.push({ at: target.end, text: " = void 0" });
        }
      }
      edits.push({ at: end, text: ");" });
    }
  }

  // Only V8 knows whether a `var` in brackets belongs to the call or to a function in it, so each is tried.
  for (const [i, token] of body.entries()) {
    const name = token.text === "var" && !isKept.has(token) && !isProperty(body, i) && body[i + 1]?.text;
    if (name && WORD.test(name)) prologue += `${HOOK}.vars.set("${name}", () => ${name});`;
  }
  if (prologue) edits.unshift({ at: bodyStart(statements), text: `;${prologue}` });
  return { edits, names };
}

/** The first two tokens of each of a declaration's parts. */
function declarators({ tokens }: Statement): [Token, Token | undefined][] {
  return tokens.flatMap((token, i) => i === 1 || tokens[i - 1]?.text === "," ? [[token, tokens[i + 1]]] : []);
}

/** Adds the variables of the destructuring pattern that opens at a token. */
function patternNames(tokens: Token[], at: number, names: string[]): void {
  /** The depth of the default value or the computed key that is being passed over. */
  let skipping = Infinity;
  const open = [tokens[at].text];
  for (let i = at + 1; tokens[i].depth > tokens[at].depth; i++) {
    const { text, depth } = tokens[i];
    if (depth < skipping || (depth === skipping && text === ",")) skipping = Infinity;
    if (skipping !== Infinity) continue;
    open.length = depth - tokens[at].depth;
    const isKey = open.at(-1) === "{" && /^[{,]$/.test(tokens[i - 1].text);
    if (text === "=") skipping = depth;
    else if (text === "[" && isKey) {
      do i++; while (tokens[i].depth > depth);
    } else if (text === "[" || text === "{") open.push(text);
    else if (WORD.test(text) && tokens[i + 1].text !== ":") names.push(text);
  }
}

/** Sends `import()`, `import.meta` and what is awaited through the hook. */
function hooks(tokens: Token[]): Edit[] {
  const edits: Edit[] = [];
  let siblings: number[] | undefined;
  for (const [i, token] of tokens.entries()) {
    const next = tokens[i + 1]?.text ?? "";
    if ((token.text !== "import" && token.text !== "await") || isProperty(tokens, i)) continue;
    if (token.text === "import") {
      const isMethod = next === "(" && startsMethod(tokens, i, siblings ??= nextSiblings(tokens));
      if (next === "." || (next === "(" && !isMethod)) edits.push({ at: token.start, text: `${HOOK}.` });
    } else if (tokens[i - 1]?.text !== "for" && (WORD.test(next) ? !UNGATED.has(next) : /^[([]/.test(next))) {
      siblings ??= nextSiblings(tokens);
      if (startsMethod(tokens, i, siblings)) continue;
      const end = operandEnd(tokens, next === "new" ? i + 2 : i + 1, siblings);
      edits.push({ at: token.end, text: ` ${HOOK}.gate(` }, { at: end, text: ")" });
    }
  }
  return edits;
}

/** For each token, the index of the next one in the same brackets. An opening bracket's is its closing one. */
function nextSiblings(tokens: Token[]): number[] {
  const siblings: number[] = [];
  const latest: number[] = [];
  for (const [i, { depth }] of tokens.entries()) {
    if (latest[depth] !== undefined) siblings[latest[depth]] = i;
    latest.length = depth;
    latest[depth] = i;
  }
  return siblings;
}

function startsMethod(tokens: Token[], at: number, siblings: number[]): boolean {
  const after = tokens[at + 1].text === "(" ? tokens[siblings[at + 1] + 1] : undefined;
  return after?.text === "{" && !after.startsLine;
}

/** Where a chain of properties, calls and tagged templates ends. */
function operandEnd(tokens: Token[], at: number, siblings: number[]): number {
  for (let next = siblings[at]; next !== undefined; at = next, next = siblings[at]) {
    const { text } = tokens[next];
    const isOptional = text === "?" && tokens[next + 1].text === "." && !/^\d/.test(tokens[next + 2].text);
    if (!isOptional && tokens[at].text !== "." && !/^[.()[\]`}]/.test(text)) break;
  }
  return tokens[at].end;
}
