// What the playground offers to start from.

/** @typedef {{ code: string, params?: string }} Program */

/**
 * By language and title.
 * @type {Record<string, Record<string, Program>>}
 */
export const EXAMPLES = {
  python: {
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
    "A table": {
      code: `import pandas as pd

sales = pd.DataFrame({
    "year": [2024, 2024, 2025, 2025],
    "region": ["north", "south", "north", "south"],
    "units": [120, 95, 143, 171],
})
sales.pivot(index="year", columns="region", values="units")
`,
    },
    "A denial": {
      code: `# The result names the policy line that would allow this.
import os

os.listdir("/var/log")
`,
    },
  },
  javascript: {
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
  typescript: {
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
  go: {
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
  bash: {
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
  c: {
    "A product": {
      code: `#include <stdio.h>

int main(void) {
    printf("%d\\n", 6 * 7);
}
`,
    },
  },
  cpp: {
    "A product": {
      code: `#include <iostream>

int main() {
    std::cout << 6 * 7 << std::endl;
}
`,
    },
  },
  rust: {
    "A product": {
      code: `fn main() {
    println!("{}", 6 * 7);
}
`,
    },
  },
  java: {
    "A product": {
      code: `public class Main {
    public static void main(String[] args) {
        System.out.println(6 * 7);
    }
}
`,
    },
  },
  ruby: { "A product": { code: "puts 6 * 7\n" } },
  r: { "A product": { code: "print(6 * 7)\n" } },
  php: { "A product": { code: "<?php\necho 6 * 7, PHP_EOL;\n" } },
  lua: { "A product": { code: "print(6 * 7)\n" } },
  perl: { "A product": { code: 'print 6 * 7, "\\n";\n' } },
  sql: { "A product": { code: "SELECT 6 * 7;\n" } },
};
