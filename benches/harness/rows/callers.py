"""One caller's trivial calls, while another takes all that it may. The other is a token; the first uses the socket."""

from __future__ import annotations

import json
import multiprocessing
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .. import ours, programs, web
from ..client import Json, encode
from ..lab import Lab
from ..measure import in_turn
from ..process import timed
from ..results import Failure, Line

BOUND_MS = 50
ROUNDS, PACE = 60, 20


class Rival:
    """Sends requests over REST. It runs in a process of its own, so that it does not slow the timed client."""

    def __init__(self, lab: Lab) -> None:
        status = json.loads(timed(ours.ctl(lab, "status", "--json"))[1])
        self.address = ("127.0.0.1", int(status["http"].rpartition(":")[2]))
        self.token = Path(os.environ["SANDBOXD_STATE_DIR"], "http-token").read_text().strip()

    def request(self, tool: str, arguments: Json) -> bytes:
        body = encode(arguments)
        head = f"POST /api/v1/tools/{tool} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.token}\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body

    def hold(self, request: bytes, count: int) -> None:
        """Sends it on so many connections, and keeps them open."""
        held = []
        for _ in range(count):
            with suppress(OSError):
                held.append(socket.create_connection(self.address))
                held[-1].sendall(request)
        time.sleep(60)

    def repeat(self, request: Callable[[], bytes]) -> None:
        """Sends one request after another, and reads each reply."""
        with socket.create_connection(self.address) as connection, connection.makefile("rb") as replies:
            while True:
                connection.sendall(request())
                head = b"".join(iter(replies.readline, b"\r\n")).lower()
                replies.read(int(head.partition(b"content-length:")[2].split()[0]))


def slots(rival: Rival) -> None:
    rival.hold(rival.request("shell", {"command": "sleep 50"}), 64)


def session(rival: Rival) -> None:
    rival.hold(rival.request("run_python", {"code": "import time; time.sleep(50)", "session": "s"}), 64)


def connections(rival: Rival) -> None:
    rival.hold(rival.request("shell", {"command": "true"})[:-5], 900)


def history(rival: Rival) -> None:
    refused = rival.request("shell", {"command": "true", "policy": "absent"})
    rival.repeat(lambda: refused)


def disk(rival: Rival) -> None:
    workspaces = iter(range(1 << 30))
    command = "head -c 32M /dev/zero >file"
    rival.repeat(lambda: rival.request("shell", {"command": command, "workspace": f"w{next(workspaces) % 64}"}))


def results(rival: Rival) -> None:
    large = rival.request("run_python", {"code": "[0] * 2_000_000"})
    rival.repeat(lambda: large)


def requests(rival: Rival) -> None:
    large = rival.request("run_python", {"code": "1", "params": {"rows": [0] * 5_000_000}})
    rival.repeat(lambda: large)


def arguments(rival: Rival) -> None:
    large = rival.request("execute_code", {"language": "python", "code": "1", "args": ["a" * 50] * 262_144})
    rival.repeat(lambda: large)


def code(rival: Rival) -> None:
    large = rival.request("run_python", {"code": "# a line\r\n" * 1_200_000})
    rival.repeat(lambda: large)


LOADS: dict[str, Callable[[Rival], None]] = {
    "has 64 long calls": slots,
    "has 64 calls to one session": session,
    "holds 900 unfinished requests": connections,
    "floods with refused calls": history,
    "fills the disk": disk,
    "returns two million items": results,
    "sends five million items": requests,
    "sends 262,144 arguments": arguments,
    "sends 12 MB of code": code,
}


def callers(lab: Lab) -> Iterator[Line]:
    for name, load in LOADS.items():
        # The disk counts as full after 512 MiB, however large it is.
        space = os.statvfs(lab.folder)
        floor = f'min_free_disk = "{space.f_bavail * space.f_frsize - (512 << 20)}B"\n' if load is disk else ""
        lab.configure(floor + web.LISTEN)
        side = ours.socket(lab, programs.python)
        side()
        rival = multiprocessing.get_context("fork").Process(target=load, args=(Rival(lab),))
        rival.start()
        time.sleep(0.3)
        (figure,) = in_turn([side], lab.rounds(ROUNDS), PACE, warm_up=0)
        if not rival.is_alive():
            figure = Failure("the other caller's load ended early")
        rival.kill()
        rival.join()
        lab.stop_all()
        # Of fewer than 100 calls, the 99th percentile is the slowest.
        slowest = figure if isinstance(figure, Failure) else figure.p99 or 0
        yield Line.at_most(f"slowest Python call while another caller {name}", slowest, BOUND_MS, "ms")
