"""The Python package, in a process of its own."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache

from .. import ours
from ..client import Client, encode
from ..lab import Lab
from ..measure import Side, in_turn
from ..process import timed
from ..programs import python
from ..results import Figure, Line
from ..setup import PYTHON
from .common import PACE, ROUNDS, added

# Each times itself, and prints the seconds and what the call printed.
FIRST_CALL = """
import time
start = time.perf_counter()
import sandboxd
done = sandboxd.run_python(sys.argv[1])
print(time.perf_counter() - start, *done.check().logs)
"""
CALLS = """
import asyncio, json, sandboxd, time
async def main(socket, kind):
    client = (sandboxd.AsyncClient if kind == "async" else sandboxd.Client)(socket=socket)
    for code in map(json.loads, sys.stdin):
        start = time.perf_counter()
        done = await client.run_python(code) if kind == "async" else client.run_python(code)
        print(json.dumps([time.perf_counter() - start, *done.check().logs]), flush=True)
asyncio.run(main(*sys.argv[1:]))
"""


def _command(lab: Lab, script: str) -> list[str]:
    """The scratch folder has the layout that `pip install --target` gives."""
    return [str(PYTHON), "-I", "-c", f"import sys; sys.path.insert(0, {str(lab.places.scratch)!r})\n{script}"]


def package_call(lab: Lab) -> Iterator[Line]:
    def side(kind: str) -> Side:
        @cache
        def client() -> Client:
            return lab.over_stdio(*_command(lab, CALLS), lab.daemon.socket, kind)

        def call() -> float:
            program = python()
            client().send(encode(program.code))
            seconds, printed = json.loads(client().receive())
            program.check(printed)
            return float(seconds)

        return call

    kinds = ["blocking", "async"]
    *figures, socket = in_turn([*map(side, kinds), ours.socket(lab, python)], lab.rounds(ROUNDS), PACE)
    for kind, figure in zip(kinds, figures):
        yield Line(f"Python call by the package, {kind}", figure, "the socket", socket)
        yield Line("what the package adds to it", added(figure, socket), "at most", Figure(0.3, "ms"), 1)


def package_start(lab: Lab) -> list[Line]:
    def call() -> float:
        program = python()
        seconds, _, printed = timed([*_command(lab, FIRST_CALL), program.code])[1].partition(" ")
        program.check(printed)
        return float(seconds)

    [figure] = in_turn([call], lab.rounds(20), 2)
    return [Line("from `import sandboxd` to a first result, with no daemon", figure, "at most", Figure(100, "ms"), 1)]
