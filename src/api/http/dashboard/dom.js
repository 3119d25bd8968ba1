// Builds the page from nodes. A string only ever becomes a text node, so nothing here parses HTML.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return element;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes | string} attributes Or only its class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  return fill(set(document.createElement(tag), all), ...children);
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);

/** @type {(...children: Child[]) => HTMLElement} */
export const stack = (...children) => h("div", "stack", ...children);

/** @type {(title: string, lead: string, ...actions: Child[]) => HTMLElement} */
export const heading = (title, lead, ...actions) =>
  h("div", "row apart", h("div", {}, h("h1", {}, title), h("p", "muted", lead)), h("div", "row actions", ...actions));

/** @type {(title: string, aside: Child, ...children: Child[]) => HTMLElement} */
export const card = (title, aside, ...children) =>
  h(
    "section",
    { class: "card", "aria-label": title },
    h("header", "row apart", h("h2", {}, title), aside),
    ...children,
  );

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const part = (title, ...children) =>
  h("div", { class: "stack tight", role: "group", "aria-label": title }, h("h3", {}, title), ...children);

/** Takes the focus, so that a keyboard can scroll it. @param {string} text */
export const block = (text) => h("pre", { class: "block", tabindex: 0 }, text);

/**
 * A message, with what it has in backticks set as code.
 * @param {unknown} text
 */
export const marked = (text) =>
  typeof text === "string" ? text.split(/`([^`\n]+)`/).map((piece, at) => at % 2 ? h("code", {}, piece) : piece) : [];

/** @param {string} text */
export const empty = (text) => h("p", "empty", text);

/** @type {(tone: Tone, text: string) => HTMLElement} */
export const badge = (tone, text) => h("span", `badge ${tone}`, text);

/** @type {(tone: Tone, text: string) => HTMLElement} */
export const notice = (tone, text) => h("p", `notice ${tone} prose`, ...marked(text));

/** @param {unknown} error */
export const failure = (error) =>
  h("p", { class: "notice bad prose", role: "alert" }, ...marked(error instanceof Error ? error.message : error));

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => h("label", {}, h("span", {}, label), set(control, { "aria-label": label }));

/** @param {string[]} names */
export const options = (names) => names.map((name) => h("option", { value: name }, name));

/** @type {(label: string, action: () => unknown, kind?: string) => HTMLButtonElement} */
export function button(label, action, kind) {
  const element = h("button", { type: "button", class: kind }, label);
  element.addEventListener("click", action);
  return element;
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export const facts = (pairs) =>
  h("dl", "facts", ...pairs.flatMap(([name, value]) => value ? [h("dt", {}, name), h("dd", {}, value)] : []));

/** @param {[string, string | number][]} pairs */
export const tiles = (pairs) =>
  h("dl", "tiles", ...pairs.map(([name, value]) => h("div", "card", h("dt", {}, name), h("dd", {}, String(value)))));

/**
 * @param {string[]} columns
 * @param {Child[][]} rows
 * @param {string[]} numeric The columns to align to the right. A table with none folds on a narrow screen.
 */
export function table(columns, rows, numeric = []) {
  const kinds = columns.map((name) => ({ class: numeric.includes(name) && "number" }));
  const head = h("tr", {}, ...columns.map((name, at) => h("th", { scope: "col", ...kinds[at] }, name)));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell, at) => h("td", kinds[at], cell))));
  return h(
    "div",
    "scroll",
    h("table", { class: !numeric.length && "folding" }, h("thead", {}, head), h("tbody", {}, ...body)),
  );
}

/**
 * Its content is made when it is first opened.
 * @type {(summary: Child[], content: () => Child[]) => HTMLElement}
 */
export function folded(summary, content) {
  const details = h("details", {}, h("summary", {}, ...summary));
  details.addEventListener("toggle", () => details.append(stack(...content())), { once: true });
  return details;
}

/**
 * Shows a dialog until it is closed.
 * @type {(title: string, ...children: Child[]) => HTMLDialogElement}
 */
export function dialog(title, ...children) {
  const element = h("dialog", { class: "card", "aria-label": title });
  fill(
    element,
    h("header", "row apart", h("h2", {}, title), button("Dismiss", () => element.close())),
    stack(...children),
  );
  element.addEventListener("close", () => element.remove());
  document.querySelector("main")?.append(element);
  element.showModal();
  return element;
}

/**
 * Asks before something that cannot be undone.
 * @type {(title: string, text: string, verb: string) => Promise<boolean>}
 */
export const confirmed = (title, text, verb) =>
  new Promise((resolve) => {
    const yes = button(verb, () => asking.close("yes"), "danger");
    const asking = dialog(title, h("p", {}, text), h("div", {}, yes));
    asking.addEventListener("close", () => resolve(asking.returnValue === "yes"));
  });

/**
 * Makes a function that calls `draw` only with data that differs from the last, which keeps the focus and a selection.
 * @template T
 * @param {(data: T) => unknown} draw
 */
export function whenChanged(draw) {
  let last = "";
  return (/** @type {T} */ data) => {
    const text = JSON.stringify(data);
    if (text !== last) draw(data);
    last = text;
  };
}

/**
 * A page that can be made anew in place.
 * @param {(refresh: HTMLElement) => Promise<Child[]>} make Is given the button that does so.
 */
export async function refreshable(make) {
  const page = stack();
  const refresh = button("Refresh", async () => {
    fill(page, ...await make(refresh).catch((error) => [failure(error), h("div", {}, refresh)]));
    refresh.focus();
  });
  return fill(page, ...await make(refresh));
}
