"""Calls that are first, many or large."""

from __future__ import annotations

import itertools
import json
import re
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

from .. import bare, kern, ours
from ..client import Client
from ..lab import Lab
from ..measure import Side, in_turn
from ..programs import Program, fresh, python
from ..results import Line
from .common import pair

COLD = "cold `python3 -I -c`"


def first_call(lab: Lab) -> Iterator[Line]:
    def side(connect: Callable[[], Client], run: Callable[[Client, Program], float], pause: float) -> Side:
        def call() -> float:
            start = time.perf_counter()
            client = connect()
            time.sleep(pause)
            seconds = run(client, python())
            whole = time.perf_counter() - start
            lab.stop_all()
            return seconds if pause else whole

        return call

    for work, pause in (
        ("from starting the server to a first answer", 0),
        ("a first call, 0.3 s after connecting", 0.3),
    ):
        sides = [side(lab.connect, ours.run, pause), side(partial(kern.connect, lab), kern.run, pause)]
        our_figure, theirs = in_turn(sides, lab.rounds(5), warm_up=1)
        yield Line(work, our_figure, kern.NAME, theirs)


def burst(lab: Lab) -> Iterator[Line]:
    count = min(lab.rounds(200), 200)

    def side(connect: Callable[[], Client], run: Callable[..., float]) -> float:
        client = connect()
        run(client, python())
        time.sleep(0.3)
        seconds = run(client, *(python() for _ in range(count)))
        lab.stop_all()
        return seconds

    sides = [partial(side, lab.connect, ours.run), partial(side, partial(kern.connect, lab), kern.run)]
    our_figure, theirs = in_turn(sides, lab.rounds(2), warm_up=0)
    yield Line(f"{count} Python calls sent at once, until the last answer", our_figure, kern.NAME, theirs)


def big_params(lab: Lab) -> list[Line]:
    params = {"rows": [f"{n:096}" for n in range(100_000)]}
    file = lab.write("params.json", json.dumps(params))

    def source(template: str) -> Program:
        n = fresh()
        return Program("python", template.format(f"print({n} + sum(map(len, params['rows'])))"), n + 9_600_000)

    side = ours.socket(lab, partial(source, "def handler(params): {}"), params=params)
    cold = bare.python(partial(source, "import json, sys\nparams = json.load(open(sys.argv[1]))\n{}"), file)
    return pair("10 MB of params", side, f"{COLD} reading a file", cold, 1, lab.rounds(10), 2)


def big_output(lab: Lab) -> Iterator[Line]:
    def source() -> Program:
        # Both servers cut the output, each in its own way, so only its start can be compared.
        n = fresh()
        code = f"print({n} + 1)\nfor _ in range(1000): print('x' * 99_999)"
        return Program("python", code, re.compile(rf"{n + 1}\nx{{1000}}.*", re.DOTALL))

    rounds = lab.rounds(6)
    yield from pair("100 MB printed", ours.socket(lab, source), kern.NAME, kern.side(lab, source), None, rounds, 2)
    stream = Program("shell", "/usr/bin/head -c 100000000 /dev/zero", "\0" * 100_000_000)
    side = ours.execute(lab, stream, "standard")
    yield from pair("100 MB streamed by `exec`", side, "`bwrap`", bare.bwrap(lab, stream), None, rounds, None)


def long_script(lab: Lab) -> list[Line]:
    body = "".join(f"def f{k}(x):\n    y = x + {k}\n    return y\ntotal = f{k}(total)\n" for k in range(1250))

    def source() -> Program:
        n = fresh()
        return Program("python", f"total = {n}\n{body}print(total)", n + sum(range(1250)))

    side = ours.socket(lab, source)
    return pair("a 5,000-line Python script", side, kern.NAME, kern.side(lab, source), None, lab.rounds(20))


def workspaces(lab: Lab) -> Iterator[Line]:
    count = min(lab.rounds(200), 200)
    names, client = itertools.cycle(range(count)), cache(lab.connect)

    def call() -> float:
        return ours.run(client(), python(), workspace=f"w{next(names)}")

    for work in (f"{count} new workspaces in turn", f"the same {count} workspaces again"):
        our_figure, theirs = in_turn([call, bare.python(python)], count, warm_up=0)
        yield Line(work, our_figure, COLD, theirs)
