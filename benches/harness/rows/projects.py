"""A project's folder under `--review` and `--write`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ..lab import Lab
from ..measure import Side, in_turn
from ..process import output
from ..programs import Program
from ..results import Failure, Line
from .common import pair

SUMMARY = r"(sandboxctl: the draft has .*)?"


def _enter(lab: Lab) -> None:
    project = lab.folder / "project"
    project.mkdir()
    os.chdir(project)


def _side(lab: Lab, answer: str, *args: str) -> Side:
    program = Program("shell", "", re.compile(answer, re.DOTALL))
    return lambda: program.run_as([lab.sandboxctl, *args])


def big_project(lab: Lab) -> Iterator[Line]:
    _enter(lab)
    for folder in range(1000):
        for file in range(50):
            lab.write(f"project/{folder // 40}/{folder}/{file}.c", f"{folder} {file}\n")
    output("/usr/bin/env", "sh", "-ec", "git init -q && git add .")
    _side(lab, SUMMARY, "exec", "--here", "--review", "--", "sh", "-c", "sed -i s/$/!/ 0/0/*")()
    sides = {
        "`exec --here --review /bin/true`": _side(lab, SUMMARY, "exec", "--here", "--review", "/bin/true"),
        "`exec --here --write /bin/true`": _side(lab, "", "exec", "--here", "--write", "/bin/true"),
        "`changes list` of 50 files": _side(lab, r"(modified +\S+\n?){50}", "changes", "list"),
    }
    for work, figure in zip(sides, in_turn(list(sides.values()), lab.rounds(20))):
        median = figure if isinstance(figure, Failure) else figure.value
        yield Line.at_most(f"{work}, in a project of 50,000 files", median, 100, "ms")


def draft_build(lab: Lab) -> list[Line]:
    _enter(lab)
    for number in range(40):
        functions = "".join(f'int f{number}_{n}(int x) {{ return printf("%d", x * {n}); }}\n' for n in range(40))
        lab.write(f"project/{number}.c", f"#include <stdio.h>\n#include <stdlib.h>\n{functions}")
    lab.write("project/main.c", "int main(void) { return 0; }\n")
    build = "mkdir out && cd out && cc -O2 -c ../*.c && cc *.o && ./a.out && cd .. && rm -r out && echo built"
    inside = _side(lab, f"built\n{SUMMARY}", "exec", "--here", "--review", "--", "sh", "-c", build)

    def outside() -> float:
        return Program("shell", build, "built").run_as(["/bin/sh", "-c", build])

    return pair("a C build of 41 files in a draft", inside, "the same outside", outside, 1 / 1.1, lab.rounds(8), None)
