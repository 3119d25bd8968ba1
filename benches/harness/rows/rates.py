"""Clients flat out. Each side has the machine to itself."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from .. import bare, kern, ours, programs, user
from ..client import Client
from ..lab import Lab
from ..measure import Rates, Side, flat_out
from ..programs import Source
from ..results import Failure, Figure, Line
from ..setup import BASELINE

CLIENTS = 4
TURNS, TURN_SECONDS = 3, 3


def our_rates(lab: Lab, source: Source, seconds: float, **terms: str) -> Rates:
    rates = flat_out([ours.socket(lab, source, **terms) for _ in range(CLIENTS)], lab.seconds(seconds))
    lab.stop_all()
    return rates


def _with_mounts(lab: Lab, doublings: int) -> list[str | Path]:
    """Our daemon, in a mount namespace that has so many more mounts than the host's."""
    folder = lab.folder / "mounts"
    folder.mkdir(exist_ok=True)
    script = (
        'mount -t tmpfs none "$0" && for n in $(seq $1); do mkdir "$0/$n" && mount --rbind "$0" "$0/$n"; done'
        ' && shift && exec "$@"'
    )
    in_namespace: list[str | Path] = ["--mount", "sh", "-c", script, folder, str(doublings)]
    if user.MEASURER == 0:
        return ["unshare", *in_namespace, lab.places.built("sandboxd")]
    without_capabilities = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    return ["unshare", "-c", "--keep-caps", *in_namespace, *without_capabilities, lab.places.built("sandboxd")]


def _interleaved(lab: Lab, *sides: Callable[[], Side], clients: int = CLIENTS) -> list[Figure | Failure]:
    """The sides take turns flat out, so that a slow spell of the machine falls on all of them."""
    turns: list[list[Figure | Failure]] = [[] for _ in sides]
    for _ in range(lab.rounds(TURNS)):
        for rates, make_client in zip(turns, sides):
            rates.append(flat_out([make_client() for _ in range(clients)], TURN_SECONDS).whole)
            lab.stop_all()
    return [_mean(rates) for rates in turns]


def _mean(rates: list[Figure | Failure]) -> Figure | Failure:
    figures = [rate for rate in rates if isinstance(rate, Figure)]
    if len(figures) < len(rates):
        return next(rate for rate in rates if isinstance(rate, Failure))
    calls = sum(figure.samples or 0 for figure in figures)
    return replace(figures[0], value=statistics.mean(figure.value for figure in figures), samples=calls)


def _python_through(lab: Lab, *command: str | Path) -> Callable[[], Side]:
    def connect() -> Client:
        if "daemon" not in vars(lab):
            lab.daemon = lab.start_daemon(*command)
        return lab.connect()

    return lambda: ours.through(connect, programs.python)


def python_rate(lab: Lab) -> Iterator[Line]:
    peers = {kern.NAME: (lambda: kern.side(lab, programs.python), 7)}
    if lab.places.built(BASELINE).exists():
        peers["the baseline build"] = (_python_through(lab, lab.places.built(BASELINE)), 2)
    our_rate, *their_rates = _interleaved(lab, _python_through(lab), *(side for side, _ in peers.values()))
    for (name, (_, target)), their_rate in zip(peers.items(), their_rates):
        yield Line("Python flat out", our_rate, name, their_rate, target)


def many_mounts(lab: Lab) -> Iterator[Line]:
    many, few = _interleaved(lab, *(_python_through(lab, *_with_mounts(lab, doublings)) for doublings in (9, 0)))
    yield Line("Python flat out, with 511 more mounts on the host", many, "without them", few, 0.95)


def steady_rate(lab: Lab) -> Iterator[Line]:
    rates = our_rates(lab, programs.python, 30)
    yield Line("Python flat out, last third of 30 s", rates.last_third, "its first third", rates.first_third, 0.95)


def javascript_rate(lab: Lab) -> Iterator[Line]:
    # Twice as many as the cores keep every core full on both sides.
    clients = 2 * len(os.sched_getaffinity(0))
    sides = (lambda: ours.socket(lab, programs.javascript), lambda: bare.deno(lab, programs.javascript))
    our_rate, their_rate = _interleaved(lab, *sides, clients=clients)
    yield Line("JavaScript flat out", our_rate, "`deno run` on every core", their_rate, 0.8)
