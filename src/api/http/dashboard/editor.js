// A text area with line numbers, colours and indentation.

import { h } from "./dom.js";

const KEYWORDS = "as async await break case class const continue def defer do done elif else except export false " +
  "False fi finally for from func function if import in interface let new None not null package raise range return " +
  "then throw true True try type var while with";

/** Longer code is left plain, since each key would colour all of it again. */
const LONGEST_COLOURED = 20_000;

/**
 * @param {string} code
 * @param {string} comment What starts one.
 */
function colour(code, comment) {
  const tokens = new RegExp(
    [
      `(?<comment>(?<!\\S)${comment}.*)`,
      /(?<string>"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|`[^`]*`?)/.source,
      `(?<keyword>(?<![.\\w])(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`,
      /(?<numeral>\b\d[\d_.]*)/.source,
    ].join("|"),
    "g",
  );
  const coloured = document.createDocumentFragment();
  let done = 0;
  for (const { 0: text, index, groups = {} } of code.length > LONGEST_COLOURED ? [] : code.matchAll(tokens)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    coloured.append(code.slice(done, index), h("span", { class: kind }, text));
    done = index + text.length;
  }
  coloured.append(code.slice(done), "\n");
  return coloured;
}

/** @param {string} hint The id of the text that tells how to leave it. */
export function editor(hint) {
  const area = h("textarea", {
    "aria-label": "Code",
    "aria-describedby": hint,
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
  });
  const [numbers, copy] = ["numbers", "copy"].map((kind) => h("pre", { class: kind, "aria-hidden": "true" }));
  let syntax = { comment: "#", indent: "    " };
  let isLeaving = false;

  function paint() {
    numbers.textContent = area.value.split("\n").map((_, line) => line + 1).join("\n");
    copy.replaceChildren(colour(area.value, syntax.comment));
  }

  area.addEventListener("input", paint);
  area.addEventListener("keydown", (event) => {
    const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
    const before = area.value.slice(0, area.selectionStart);
    const indentation = before.slice(before.lastIndexOf("\n") + 1).match(/^[ \t]*/)?.[0];
    const hasSelection = area.selectionStart !== area.selectionEnd;
    const typed = { Tab: !isLeaving && !hasSelection && syntax.indent, Enter: `\n${indentation}` }[event.key];
    isLeaving = event.key === "Escape";
    // The one way to insert text that undo knows of.
    if (isPlain && typed && document.execCommand("insertText", false, typed)) event.preventDefault();
  });

  return {
    element: h("div", "editor", h("div", {}, numbers, copy, area)),
    code: () => area.value,
    /** @type {(code: string, as: typeof syntax) => void} */
    load(code, as) {
      [area.value, syntax] = [code, as];
      paint();
    },
  };
}
