// All that came of a run, with what explains a failure first.

/** @import { Denial, Result } from "./api.js" */
/** @import { Place } from "./workspace.js" */
import { badge, block, button, dialog, empty, failure, h, marked, notice, part } from "./dom.js";
import { parseExactly } from "./json.js";
import { hasNull, valueView } from "./value.js";
import { download, filesPage } from "./workspace.js";

const NULL_NOTE = "JSON has no NaN or infinity, so null also stands for those.";

/**
 * @param {string} text
 * @returns {Result}
 */
export function parseResult(text) {
  const exact = parseExactly(text);
  return { ...JSON.parse(text), result: exact instanceof Map ? exact.get("result") : undefined };
}

/** @type {(label: string, place: Place, path: string) => HTMLElement} */
export const downloader = (label, place, path) =>
  button(label, () => download(place, path).catch((error) => dialog("Not downloaded", failure(error))), "link");

/** @type {(run: Pick<Result, "files" | "files_omitted">, place?: Place) => HTMLElement | false} */
export function fileList({ files = [], files_omitted: omitted = 0 }, place) {
  if (!files.length && !omitted) return false;
  const items = files.map((path) => h("li", {}, place ? downloader(path, place, path) : path));
  const more = omitted > 0 && `and ${omitted.toLocaleString("en")} more`;
  const all = place && h("a", { href: filesPage(place) }, "Browse the workspace");
  return part("Files written", h("ul", "written", ...items), h("p", "row", more, all));
}

/** @param {Denial} denial */
const denialView = ({ kind, target, hint }) =>
  h(
    "div",
    "notice warn stack tight",
    h("p", {}, badge("warn", kind), " ", h("code", {}, target)),
    hint && h("p", "prose", ...marked(hint)),
  );

/**
 * @param {Partial<Result>} run
 * @param {Place} [place] Where its files are, if that is known.
 */
export function resultParts(run, place) {
  const { denials = [], images = [], result = null } = run;
  /** @type {(title: string, text?: string) => HTMLElement | false} */
  const text = (title, text) => Boolean(text) && part(title, block(String(text)));
  const figures = images.map(({ mime_type, data }, at) =>
    h("img", { class: "figure", alt: `Figure ${at + 1}`, src: `data:${mime_type};base64,${data}` })
  );
  return [
    denials.length > 0 && part("Denials", ...denials.map(denialView)),
    run.notice && notice("info", run.notice),
    run.error && part("Error", h("div", { class: "notice bad traceback", tabindex: 0 }, h("pre", {}, run.error))),
    figures.length > 0 && part("Figures", ...figures),
    result !== null && valueView("Result", result),
    result !== null && hasNull(result) && h("p", "muted", NULL_NOTE),
    text("Logs", run.logs?.join("\n")),
    text("Standard output", run.stdout),
    text("Standard error", run.stderr),
    fileList(run, place),
    text("Packages installed", run.installed?.join(", ")),
  ].filter(Boolean);
}

/** @type {(run: Result, place: Place) => import("./dom.js").Child[]} */
export function resultView(run, place) {
  const parts = resultParts(run, place);
  if (parts.length) return parts;
  const orNull = `The code printed nothing, and returned nothing or null. ${NULL_NOTE}`;
  return [empty(run.result === null ? orNull : "The code printed and returned nothing.")];
}
