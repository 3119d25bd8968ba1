// A form whose submission is one call to the daemon, beside the card that shows the reply.

/** @import { Status } from "./api.js" */
/** @import { Child } from "./dom.js" */
import { button, card, empty, failure, fill, h, options, stack } from "./dom.js";

/**
 * @param {object} task
 * @param {string} task.title
 * @param {string} task.verb
 * @param {Child[]} task.fields
 * @param {Child} task.hint
 * @param {(signal: AbortSignal) => Promise<{ aside: Child[], body: Child[] }>} task.perform
 */
export function task({ title, verb, fields, hint, perform }) {
  const state = h("div", { class: "row muted", role: "status" });
  const output = stack(empty(`Choose ${verb} to see the output here.`));
  /** @type {AbortController | undefined} */
  let underWay;
  const submit = h("button", "primary", verb);
  const cancel = button("Cancel", () => {
    underWay?.abort();
    submit.focus();
  });
  const form = h("form", "stack", ...fields, h("div", "row", submit, cancel, hint));

  /** @param {AbortController} [call] */
  function setCall(call) {
    // Not `disabled`, which would take the focus from it.
    [underWay, cancel.hidden, submit.ariaDisabled] = [call, !call, String(Boolean(call))];
  }

  setCall();
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (underWay) return;
    const call = new AbortController();
    setCall(call);
    fill(state, "Working…");
    fill(output, empty("Waiting for the daemon."));
    try {
      const { aside, body } = await perform(call.signal);
      fill(state, ...aside);
      fill(output, ...body);
    } catch (error) {
      fill(state, call.signal.aborted ? "Cancelled" : "Failed");
      fill(output, call.signal.aborted ? empty("The call was cancelled.") : failure(error));
    }
    setCall();
    state.scrollIntoView({ block: "nearest" });
  });
  return h("div", "columns", card(title, null, form), card("Output", state, output));
}

/**
 * A choice among the caller's policies, and the words for the chosen one.
 * @param {Status} status
 */
export function policyPicker({ policy_details: policies }) {
  const policy = h("select", {}, ...options(policies.map(({ name }) => name)));
  const summary = h("p", "muted", policies[0]?.summary);
  policy.addEventListener("change", () => fill(summary, policies[policy.selectedIndex].summary));
  return { policy, summary };
}
