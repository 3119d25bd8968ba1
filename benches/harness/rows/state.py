"""Large workspaces."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import ours, programs, usage, web
from ..lab import Lab
from ..measure import during, in_turn
from ..process import output, timed
from ..programs import Program
from ..results import Failure, Line
from .common import PACE, pair

# Fast enough to land several calls within a short load, and slow enough for the pool.
PROBES = 10


def _disturbance(lab: Lab, what: str, load: Callable[[], object], pause: float) -> Iterator[Line]:
    """Repeats `load`, beside small calls in another workspace."""
    trivial = ours.socket(lab, programs.python)
    [quiet] = in_turn([trivial], lab.rounds(20), PROBES)
    before = usage.megabytes(lab.daemon.pid, "VmRSS")
    usage.reset_peak(lab.daemon.pid)

    def repeat() -> None:
        end = time.monotonic() + min(lab.seconds(3), 30)
        while time.monotonic() < end:
            load()
            time.sleep(pause)

    loaded = during(repeat, trivial, PROBES)
    yield Line(f"a call during {what}", loaded, "with nothing else", quiet, 0.8)
    growth = loaded if isinstance(loaded, Failure) else usage.megabytes(lab.daemon.pid, "VmHWM") - before
    yield Line.at_most(f"the daemon's growth during {what}", growth, 5, "MB")


def big_copy(lab: Lab) -> Iterator[Line]:
    content, file = os.urandom(10**6) * 100, lab.folder / "upload"
    file.write_bytes(content)
    copy = ours.ctl(lab, "workspace", "cp", file, "big:upload")
    yield from _disturbance(lab, "a 100 MB `workspace cp`", lambda: output(*copy), 0)
    proof = Program("shell", "sha256sum <upload", f"{hashlib.sha256(content).hexdigest()}  -")
    ours.run(lab.connect(), proof, workspace="big")


def http_files(lab: Lab) -> Iterator[Line]:
    lab.configure(web.LISTEN)
    client, url = web.Files(lab), "/api/v1/workspaces/big/files/data"
    source, target = lab.folder / "source", lab.folder / "target"
    lab.cleanup.callback(source.unlink)
    with source.open("wb") as file:
        for _ in range(500):
            file.write(os.urandom(10**6))
        os.fsync(file.fileno())

    def check_and_remove(seconds: float) -> float:
        output("/usr/bin/cmp", source, target)
        target.unlink()
        return seconds

    def download() -> float:
        seconds = client.download(url, target)
        client.delete(url)
        return check_and_remove(seconds)

    def copy() -> float:
        return check_and_remove(timed(["/bin/cp", "--reflink=never", source, target])[0])

    up, down, copied = in_turn([lambda: client.upload(source, url), download, copy], lab.rounds(7), warm_up=1)
    yield Line("a 500 MB upload over HTTP", up, "`cp`", copied, 0.5)
    yield Line("a 500 MB download over HTTP", down, "`cp`", copied, 0.5)

    def round_trip() -> None:
        client.upload(source, url)
        client.download(url, Path(os.devnull))
        client.delete(url)

    yield from _disturbance(lab, "those transfers", round_trip, 0)


def many_files(lab: Lab) -> Iterator[Line]:
    fill = "for d in {1..50}; do mkdir $d && seq 1000 | split -l 1 -a 3 - $d/; done; find . -type f | wc -l"
    ours.run(lab.connect(), Program("shell", fill, 50_000), workspace="big")

    def writing() -> Program:
        n = programs.fresh()
        return Program("python", f"open('note', 'w').write('{n}')\nprint({n} + 1)", n + 1)

    big, small = (ours.socket(lab, writing, workspace=name) for name in ("big", "small"))
    yield from _disturbance(lab, "calls in a 50,000-file workspace", big, 1 / PACE)
    yield from pair("a call that writes, among 50,000 files", big, "in an empty workspace", small, None, lab.rounds(12))
