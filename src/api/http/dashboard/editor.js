// The code editor, which is CodeMirror. Only the playground loads this file.

import * as cm from "./codemirror/bundle.js";
import { h } from "./dom.js";

/** @param {object} mode */
const stream = (mode) => () => cm.StreamLanguage.define(mode);

/**
 * Any other language is plain text.
 * @type {Record<string, () => unknown>}
 */
const SYNTAXES = {
  python: cm.python,
  javascript: cm.javascript,
  typescript: () => cm.javascript({ typescript: true }),
  bash: stream(cm.shell),
  c: stream(cm.c),
  cpp: stream(cm.cpp),
  go: stream(cm.go),
  java: stream(cm.java),
  lua: stream(cm.lua),
  perl: stream(cm.perl),
  r: stream(cm.r),
  ruby: stream(cm.ruby),
  rust: stream(cm.rust),
  sql: stream(cm.sqlite),
};

/** @type {Record<string, string>} */
const INDENTS = { go: "\t", javascript: "  ", typescript: "  ", bash: "  ", ruby: "  ", r: "  ", lua: "  " };

const tint = (/** @type {number} */ share) => `color-mix(in srgb, var(--accent) ${share}%, transparent)`;

const THEME = cm.EditorView.theme({
  "&": { height: "100%", fontSize: "0.8125rem" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", fontVariantLigatures: "none", lineHeight: "1.25rem" },
  ".cm-content": { padding: "0.5rem 0" },
  ".cm-gutters": { border: "none", background: "var(--sunken)", color: "var(--muted)", paddingLeft: "0.25rem" },
  ".cm-cursor": { borderLeftColor: "var(--text)" },
  ".cm-selectionBackground, &.cm-focused > .cm-scroller > .cm-selectionLayer .cm-selectionBackground": {
    background: tint(28),
  },
  "&.cm-focused .cm-matchingBracket, .cm-searchMatch": { background: tint(20) },
  ".cm-panels": { borderColor: "var(--line)", background: "var(--surface)", color: "inherit" },
  ".cm-button, .cm-textfield": { border: "1px solid var(--edge)", background: "var(--surface)", fontSize: "inherit" },
});

const COLOURS = cm.HighlightStyle.define([
  { tag: cm.tags.comment, color: "var(--muted)" },
  { tag: [cm.tags.string, cm.tags.regexp], color: "var(--good)" },
  { tag: [cm.tags.keyword, cm.tags.meta], color: "var(--violet)" },
  { tag: [cm.tags.number, cm.tags.bool, cm.tags.null, cm.tags.atom], color: "var(--warn)" },
  { tag: [cm.tags.function(cm.tags.definition(cm.tags.variableName)), cm.tags.typeName], color: "var(--accent)" },
]);

/** @typedef {InstanceType<typeof cm.EditorView>} View */

/**
 * Tab indents the selected lines, and otherwise types one level at the caret.
 * @param {View} view
 */
function indent(view) {
  const { state } = view;
  if (!state.selection.main.empty) return cm.indentMore(view);
  view.dispatch(state.replaceSelection(state.facet(cm.indentUnit)), { scrollIntoView: true, userEvent: "input" });
  return true;
}

const KEYS = cm.keymap.of([
  // The form runs the code.
  { key: "Mod-Enter", run: () => true },
  { key: "Tab", run: indent, shift: cm.indentLess },
  ...cm.defaultKeymap,
  ...cm.historyKeymap,
  ...cm.searchKeymap,
]);

/**
 * An editor of several documents. Each has its own undo history and selection.
 * @param {string} hint How to leave it by keyboard.
 * @param {() => void} onChange
 */
export function editor(hint, onChange) {
  const element = h("div", "editor");
  // There, CodeMirror's styles are adopted sheets, which the content security policy allows. Elsewhere they are inline.
  const root = element.attachShadow({ mode: "open" });
  const view = new cm.EditorView({ root, parent: root });
  const states = new Map();
  let shown = "";

  /** @type {(language: string, code: string) => unknown} */
  const newState = (language, code) =>
    cm.EditorState.create({
      doc: code,
      extensions: [
        SYNTAXES[language]?.() ?? [],
        cm.indentUnit.of(INDENTS[language] ?? "    "),
        cm.lineNumbers(),
        cm.history(),
        cm.drawSelection(),
        cm.highlightSpecialChars(),
        cm.indentOnInput(),
        cm.bracketMatching(),
        cm.syntaxHighlighting(COLOURS),
        cm.EditorView.contentAttributes.of({ "aria-label": "Code", "aria-description": hint }),
        cm.EditorView.updateListener.of((/** @type {{ docChanged: boolean }} */ update) => {
          if (update.docChanged) onChange();
        }),
        THEME,
        KEYS,
      ],
    });

  return {
    element,
    /** The text as it is now. It is joined only when it is made a string. @returns {{ toString(): string }} */
    text: () => view.state.doc,
    /** `code` is for a document that has not been open. @type {(key: string, language: string, code: string) => void} */
    open(key, language, code) {
      states.set(shown, view.state);
      shown = key;
      view.setState(states.get(key) ?? newState(language, code));
    },
    /** As one step that can be undone. @param {string} code */
    replace: (code) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: code } }),
  };
}
