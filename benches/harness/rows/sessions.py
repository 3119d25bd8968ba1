"""Sessions: a call in one, starting one, and hundreds at rest."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from pathlib import Path

from .. import ours, programs, usage, web
from ..lab import Lab
from ..measure import Side, in_turn
from ..process import descendants, output
from ..programs import Program, Source, fresh
from ..results import Failure, Line
from .common import PACE, ROUNDS, pair

SOURCES: dict[str, Source] = {"`shell`": programs.shell, "Python": programs.python, "JavaScript": programs.javascript}
FIRST_ANSWER_MS = 10
SHELLS, TOKENS = 500, 200


def session(lab: Lab) -> Iterator[Line]:
    for place, (name, source) in enumerate(SOURCES.items()):
        kept, parked = ours.socket(lab, source, session=f"s{place}"), ours.socket(lab, source)
        yield from pair(f"{name} call in a session", kept, "in a parked sandbox", parked, 1, lab.rounds(ROUNDS))
    kept, parked = ours.socket(lab, programs.shell, session="s0"), ours.socket(lab, programs.shell)
    [ours_figure], [their_figure] = (in_turn([side], lab.rounds(200)) for side in (kept, parked))
    yield Line("`shell` calls in a session, back to back", ours_figure, "in new sandboxes", their_figure, 1)


def session_start(lab: Lab) -> Iterator[Line]:
    client = lab.connect()

    def first_answer(source: Source, is_workspace_new: bool) -> Side:
        def call() -> float:
            terms = {"session": f"s{fresh()}", "workspace": f"w{fresh()}" if is_workspace_new else "default"}
            seconds = ours.run(client, source(), **terms)
            client.call("close_session", [terms])
            return seconds

        return call

    for name, source in SOURCES.items():
        figures = in_turn([first_answer(source, False), first_answer(source, True)], lab.rounds(ROUNDS // 2), PACE)
        for where, figure in zip(("after another", "in a new workspace"), figures):
            median = figure if isinstance(figure, Failure) else figure.value
            yield Line.at_most(f"a new session's first {name} answer, {where}", median, FIRST_ANSWER_MS, "ms")


def _kernel_megabytes() -> float:
    fields = r"(?m)^(?:Slab|KernelStack|PageTables|Percpu|Shmem):\s+(\d+)"
    return sum(map(int, re.findall(fields, Path("/proc/meminfo").read_text()))) * 1024 / 1e6


def _cpu_seconds(pids: list[int]) -> float:
    """By the clocks of clock_getcpuclockid(3), which keep the time of threads that have ended."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def _at_rest(lab: Lab, what: str, kernel_before: float, max_megabytes: float) -> Iterator[Line]:
    time.sleep(2)
    tree = [lab.daemon.pid, *descendants(lab.daemon.pid)]
    seconds, before = lab.seconds(10), _cpu_seconds(tree)
    time.sleep(seconds)
    percent = 100 * (_cpu_seconds(tree) - before) / seconds
    memory = sum(map(usage.pss, tree)) + max(_kernel_megabytes() - kernel_before, 0)
    yield Line.at_most(f"memory of {what}", memory, max_megabytes, "MB")
    yield Line.at_most(f"CPU of {what}", percent, 1, "% of a core")


def session_crowd(lab: Lab) -> Iterator[Line]:
    client, kernel = lab.connect(), _kernel_megabytes()
    for n in range(SHELLS):
        ours.run(client, Program("shell", f"export N={n}; echo $N", n), session=f"s{n}")
    yield from _at_rest(lab, f"{SHELLS} idle shell sessions", kernel, 1.5 * 2**30 / 1e6)
    for n in range(SHELLS):
        ours.run(client, Program("shell", "echo $N", n), session=f"s{n}")
    lab.stop_all()

    lab.configure(web.LISTEN)
    # The token's line is followed by advice from standard error.
    tokens = [output(*ours.ctl(lab, "token", "create", f"user{n}")).split()[0] for n in range(TOKENS)]
    users, kernel = [web.Rest(lab, token) for token in tokens], _kernel_megabytes()
    for n, user in enumerate(users):
        ours.run(user, Program("python", f"n = {n}\nprint(n)", n), session="s")
    yield from _at_rest(lab, f"{TOKENS} tokens' idle Python sessions", kernel, 3000)
    for n, user in enumerate(users):
        ours.run(user, Program("python", "print(n)", n), session="s")
