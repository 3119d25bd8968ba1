// A form whose submission is one call to the daemon, beside the card that shows its progress and its reply.

/** @import { Child } from "./dom.js" */
import { button, card, empty, failure, fill, h, notice, part, stack } from "./dom.js";

/**
 * @typedef {object} Call
 * @property {AbortSignal} signal
 * @property {(event: string, text: string) => void} report Takes `stdout`, `stderr` and `progress`.
 */

/** What a call prints and is busy with, while it runs. */
function liveView() {
  const text = h("pre", { class: "block", tabindex: 0 });
  const printed = part("Output so far", text);
  const activity = h("p", { class: "notice info", "aria-live": "polite" }, "running…");
  printed.hidden = true;
  /** @type {Call["report"]} */
  function report(event, piece) {
    if (event === "progress") return void fill(activity, `${piece}…`);
    const isAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
    printed.hidden = false;
    text.append(h("span", event, piece));
    if (isAtEnd) text.scrollTop = text.scrollHeight;
  }
  return { activity, printed, report };
}

/**
 * @param {object} task
 * @param {string} task.title
 * @param {string} task.verb
 * @param {Child[]} task.fields
 * @param {Child[]} task.extras What follows its buttons.
 * @param {(call: Call) => Promise<{ aside: Child[], body: Child[] }>} task.perform
 */
export function task({ title, verb, fields, extras, perform }) {
  const state = h("div", { class: "row muted", role: "status" });
  const output = stack(empty(`Choose ${verb} to see the output here.`));
  /** @type {AbortController | undefined} */
  let underWay;
  const submit = h("button", "primary", verb);
  const cancel = button("Cancel", () => {
    underWay?.abort();
    submit.focus();
  });
  const form = h("form", "stack", ...fields, h("div", "row", submit, cancel, ...extras));

  /** @param {AbortController} [call] */
  function setCall(call) {
    underWay = call;
    cancel.hidden = !call;
    // Not `disabled`, which would take the focus from it.
    submit.ariaDisabled = String(Boolean(call));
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
    const { activity, printed, report } = liveView();
    const started = Date.now();
    const clock = h("span", { "aria-hidden": "true" });
    const ticking = setInterval(() => fill(clock, `${Math.round((Date.now() - started) / 1000)} s`), 1000);
    setCall(call);
    fill(state, clock, "Working…");
    fill(output, activity, printed);
    try {
      const { aside, body } = await perform({ signal: call.signal, report });
      fill(state, ...aside);
      fill(output, ...body);
    } catch (error) {
      fill(state, clock, call.signal.aborted ? "Cancelled" : "Failed");
      const cancelled = notice("plain", `Cancelled while ${activity.textContent?.slice(0, -1)}.`);
      activity.replaceWith(call.signal.aborted ? cancelled : failure(error));
    }
    clearInterval(ticking);
    setCall();
    state.scrollIntoView({ block: "nearest" });
  });
  return h("div", "columns", card(title, null, form), card("Output", state, output));
}
