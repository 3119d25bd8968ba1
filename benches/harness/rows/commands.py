"""Whole processes, and Go programs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from .. import bare, ours, programs
from ..lab import Lab
from ..measure import Side, in_turn
from ..programs import TRUE, Source
from ..results import Line
from .common import added, pair


def _exec(lab: Lab, rounds: int, rate: float | None, *, local: bool) -> Iterator[tuple[Line, Line]]:
    """For each policy, the whole time and then what is added to the bare command."""
    name = "exec --local" if local else "exec"
    sides = [ours.execute(lab, TRUE, policy, local=local) for policy in ours.POLICIES]
    peers: list[Side] = [bare.bwrap(lab, TRUE), partial(TRUE.run_as, [TRUE.code])]
    *figures, bwrap, alone = in_turn([*sides, *peers], lab.rounds(rounds), rate)
    for policy, figure in zip(ours.POLICIES, figures):
        yield (
            Line(f"`{name} /bin/true`, {policy}", figure, "`bwrap`", bwrap),
            Line(f"what `{name}` adds, {policy}", added(figure, alone), "what `bwrap` adds", added(bwrap, alone)),
        )


def exec_daemon(lab: Lab) -> Iterator[Line]:
    for whole, addition in _exec(lab, 120, 20, local=False):
        yield from (whole, replace(addition, target=2))


def exec_local(lab: Lab) -> Iterator[Line]:
    for whole, addition in _exec(lab, 200, None, local=True):
        yield from (replace(whole, target=1), addition)


def _go(lab: Lab, work: str, source: Source, target: float) -> list[Line]:
    # Each side builds the standard library once, in its first warm-up call.
    lab.configure(keep_state=True)
    return pair(work, ours.socket(lab, source), "`go run`", bare.go(lab, source), target, lab.rounds(16), 2)


def go_new(lab: Lab) -> list[Line]:
    return _go(lab, "a new Go program", programs.go, 1.5)


def go_again(lab: Lab) -> list[Line]:
    program = programs.go()
    return _go(lab, "the same Go program again", lambda: program, 10)
