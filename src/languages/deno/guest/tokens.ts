// Splits JavaScript or TypeScript into tokens in one pass, without a parser.

/** Offsets into the source. */
export interface Span {
  start: number;
  end: number;
}

export interface Token extends Span {
  text: string;
  /** The number of brackets around it; a bracket is outside itself. */
  depth: number;
  startsLine: boolean;
  /** Whether an expression can end here, so that a `/` divides and a new line may end the statement. */
  endsValue: boolean;
}

const GAP = /(?:\s+|\/\/.*|\/\*[^]*?(?:\*\/|$))*/y;
const TOKEN =
  /[\w$#\\\u0080-\uffff]+|"[^"\\\n]*(?:\\[^][^"\\\n]*)*"|'[^'\\\n]*(?:\\[^][^'\\\n]*)*'|=>|\+\+|--|[^"']/y;
const REGEX = /\/(?:[^/\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+\/\w*/y;
/** From a backtick, or the brace that closes a substitution, to the next substitution or backtick. */
const TEMPLATE = /[`}][^`\\$]*(?:(?:\\[^]|\$(?!\{))[^`\\$]*)*(?:`|\$\{)/y;
export const WORD = /^[\w$#\\\u0080-\uffff]/;

export const words = (list: string) => new Set(list.split(" "));
const PREFIX = words(
  "await case default delete do else export extends in instanceof new of return throw typeof yield",
);
const HAS_HEADER = words("if for while with");

/** Whether a `(` after `tokens` belongs to an `if` or a loop, and not to a call such as `Symbol.for()`. */
function opensHeader(tokens: Token[]): boolean {
  const [before, last] = [tokens.at(-2)?.text, tokens.at(-1)?.text ?? ""];
  return last === "await" ? before === "for" : HAS_HEADER.has(last) && before !== ".";
}

/** Whether a word follows a dot, and not the three of a spread. */
export function isProperty(tokens: Token[], at: number): boolean {
  return tokens[at - 1]?.text === "." && tokens[at - 2]?.text !== ".";
}

/** Gives no tokens if a quote or a bracket is left open. */
export function tokenize(source: string, typescript: boolean): Token[] {
  const tokens: Token[] = [];
  const open: ("bracket" | "header" | "template")[] = [];
  let previous: Token | undefined;
  let at = 0;
  const take = (pattern: RegExp) => {
    pattern.lastIndex = at;
    return pattern.test(source) ? source.slice(at, at = pattern.lastIndex) : undefined;
  };

  for (let gap = take(GAP)!; at < source.length; gap = take(GAP)!) {
    const start = at;
    const char = source[at];
    const closed = char === ")" || char === "]" || char === "}" ? open.pop() ?? "nothing" : undefined;
    const inTemplate = char === "`" || closed === "template";
    const isRegex = char === "/" && !previous?.endsValue;
    const text = take(inTemplate ? TEMPLATE : isRegex ? REGEX : TOKEN);
    if (text === undefined || closed === "nothing") return [];

    const depth = open.length;
    if (inTemplate && text.endsWith("{")) open.push("template");
    else if (char === "(") open.push(opensHeader(tokens) ? "header" : "bracket");
    else if (char === "[" || char === "{") open.push("bracket");

    let endsValue: boolean;
    if (open.length > depth) endsValue = false;
    else if (closed) endsValue = closed !== "header";
    else if (WORD.test(char)) endsValue = !PREFIX.has(text) || previous?.text === ".";
    // With no space in front, these end `List<T>` and `value!`; with one, they are operators.
    else if (char === ">" || char === "!") endsValue = typescript && gap === "" && !!previous?.endsValue;
    else endsValue = text.length > 1 && text !== "=>";

    previous = { text, start, end: at, depth, startsLine: gap.includes("\n"), endsValue };
    tokens.push(previous);
  }
  return open.length === 0 ? tokens : [];
}
