"""Installs and builds what is measured, and puts it where the measuring user can reach it."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import user

CHECKOUT = Path(__file__).resolve().parents[2]
PYTHON = Path("/usr/bin/python3").resolve()

# The name of the daemon that `--baseline` gives.
BASELINE = "sandboxd-baseline"

# What tells package managers of this machine's mirrors, proxies and certificates.
PASSED_ON = ("PIP_", "UV_", "PROXY", "CERT", "CA_BUNDLE")


@dataclass(frozen=True)
class Places:
    tools: Path
    peers: Path
    # Outlasts a run, for what is slow to make.
    kept: Path
    scratch: Path

    def built(self, name: str) -> Path:
        return self.scratch / "bin" / name

    def tool(self, name: str) -> Path:
        """The real binary. A missing one fails where it is run, and so only the sides that need it."""
        return Path(shutil.which(name) or self.tools / "bin" / name).resolve()


def _stdout(*argv: str | Path) -> str:
    done = subprocess.run(argv, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"error: {argv[0]} failed")
    return done.stdout.strip()


def _build() -> dict[str, Path]:
    cargo = "cargo build --release --locked --bins --bench library --message-format=json-render-diagnostics"
    messages = map(json.loads, _stdout(*cargo.split()).splitlines())
    return {each["target"]["name"]: Path(each["executable"]) for each in messages if each.get("executable")}


def _find(folder: Path) -> dict[str, Path]:
    programs = {name: folder / name for name in ("sandboxd", "sandboxctl")}
    if not all(path.is_file() for path in programs.values()):
        sys.exit(f"error: {folder} must hold sandboxd and sandboxctl")
    libraries = [path for path in folder.glob("deps/library-*") if not path.suffix]
    if libraries:
        programs["library"] = max(libraries, key=os.path.getmtime)
    return programs


def prepare(scratch: Path, binaries: Path | None, baseline: Path | None) -> Places:
    tools, peers = map(Path, _stdout(CHECKOUT / "benches/install").splitlines())
    programs = _find(binaries) if binaries else _build()
    if baseline:
        programs[BASELINE] = _find(baseline)["sandboxd"]
    places = Places(tools, peers, peers / f"home-{user.MEASURER}", scratch)
    os.umask(0o022)
    scratch.chmod(0o755)
    (scratch / "bin").mkdir()
    for name, path in programs.items():
        shutil.copyfile(path, places.built(name))
        places.built(name).chmod(0o755)
    shutil.copytree(CHECKOUT / "python/sandboxd", scratch / "sandboxd", copy_function=shutil.copyfile)
    _stdout(PYTHON, "-m", "compileall", "-qf", scratch / "sandboxd")
    (scratch / "run").mkdir(0o700)
    places.kept.mkdir(exist_ok=True)
    for folder in (scratch, scratch / "run", places.kept):
        os.chown(folder, user.MEASURER, -1)
    _take_turn(places.kept)
    return places


def _take_turn(kept: Path) -> None:
    lock = os.open(kept, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("waiting for another benchmark to finish", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)


def enter(places: Places) -> None:
    """Takes the user, environment and input that every side inherits."""
    passed = {name: value for name, value in os.environ.items() if any(mark in name.upper() for mark in PASSED_ON)}
    os.environ.clear()
    os.environ.update(
        passed,
        HOME=str(places.kept),
        PATH=f"{places.tools}/bin:/usr/bin:/bin:{places.peers}/kern/bin",
        LANG="C.UTF-8",
        TMPDIR=str(places.scratch),
        XDG_RUNTIME_DIR=str(places.scratch / "run"),
        DENO_DIR=str(places.scratch / "deno"),
        DENO_NO_UPDATE_CHECK="1",
        CGO_ENABLED="0",
        GOTOOLCHAIN="local",
        # With no session bus, kern gets no cgroup, and neither do we.
        KERN_ALLOW_UNCAPPED="1",
    )
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(places.scratch)
    user.become_measurer()
