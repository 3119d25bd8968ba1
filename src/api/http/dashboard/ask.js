// A request in plain language, for the agent.

/** @import { Status } from "./api.js" */
import { request } from "./api.js";
import { block, facts, failure, field, h, heading, part, stack } from "./dom.js";
import { duration, outcomeBadge } from "./format.js";
import { policyPicker, task } from "./task.js";

/**
 * @typedef {object} Report
 * @property {string} outcome
 * @property {string} summary
 * @property {string | null} error
 * @property {string[]} files
 * @property {{ model_name: string } & Record<"tokens_used" | "tool_calls_count" | "code_exec_time_ms" | "total_time_ms", number>} metrics
 */

/** @param {Report} report */
function describe({ outcome, summary, error, files, metrics }) {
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
      files.length > 0 && part("Files written", block(files.join("\n"))),
      metrics.model_name && part("Cost", cost),
    ],
  };
}

/** @param {Status} status */
export function ask(status) {
  const words = h("textarea", { rows: 8, required: true, placeholder: "Save the first 100 primes as a CSV file" });
  const { policy, summary } = policyPicker(status);
  return stack(
    heading("Ask", "The operator's model writes code for your request, runs it and sums up."),
    task({
      title: "Request",
      verb: "Ask",
      fields: [field("What to do", words), h("div", "pickers", field("Policy", policy)), summary],
      hint: h("span", "muted", "The model sees all that the code prints."),
      perform: async (signal) =>
        describe(await request("api/v1/agent", { body: { request: words.value, policy: policy.value }, signal })),
    }),
  );
}
