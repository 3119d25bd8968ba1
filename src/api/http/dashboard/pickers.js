// The fields that choose a policy and a workspace.

/** @import { Status } from "./api.js" */
import { field, fill, h, marked, options, whenChanged } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { watchStatus } from "./status.js";
import { workspaceNames } from "./workspace.js";

/**
 * A choice among the caller's policies, and the words for the chosen one. It follows the daemon's list.
 * @param {string} page Each keeps its own choice.
 * @param {AbortSignal} signal
 */
export function policyPicker(page, signal) {
  const key = `${page}-policy`;
  const policy = h("select");
  const summary = h("p", "muted");
  /** @type {Status["policy_details"]} */
  let offered = [];

  function draw() {
    const names = offered.map(({ name }) => name);
    const chosen = loadDraft(key) ?? names[0];
    // Falling back to the default could give a run more rights than were chosen for it.
    const gone = chosen && !names.includes(chosen) && h("option", { value: chosen }, `${chosen} (no longer offered)`);
    fill(policy, ...options(names), gone).value = chosen;
    fill(summary, ...marked(offered[policy.selectedIndex]?.summary ?? "Choose another policy."));
  }

  /** @param {string} name */
  function choose(name) {
    saveDraft(key, () => name);
    draw();
  }

  const update = whenChanged((/** @type {typeof offered} */ policies) => {
    offered = policies;
    draw();
  });
  policy.addEventListener("change", () => choose(policy.value));
  watchStatus((status) => update(status.policy_details), signal);
  return { policy, summary, choose };
}

/**
 * Suggests the caller's workspaces, and takes the name of a new one too.
 * @param {string} page
 */
export function workspacePicker(page) {
  const names = h("datalist", { id: `${page}-workspaces` });
  const input = h("input", { list: names.id, placeholder: "default", spellcheck: "false", autocapitalize: "off" });
  input.addEventListener("focus", async () => fill(names, ...options(await workspaceNames().catch(() => []))));
  const element = field("Workspace", input);
  element.append(names);
  return { element, input, name: () => input.value.trim() || "default" };
}
