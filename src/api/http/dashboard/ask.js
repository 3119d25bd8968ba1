// A request in plain language, for the agent.

import { request } from "./api.js";
import { facts, failure, field, h, heading, part, stack } from "./dom.js";
import { keepTyped } from "./drafts.js";
import { duration, outcomeBadge } from "./format.js";
import { policyPicker } from "./pickers.js";
import { fileList } from "./result.js";
import { task } from "./task.js";

/**
 * @typedef {object} Report
 * @property {string} outcome
 * @property {string} summary
 * @property {string | null} error
 * @property {string[]} files
 * @property {{ model_name: string } & Record<"tokens_used" | "tool_calls_count" | "code_exec_time_ms" | "total_time_ms", number>} metrics
 */

/**
 * @param {Report} report
 * @param {string} policy
 */
function describe({ outcome, summary, error, files, metrics }, policy) {
  const cost = facts([
    ["Model", metrics.model_name],
    ["Tokens", String(metrics.tokens_used)],
    ["Tool calls", String(metrics.tool_calls_count)],
    ["Time in code", duration(metrics.code_exec_time_ms)],
  ]);
  return {
    aside: [duration(metrics.total_time_ms), outcomeBadge(outcome)],
    body: [
      error && failure(error),
      summary && part("Summary", h("p", "prose", summary)),
      fileList({ files }, { workspace: "default", policy }),
      metrics.model_name && part("Cost", cost),
    ],
  };
}

/** @param {import("./main.js").Visit} visit */
export function ask({ signal }) {
  const words = h("textarea", { rows: 8, required: true, placeholder: "Save the first 100 primes as a CSV file" });
  keepTyped("ask", words);
  const { policy, summary } = policyPicker("ask", signal);
  return stack(
    heading("Ask", "The operator's model writes code for your request, runs it and sums up."),
    task({
      title: "Request",
      verb: "Ask",
      fields: [field("What to do", words), h("div", "pickers", field("Policy", policy)), summary],
      extras: [h("span", "muted", "The model sees all that the code prints.")],
      async perform({ signal }) {
        const body = { request: words.value, policy: policy.value };
        return describe(await request("api/v1/agent", { body, signal }), body.policy);
      },
    }),
  );
}
