// Write code, run it, and see all that came of it.

/** @import { Result, Status } from "./api.js" */
import { request } from "./api.js";
import { badge, block, empty, field, fill, h, heading, marked, options, part, stack } from "./dom.js";
import { editor } from "./editor.js";
import { LANGUAGES } from "./examples.js";
import { duration, outcomeBadge, pretty, size } from "./format.js";
import { policyPicker, task } from "./task.js";

/** @param {Result} run */
function describe(run) {
  const hasResult = (run.result ?? null) !== null;
  /** @type {(title: string, text?: string | false) => HTMLElement | false} */
  const text = (title, text) => Boolean(text) && part(title, block(String(text)));
  const denials = (run.denials ?? []).map(({ kind, target, hint }) =>
    h(
      "div",
      "notice warn stack tight",
      h("p", {}, badge("warn", kind), " ", h("code", {}, target)),
      h("p", "prose", ...marked(hint)),
    )
  );
  const figures = (run.images ?? []).map(({ mime_type, data }, at) =>
    h("img", { class: "figure", alt: `Figure ${at + 1}`, src: `data:${mime_type};base64,${data}` })
  );
  const body = [
    run.notice && h("p", "notice info", run.notice),
    run.error && part("Error", h("div", "notice bad", h("pre", {}, run.error))),
    denials.length > 0 && part("Denials", ...denials),
    figures.length > 0 && part("Figures", ...figures),
    text("Result", hasResult && (typeof run.result === "string" && run.result || pretty(run.result))),
    text("Logs", run.logs?.join("\n")),
    text("Standard output", run.stdout),
    text("Standard error", run.stderr),
    text("Files written", run.files?.join("\n")),
    text("Packages installed", run.installed?.join(", ")),
  ].filter(Boolean);
  const usage = [duration(run.duration_ms), run.peak_memory_bytes > 0 && size(run.peak_memory_bytes)];
  return {
    aside: [usage.filter(Boolean).join(" · "), outcomeBadge(run.outcome)],
    body: body.length ? body : [empty("The code printed and returned nothing.")],
  };
}

/** @param {Status} status */
export function playground(status) {
  const language = h("select", {}, ...options(Object.keys(LANGUAGES)));
  const example = h("select");
  const { policy, summary } = policyPicker(status);
  const code = editor("editor-keys");
  const params = h("input", { class: "code", placeholder: "{}", spellcheck: "false" });
  const paramsField = field("Parameters, as JSON", params);

  /** What was typed under each example, so that looking at another loses nothing. */
  const drafts = new Map();
  let shown = "";

  function load() {
    drafts.set(shown, { code: code.code(), params: params.value });
    shown = `${language.value}/${example.value}`;
    const chosen = LANGUAGES[language.value];
    const draft = drafts.get(shown) ?? chosen.examples[example.value];
    code.load(draft.code, chosen);
    [params.value, paramsField.hidden] = [draft.params ?? "", !chosen.tool.startsWith("run_")];
  }

  function offerExamples() {
    fill(example, ...options(Object.keys(LANGUAGES[language.value].examples)));
    load();
  }

  language.addEventListener("change", offerExamples);
  example.addEventListener("change", load);
  offerExamples();

  /** @param {AbortSignal} signal */
  async function perform(signal) {
    const { tool, call } = LANGUAGES[language.value];
    // The daemon parses them, so that large numbers keep every digit.
    const body = { ...call(code.code()), params: paramsField.hidden ? null : params.value, policy: policy.value };
    return describe(await request(`api/v1/tools/${tool}`, { body, signal }));
  }

  const pickers = h("div", "pickers", field("Language", language), field("Example", example), field("Policy", policy));
  const hint = h("span", { class: "muted", id: "editor-keys" }, "Ctrl+Enter runs. Esc, then Tab, leaves the editor.");
  return stack(
    heading("Playground", "Run code as an agent would, with the same tools and policies."),
    task({ title: "Program", verb: "Run", fields: [pickers, summary, code.element, paramsField], hint, perform }),
  );
}
