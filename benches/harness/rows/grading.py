"""One program on many inputs. Every output is checked, on both sides."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from .. import bare
from ..lab import Lab
from ..measure import Side, in_turn
from ..process import output
from ..results import Failure, Line
from ..setup import PYTHON

CASES = [{"stdin": f"{n} {n * n}\n", "expected": f"{n + n * n}\n"} for n in range(200)]
CORES = len(os.sched_getaffinity(0))
PYTHON_SUM = "a, b = map(int, input().split())\nprint(a + b)\n"
CPP_SUM = "#include <iostream>\nint main() { long a, b; std::cin >> a >> b; std::cout << a + b << '\\n'; }\n"


def _ours(lab: Lab, language: str, code: str) -> Side:
    client = cache(lab.connect)

    def call() -> float:
        seconds, [result] = client().call("execute_code", [{"language": language, "code": code, "cases": CASES}])
        if result["structuredContent"].get("passed") != len(CASES):
            raise Failure(str(result["structuredContent"])[:400])
        return seconds

    return call


def _each(argv: Sequence[str | Path], at_once: int) -> Side:
    def run(case: dict[str, str]) -> None:
        done = subprocess.run(argv, input=case["stdin"], capture_output=True, text=True, check=False)
        if done.stdout != case["expected"]:
            raise Failure(f"{argv[0]} printed {done.stdout!r}: {done.stderr[:300]}")

    def call() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(at_once) as threads:
            list(threads.map(run, CASES))
        return time.perf_counter() - start

    return call


def cases_python(lab: Lab) -> Iterator[Line]:
    theirs = _each([PYTHON, "-I", lab.write("sum.py", PYTHON_SUM)], CORES)
    our_figure, their_figure = in_turn([_ours(lab, "python", PYTHON_SUM), theirs], lab.rounds(5), warm_up=1)
    yield Line("200 Python cases", our_figure, "a bare `python3` for each, on every core", their_figure, 3)


def cases_cpp(lab: Lab) -> Iterator[Line]:
    """Each side compiles it once, before it is timed."""
    program = lab.folder / "sum"
    output("/usr/bin/g++", "-O2", "-s", "-o", program, lab.write("sum.cpp", CPP_SUM))
    command = [*bare.bwrap_command(lab), "--ro-bind", program, "/sum", "/sum"]
    sides = [_ours(lab, "cpp", CPP_SUM), _each(command, 1), _each(command, CORES)]
    our_figure, in_a_row, side_by_side = in_turn(sides, lab.rounds(5), warm_up=1)
    yield Line("200 C++ cases", our_figure, "`bwrap` for each", in_a_row, 2)
    yield Line("200 C++ cases, again", our_figure, "`bwrap` for each, on every core", side_by_side)
