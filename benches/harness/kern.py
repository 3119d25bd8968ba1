"""kern-mcp, the fastest peer that gives each MCP call a new sandbox. It runs with its default settings."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

from . import user
from .client import Client
from .lab import Lab
from .measure import Side
from .process import output
from .programs import Program, Source
from .results import Failure
from .setup import Places

NAME = "kern-mcp"
IMAGE = "sandboxd-bench"


@cache
def _as_user(places: Places) -> list[str | Path]:
    """What goes before its commands, since it needs an ordinary user."""
    if user.MEASURER != 0:
        return []
    home, run = places.peers / f"home-{user.UID}", places.scratch / "kern"
    for folder in (home, run):
        folder.mkdir(0o700, exist_ok=True)
        os.chown(folder, user.UID, -1)
    ids = [f"--reuid={user.UID}", f"--regid={user.UID}", "--clear-groups"]
    return ["/usr/bin/setpriv", *ids, "env", f"HOME={home}", f"XDG_RUNTIME_DIR={run}", f"TMPDIR={run}"]


@cache
def make_image(places: Places) -> None:
    root = places.peers / "root"
    if not (places.tool("kern").exists() and root.exists()):
        raise Failure("not installed; see the warning from benches/install")
    kern = [*_as_user(places), places.tool("kern")]
    if IMAGE not in output(*kern, "images"):
        output(*kern, "box", "seed", "-d", "--rootfs", root, "--", "sleep", "120")
        output(*kern, "commit", "seed", IMAGE)
        output(*kern, "stop", "seed")
    os.environ["KERN_MCP_IMAGE"] = IMAGE


def connect(lab: Lab) -> Client:
    """It serves one client on stdio, so each client has a server of its own."""
    make_image(lab.places)
    return lab.over_stdio(*_as_user(lab.places), lab.places.tool(NAME)).initialized()


def run(client: Client, *programs: Program) -> float:
    seconds, results = client.call("run_code", [{"code": program.code} for program in programs])
    for program, result in zip(programs, results):
        text = result["content"][-1]["text"]
        answer, found = re.subn(r"\s*\[exit 0 in kern [^]]*\]$", "", text)
        if result["isError"] or not found:
            raise Failure(text[-300:])
        program.check(answer)
    return seconds


def side(lab: Lab, source: Source) -> Side:
    client = cache(lambda: connect(lab))
    return lambda: run(client(), source())
