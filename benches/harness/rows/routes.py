"""The same Python call by the other ways in."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from .. import bare, kern, ours, web
from ..lab import Lab
from ..measure import in_turn
from ..programs import Program, Source, fresh, python
from ..results import Figure, Line
from .common import PACE, ROUNDS, added, each_policy


def bridge(lab: Lab) -> Iterator[Line]:
    sides = [ours.bridge(lab, python, policy) for policy in ours.POLICIES]
    direct = ours.socket(lab, python, policy=ours.POLICIES[0])
    *figures, socket, theirs = in_turn([*sides, direct, kern.side(lab, python)], lab.rounds(ROUNDS), PACE)
    for policy, figure in zip(ours.POLICIES, figures):
        yield Line(f"Python by the stdio bridge, {policy}", figure, kern.NAME, theirs, 3)
    yield Line("what the bridge adds to the socket", added(figures[0], socket), "at most", Figure(0.2, "ms"), 1)


def cli(lab: Lab) -> list[Line]:
    side, cold = partial(ours.cli, lab, python), bare.python(python)
    return each_policy("`sandboxctl run python`", side, "cold `python3 -I -c`", cold, None, lab.rounds(ROUNDS))


def library(lab: Lab) -> list[Line]:
    side = partial(ours.library, lab, python)
    return each_policy("Python by the library", side, kern.NAME, kern.side(lab, python), 3, lab.rounds(ROUNDS))


def http(lab: Lab) -> Iterator[Line]:
    lab.configure(web.LISTEN)
    routes = {"`/mcp`": web.Streamable, "REST": web.Rest}

    def compare(work: str, source: Source, rounds: int, rate: float, **terms: object) -> list[Line]:
        sides = [ours.through(partial(client, lab), source, **terms) for client in routes.values()]
        *figures, socket = in_turn([*sides, ours.socket(lab, source, **terms)], lab.rounds(rounds), rate)
        return [Line(f"{work} by {route}", figure, "the socket", socket) for route, figure in zip(routes, figures)]

    def sum_of_rows() -> Program:
        n = fresh()
        return Program("python", f"def handler(params): print({n} + sum(map(len, params['rows'])))", n + 9_600_000)

    for route, line in zip(routes, compare("Python call", python, ROUNDS, PACE)):
        yield line
        yield Line(f"what {route} adds to it", added(line.ours, line.theirs), "at most", Figure(0.4, "ms"), 1)
    yield from compare("10 MB of params", sum_of_rows, 10, 2, params={"rows": [f"{n:096}" for n in range(100_000)]})
