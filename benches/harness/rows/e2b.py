"""E2B's own Python SDK, from `Sandbox.create()` to the output of a first command."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from .. import ours, web
from ..lab import Lab
from ..measure import in_turn
from ..process import output
from ..programs import fresh
from ..results import Failure, Line
from ..setup import PYTHON
from .common import PACE, ROUNDS

MAX_MS = 30

# For each number that it reads, it prints the seconds and the command's output.
CLIENT = """
import sys, time
from e2b import Sandbox
for line in sys.stdin:
    start = time.perf_counter()
    with Sandbox.create() as box:
        answer = box.commands.run(f"echo $(({int(line)} + 1))").stdout
        seconds = time.perf_counter() - start
    print(seconds, answer, end="", flush=True)
"""


def e2b(lab: Lab) -> Iterator[Line]:
    lab.configure(web.LISTEN)
    url = json.loads(output(*ours.ctl(lab, "status", "--json")))["http"]
    key = Path(os.environ["SANDBOXD_STATE_DIR"], "http-token").read_text().strip()
    variables = [f"E2B_API_URL={url}", f"E2B_SANDBOX_URL={url}", "E2B_DOMAIN=localhost", f"E2B_API_KEY={key}"]
    sdk = lab.places.tools / "e2b/python-current"
    client = lab.start("env", *variables, f"PYTHONPATH={sdk}", PYTHON, "-c", CLIENT)

    def first_answer() -> float:
        assert client.stdin and client.stdout
        n = fresh()
        client.stdin.write(b"%d\n" % n)
        client.stdin.flush()
        words = client.stdout.readline().split()
        if words[1:] != [b"%d" % (n + 1)]:
            raise Failure(f"unexpected answer {words}: {lab.log.read_text()[-300:]}")
        return float(words[0])

    [figure] = in_turn([first_answer], lab.rounds(ROUNDS // 2), PACE)
    median = figure if isinstance(figure, Failure) else figure.value
    yield Line.at_most("E2B's `Sandbox.create()` and a first command", median, MAX_MS, "ms")
