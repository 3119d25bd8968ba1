"""What one row works in: a folder, a config, and servers that end with the row."""

from __future__ import annotations

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .client import Client
from .process import PATIENCE, end_descendants
from .results import Failure
from .setup import PYTHON, Places


@dataclass(frozen=True)
class Daemon:
    pid: int
    socket: Path


class Lab:
    def __init__(self, places: Places, folder: Path, scale: float) -> None:
        self.places, self.folder, self.scale = places, folder, scale
        self.sandboxctl = places.built("sandboxctl")
        self.log = folder / "log"
        self.cleanup = ExitStack()

    def rounds(self, full: int) -> int:
        return max(round(full * self.scale), min(full, 2))

    def seconds(self, full: float) -> float:
        return max(full * self.scale, 1)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def configure(self, settings: str = "", *, keep_state: bool = False, **policies: str) -> None:
        """Sets the config of engines started from now on. It is the default, but for the runtimes' paths."""
        for name, text in policies.items():
            self.write(f"config/sandboxd/policies/{name}.toml", text)
        paths = {"python": PYTHON, "deno": self.places.tool("deno"), "go": self.places.tool("go")}
        runtimes = "".join(f'{name} = "{path}"\n' for name, path in paths.items())
        names = ["strict", "standard", *policies]
        self.write("config/sandboxd/sandboxd.toml", f"policies = {names}\n{settings}\n[runtimes]\n{runtimes}")
        os.environ["XDG_CONFIG_HOME"] = str(self.folder / "config")
        os.environ["SANDBOXD_STATE_DIR"] = str((self.places.kept if keep_state else self.folder) / "state")

    def start(self, *argv: str | Path) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self.cleanup.callback(_stop, process)
        return process

    def over_stdio(self, *argv: str | Path) -> Client:
        process = self.start(*argv)
        assert process.stdin and process.stdout
        return Client(process.stdout.fileno(), process.stdin.fileno())

    def start_daemon(self, *command: str | Path) -> Daemon:
        """By default, the `sandboxd` that is being measured."""
        path = self.folder / "socket" / "mcp.sock"
        path.parent.mkdir(exist_ok=True)
        process = self.start(*(command or [self.places.built("sandboxd")]), "--socket", path)
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(path)) == 0:
                    return Daemon(process.pid, path)
            time.sleep(0.001)
        raise Failure(f"sandboxd did not start: {self.log.read_text()[-300:]}")

    @cached_property
    def daemon(self) -> Daemon:
        return self.start_daemon()

    def connect(self, daemon: Daemon | None = None) -> Client:
        connection = self.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str((daemon or self.daemon).socket))
        return Client(connection.fileno(), connection.fileno()).initialized()

    def stop_all(self) -> None:
        """Leaves the machine to whatever is measured next."""
        self.cleanup.close()
        vars(self).pop("daemon", None)
        end_descendants()


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=5)


@contextmanager
def open_lab(places: Places, name: str, scale: float) -> Iterator[Lab]:
    lab = Lab(places, places.scratch / name, scale)
    lab.configure()
    os.chdir(lab.folder)
    try:
        yield lab
    finally:
        lab.stop_all()
