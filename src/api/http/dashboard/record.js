// One run of the history, in a dialog.

/** @import { Result, Run } from "./api.js" */
import { block, dialog, facts, folded, h, marked, part } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { duration, moment, outcomeBadge, pretty, size } from "./format.js";
import { parseResult, resultParts } from "./result.js";

const FAILURES = "failures";
const MAX_FAILURES = 20;
const MAX_FAILURE_LENGTH = 20_000;

/**
 * For a record without the error's own words.
 * @type {Record<string, string>}
 */
const ENDINGS = {
  error: "It failed. The message may hold the code's output, so it was not kept.",
  timeout: "It ran out of time.",
  memory: "It passed the limit on memory.",
  disk: "It passed the limit on disk space or files.",
  cpu_time: "It passed the limit on CPU time.",
  cancelled: "Its caller gave up, or the daemon stopped.",
};

/** @typedef {Pick<Result, "run_id" | "error" | "denials" | "stderr">} Failure */

/** @returns {Failure[]} */
const failures = () => loadDraft(FAILURES) ?? [];

/**
 * The daemon does not store what code raises, so the tab keeps that of its own runs.
 * @param {Result} result
 */
export function rememberFailure({ run_id, error, denials, stderr }) {
  /** @param {string | null} [text] */
  const end = (text) => text?.slice(-MAX_FAILURE_LENGTH);
  const kept = [{ run_id, denials, error: end(error), stderr: end(stderr) }, ...failures()].slice(0, MAX_FAILURES);
  saveDraft(FAILURES, () => kept);
}

/**
 * Undefined if it was not kept, or was cut short.
 * @param {Run} run
 */
function keptResult({ output }) {
  try {
    return output === undefined ? undefined : parseResult(output);
  } catch {
    return undefined;
  }
}

/** @param {Run} run */
function howToKeep({ code, output }) {
  const missing = [code === undefined && "code", output === undefined && "output"].filter(Boolean);
  const advice = `The history has not kept this run's ${missing.join(" or ")}, which may hold private data. ` +
    "To keep that of later runs, the operator adds this to `sandboxd.toml` and reloads the daemon:";
  const lines = ["[history]", ...missing.map((name) => `keep_${name} = true`)];
  return missing.length > 0 && part("Not kept", h("p", "muted", ...marked(advice)), block(lines.join("\n")));
}

/** @param {Run} run */
export function showRecord(run) {
  const whole = keptResult(run);
  const recorded = { denials: run.denials, error: run.error ?? ENDINGS[run.outcome] };
  const own = failures().find(({ run_id }) => run_id === run.run_id);
  dialog(
    `Run ${run.run_id}`,
    h("p", "row", outcomeBadge(run.outcome), h("code", {}, run.tool), h("span", "muted", moment(run.started))),
    ...resultParts(whole ?? own ?? recorded),
    !whole && run.output !== undefined && part("Start of the output", block(run.output)),
    run.code && part("Code", block(run.code)),
    facts([
      ["Exit status", run.exit_code !== undefined && String(run.exit_code)],
      ["Caller", run.caller],
      ["Policy", run.policy],
      ["Time", `${duration(run.duration_ms)}, after ${duration(run.queued_ms)} in the queue`],
      ["CPU time", run.cpu_ms > 0 && duration(run.cpu_ms)],
      ["Memory", run.peak_memory_bytes > 0 && size(run.peak_memory_bytes)],
    ]),
    howToKeep(run),
    folded(["The record as JSON"], () => [block(pretty(run))]),
  );
}
