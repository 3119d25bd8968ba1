"""The shapes that several rows share."""

from __future__ import annotations

from collections.abc import Callable

from ..measure import Side, in_turn
from ..ours import POLICIES
from ..results import Failure, Figure, Line

# Calls a second: an agent's pace, at which a pool has time to refill.
PACE = 4
ROUNDS = 40


def added(figure: Figure | Failure, base: Figure | Failure) -> Figure | Failure:
    """The difference of two medians."""
    if isinstance(figure, Failure):
        return figure
    return base if isinstance(base, Failure) else Figure(figure.value - base.value, figure.unit)


def pair(
    work: str, ours: Side, beside: str, theirs: Side, target: float | None, rounds: int, rate: float | None = PACE
) -> list[Line]:
    our_figure, their_figure = in_turn([ours, theirs], rounds, rate)
    return [Line(work, our_figure, beside, their_figure, target)]


def each_policy(
    work: str,
    ours: Callable[[str], Side],
    beside: str,
    theirs: Side,
    target: float | None,
    rounds: int,
    rate: float | None = PACE,
) -> list[Line]:
    *our_figures, their_figure = in_turn([*map(ours, POLICIES), theirs], rounds, rate)
    return [
        Line(f"{work}, {policy}", figure, beside, their_figure, target) for policy, figure in zip(POLICIES, our_figures)
    ]
