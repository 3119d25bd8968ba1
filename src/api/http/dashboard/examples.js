// The playground's languages, and what it offers to start from.

/**
 * @typedef {object} Language
 * @property {string} tool
 * @property {(code: string) => Record<string, string>} call The tool's arguments.
 * @property {string} comment
 * @property {string} indent
 * @property {Record<string, { code: string, params?: string }>} examples
 */

/** @type {Record<string, Language>} */
export const LANGUAGES = {
  Python: {
    tool: "run_python",
    call: (code) => ({ code }),
    comment: "#",
    indent: "    ",
    examples: {
      "Statistics": {
        code: `import statistics


def handler(params):
    numbers = params["numbers"]
    print(f"summing up {len(numbers)} numbers")
    return {
        "mean": statistics.mean(numbers),
        "median": statistics.median(numbers),
        "deviation": round(statistics.stdev(numbers), 3),
    }
`,
        params: '{"numbers": [3, 1, 4, 1, 5, 9, 2, 6]}',
      },
      "A plot": {
        code: `# Imports are installed on first use, if the policy allows.
import matplotlib.pyplot as plt
import numpy as np

time = np.linspace(0, 12, 400)
figure, axes = plt.subplots(figsize=(7, 3.2), layout="tight")
for damping in (0.1, 0.3, 0.8):
    swing = np.exp(-damping * time) * np.cos(2 * time)
    axes.plot(time, swing, label=f"damping {damping}")
axes.legend()
axes.set_title("A damped oscillator")
print(f"plotted {len(axes.lines)} curves")
`,
      },
      "A denial": {
        code: `# The result names the policy line that would allow this.
import os

os.listdir("/var/log")
`,
      },
    },
  },
  JavaScript: {
    tool: "run_javascript",
    call: (code) => ({ code }),
    comment: "//",
    indent: "  ",
    examples: {
      "A hash": {
        code: `import { createHash } from "node:crypto";

function main({ text }) {
  console.log("hashing", text.length, "characters");
  return createHash("sha256").update(text).digest("hex");
}
`,
        params: '{"text": "hello"}',
      },
    },
  },
  TypeScript: {
    tool: "run_typescript",
    call: (code) => ({ code }),
    comment: "//",
    indent: "  ",
    examples: {
      "Word counts": {
        code: `function main({ text }: { text: string }) {
  const counts = new Map<string, number>();
  for (const word of text.split(" ")) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  return counts;
}
`,
        params: '{"text": "to be or not to be"}',
      },
    },
  },
  Go: {
    tool: "execute_code",
    call: (code) => ({ language: "go", code }),
    comment: "//",
    indent: "\t",
    examples: {
      "A factorial": {
        code: `package main

import (
\t"fmt"
\t"math/big"
)

func main() {
\tfmt.Println(new(big.Int).MulRange(1, 30))
}
`,
      },
    },
  },
  Shell: {
    tool: "shell",
    call: (command) => ({ command }),
    comment: "#",
    indent: "  ",
    examples: {
      "Look around": {
        code: `# Who the code is, and all that it sees.
id
ls /
grep -E 'CapEff|NoNewPrivs|Seccomp:' /proc/self/status
`,
      },
      "Write a file": {
        code: `# /workspace lasts between runs, if the policy keeps it.
date >> visits.txt
cat visits.txt
`,
      },
    },
  },
};
