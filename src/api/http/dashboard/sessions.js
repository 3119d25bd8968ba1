// The caller's live sessions, to inspect and to close.

import { request, send } from "./api.js";
import {
  badge,
  block,
  button,
  card,
  confirmed,
  dialog,
  empty,
  facts,
  failure,
  field,
  fill,
  h,
  heading,
  notice,
  part,
  stack,
  table,
  whenChanged,
} from "./dom.js";
import { moment, size } from "./format.js";
import { openInPlayground } from "./playground.js";
import { watchStatus } from "./status.js";
import { filesPage } from "./workspace.js";

/**
 * @typedef {object} Session
 * @property {string} name
 * @property {string} workspace
 * @property {string} policy
 * @property {string} started
 * @property {boolean} busy
 * @property {number} idle_seconds
 * @property {number} memory_bytes
 */

/** With bash alone, since an image may lack `ps`. The subshell leaves the session's variables as they are. */
const PROCESSES = `(for process in /proc/[0-9]*; do
  pid=\${process#/proc/}
  if [[ $pid != "$$" && $pid != "$BASHPID" ]] && mapfile -d '' words <"$process/cmdline" && ((\${#words[@]})); then
    printf '%6d  %.200s\\n' "$pid" "\${words[*]}"
  fi
done 2>/dev/null)`;

/** @param {Session} session */
const idleTime = ({ idle_seconds: seconds }) => seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`;

/** @param {Session} session */
const stateBadge = ({ busy }) => busy ? badge("info", "busy") : badge("plain", "idle");

/** @param {Session} session */
function processList({ name, workspace, policy }) {
  const caution =
    "This runs a command in the session. It waits for a call under way, and takes the jobs' unread output.";
  const output = h("div", "stack tight", h("p", "muted", caution));
  async function list() {
    fill(output, h("p", "muted", "Waiting for the session…"));
    const body = { command: PROCESSES, session: name, workspace, policy };
    try {
      /** @type {import("./api.js").Result} */
      const run = await request("api/v1/tools/shell", { body });
      fill(output, run.notice && notice("info", run.notice), run.error && failure(run.error), block(run.stdout ?? ""));
    } catch (error) {
      fill(output, failure(error));
    }
  }
  return part("Processes", output, h("div", {}, button("List processes", list)));
}

/**
 * @param {Session} session
 * @param {boolean} isOwn No call can reach another caller's.
 */
function inspect(session, isOwn) {
  const { name, workspace, policy } = session;
  const enter = button("Open in Playground", () => openInPlayground({ session: name, workspace, policy }));
  dialog(
    `Session ${name}`,
    facts([
      ["State", stateBadge(session)],
      ["Workspace", isOwn ? h("a", { href: filesPage({ workspace }) }, workspace) : workspace],
      ["Policy", policy],
      ["Started", moment(session.started)],
      ["Idle for", !session.busy && idleTime(session)],
      ["Memory", size(session.memory_bytes)],
    ]),
    isOwn && processList(session),
    isOwn && h("div", {}, enter),
  );
}

/** @param {import("./main.js").Visit} visit */
export function sessions({ status, signal }) {
  const owner = h("input", { placeholder: status.caller, spellcheck: "false", autocapitalize: "off" });
  const message = h("div", { hidden: true });
  const listing = h("div", "sessions", empty("Loading…"));
  /** @type {Session[]} */
  let live = [];
  let caller = "";

  /** @param {Session} session */
  async function close({ name, workspace, policy, busy }) {
    const query = { workspace, policy, caller };
    const loss = "Its processes, variables and temporary files will be gone. Its workspace is kept.";
    if (!await confirmed(`Close session ${name}?`, loss, "Close session")) return;
    fill(message, notice("info", `Closing ${name}${busy ? ", once its call has ended" : ""}…`)).hidden = false;
    try {
      await send(`api/v1/sessions/${encodeURIComponent(name)}`, { method: "DELETE", query });
      message.hidden = true;
    } catch (error) {
      fill(message, failure(error));
    }
    await load();
  }

  /** The figures change all the time. Their cells are updated in place, so that a button keeps the focus. */
  let figures = [h("span")];

  const draw = whenChanged((/** @type {unknown} */ error) => {
    figures = live.map(() => h("span", "row"));
    const rows = live.map(({ name, workspace, policy, started }, at) => [
      button(name, () => inspect(live[at], !caller), "link"),
      figures[at],
      workspace,
      policy,
      moment(started),
      h("div", "row", button("Close", () => close(live[at]), "link")),
    ]);
    const none = "There are no sessions. A call that names one starts it; try the Session field of the Playground.";
    const columns = ["Name", "State", "Workspace", "Policy", "Started", "Actions"];
    fill(listing, typeof error === "string" ? stack(failure(error)) : rows.length ? table(columns, rows) : empty(none));
  });

  async function load() {
    const asked = owner.value.trim();
    /** @type {{ sessions: Session[], error?: string }} */
    const reply = await request("api/v1/sessions", { query: { caller: asked } })
      .catch((error) => ({ sessions: [], error: error.message }));
    if (asked !== owner.value.trim()) return;
    live = reply.sessions;
    caller = asked;
    draw(reply.error ?? live.map(({ name, workspace, policy, started }) => [name, workspace, policy, started]));
    live.forEach((session, at) => {
      const idle = session.busy ? "" : `${idleTime(session)} · `;
      fill(figures[at], stateBadge(session), h("span", "muted", idle + size(session.memory_bytes)));
    });
  }

  owner.addEventListener("change", load);
  watchStatus(load, signal);
  return stack(
    heading("Sessions", "Sandboxes that last from one call to the next.", status.admin && field("Caller", owner)),
    message,
    card("Live sessions", null, listing),
  );
}
