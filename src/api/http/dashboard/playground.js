// Write code, run it, and see all that came of it.

/** @import { Program } from "./examples.js" */
/** @import { Language } from "./languages.js" */
import { callLive } from "./api.js";
import { button, empty, field, fill, h, heading, notice, options, stack, whenChanged } from "./dom.js";
import { keepTyped, loadDraft, saveDraft, UNSAVED } from "./drafts.js";
import { EXAMPLES } from "./examples.js";
import { duration, outcomeBadge, size } from "./format.js";
import { argumentsFor, offeredLanguages, takesParams } from "./languages.js";
import { policyPicker, workspacePicker } from "./pickers.js";
import { rememberFailure } from "./record.js";
import { parseResult, resultView } from "./result.js";
import { watchStatus } from "./status.js";
import { task } from "./task.js";

const KEYS = "Ctrl+Enter runs. Esc, then Tab, leaves the editor.";
const BLANK = "Blank";

/**
 * What another page asks the playground to show.
 * @typedef {object} Opening
 * @property {{ language: string, title: string, code: string }} [program]
 * @property {string} [policy]
 * @property {string} [workspace]
 * @property {string} [session]
 */

/** @type {Opening | undefined} */
let opening;

/**
 * Not by the URL, so that a link from elsewhere cannot put code in front of the Run button.
 * @param {Opening} wanted
 */
export function openInPlayground(wanted) {
  opening = wanted;
  location.hash = "#playground";
}

/**
 * Programs that other pages have opened, by language and title.
 * @returns {typeof EXAMPLES}
 */
const opened = () => loadDraft("opened") ?? {};

/** @type {(language: string) => Record<string, Program>} */
const programsIn = (language) => ({ ...EXAMPLES[language], ...opened()[language], [BLANK]: { code: "" } });

/** @param {import("./main.js").Visit} visit */
export async function playground({ signal }) {
  const [{ editor }, first] = await Promise.all([import("./editor.js"), offeredLanguages()]);
  const title = heading("Playground", "Run code as an agent would, with the same tools and policies.");
  if (!first.length) return stack(title, h("div", "card", empty("This token has no tool that runs code.")));

  const language = h("select");
  const example = h("select");
  const { policy, summary, choose: choosePolicy } = policyPicker("playground", signal);
  const workspace = workspacePicker("playground");
  const session = h("input", { placeholder: "none", spellcheck: "false", autocapitalize: "off" });
  const params = h("input", { class: "code", placeholder: "{}", spellcheck: "false" });
  const paramsField = field("Parameters, as JSON", params);
  const code = editor(KEYS, save);
  const unsaved = notice("warn", "The browser has no room to keep this draft, so a reload would lose it.");
  let languages = first;

  const chosen = () => languages[language.selectedIndex];
  const draftKey = () => `code/${language.value}/${example.value}`;
  const original = () => programsIn(language.value)[example.value];

  function save() {
    const text = code.text();
    const { value } = params;
    unsaved.hidden = true;
    saveDraft(draftKey(), () => ({ code: String(text), params: value }));
  }

  function showProgram() {
    const title = example.value;
    saveDraft(`example/${language.value}`, () => title);
    /** @type {Program} */
    const draft = loadDraft(draftKey()) ?? original();
    code.open(draftKey(), language.value, draft.code);
    params.value = draft.params ?? "";
    paramsField.hidden = !takesParams(chosen());
  }

  /** @param {string | null} [wanted] By default, the one last shown in this language. */
  function showLanguage(wanted = loadDraft(`example/${language.value}`)) {
    const titles = Object.keys(programsIn(language.value));
    fill(example, ...options(titles)).selectedIndex = Math.max(0, titles.indexOf(wanted ?? ""));
    showProgram();
  }

  const offer = whenChanged((/** @type {Language[]} */ offered) => {
    if (!offered.length) return;
    languages = offered;
    fill(language, ...offered.map(({ name, title }) => h("option", { value: name }, title)));
    language.selectedIndex = Math.max(0, offered.findIndex(({ name }) => name === loadDraft("language")));
    showLanguage();
  });

  /** @param {string} name */
  function chooseLanguage(name) {
    saveDraft("language", () => name);
    language.value = name;
  }

  function reset() {
    params.value = original().params ?? "";
    code.replace(original().code);
  }

  function takeOpening() {
    if (!opening) return;
    const { program, ...terms } = opening;
    opening = undefined;
    if (terms.policy) choosePolicy(terms.policy);
    const staysInWorkspace = terms.workspace === workspace.input.value;
    workspace.input.value = terms.workspace ?? workspace.input.value;
    session.value = terms.session ?? (staysInWorkspace ? session.value : "");
    for (const input of [workspace.input, session]) input.dispatchEvent(new Event("input"));
    if (!program || !languages.some(({ name }) => name === program.language)) return;
    const all = opened();
    all[program.language] = { ...all[program.language], [program.title]: { code: program.code } };
    saveDraft("opened", () => all);
    chooseLanguage(program.language);
    showLanguage(program.title);
  }

  /** @param {import("./task.js").Call} call */
  async function perform({ signal, report }) {
    const place = { workspace: workspace.name(), policy: policy.value };
    const body = {
      ...argumentsFor(chosen(), String(code.text()), params.value),
      ...place,
      session: session.value.trim(),
    };
    const run = parseResult(await callLive(chosen().tool, body, signal, report));
    if (run.outcome !== "ok") rememberFailure(run);
    const usage = [duration(run.duration_ms), run.peak_memory_bytes > 0 && size(run.peak_memory_bytes)];
    return { aside: [usage.filter(Boolean).join(" · "), outcomeBadge(run.outcome)], body: resultView(run, place) };
  }

  unsaved.hidden = true;
  keepTyped("workspace", workspace.input);
  keepTyped("session", session);
  offer(first);
  takeOpening();
  language.addEventListener("change", () => {
    chooseLanguage(language.value);
    showLanguage();
  });
  example.addEventListener("change", showProgram);
  params.addEventListener("input", save);
  addEventListener(UNSAVED, () => unsaved.hidden = false, { signal });
  addEventListener("hashchange", takeOpening, { signal });

  // A compiler can be installed, or a language defined, at any time.
  const updateLanguages = () => offeredLanguages().then(offer, () => {});
  const onNewSettings = whenChanged(updateLanguages);
  watchStatus(({ runtimes, policy_details }) => onNewSettings([runtimes, policy_details]), signal);
  addEventListener("focus", updateLanguages, { signal });

  const fields = [
    h("div", "pickers", field("Language", language), field("Example", example), field("Policy", policy)),
    summary,
    code.element,
    unsaved,
    h("div", "pickers", paramsField, workspace.element, field("Session", session)),
  ];
  const extras = [h("span", "muted keys", KEYS), button("Reset", reset)];
  return stack(title, task({ title: "Program", verb: "Run", fields, extras, perform }));
}
