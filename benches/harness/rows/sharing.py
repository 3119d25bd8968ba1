"""The CPU that calls need on each thread and process that they have in common, which bounds the rate on a large host."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .. import ours, programs
from ..lab import Lab
from ..measure import Side
from ..results import Failure, Line

BOUND_MS = 0.1

# What the defaults come to on a host with 16 cores. Threads and templates start with load, on any number of cores.
LARGE_HOST = "threads = 16\nmax_concurrent = 64\nmax_parked = 128\nmemory_budget = '128GiB'"
CLIENTS = 64

Clocks = dict[tuple[str, int], int]


def _children(pid: int) -> list[int]:
    with suppress(OSError):
        return [
            int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
    return []


def _clocks(daemon: int) -> Clocks:
    """Nanoseconds, by role and id. Sandboxes show among the templates, but none lasts from one reading to the next."""
    tasks = {}
    for task in Path(f"/proc/{daemon}/task").iterdir():
        with suppress(OSError):
            is_loop = int(task.name) == daemon or (task / "comm").read_text().startswith("loop-")
            tasks["event loop" if is_loop else "worker thread (history, walks)", int(task.name)] = task
    for launcher in _children(daemon):
        tasks["launcher", launcher] = Path(f"/proc/{launcher}")
        for nested in _children(launcher):
            tasks["template's launcher", nested] = Path(f"/proc/{nested}")
            tasks |= {("template", child): Path(f"/proc/{child}") for child in _children(nested)}
    clocks = {}
    for key, folder in tasks.items():
        with suppress(OSError):
            clocks[key] = int((folder / "schedstat").read_text().split()[0])
    return clocks


def _drive(clients: list[Side], each: int) -> None:
    with ThreadPoolExecutor(len(clients)) as threads:
        list(threads.map(lambda side: [side() for _ in range(each)], clients))


def shared_cpu(lab: Lab) -> Iterator[Line]:
    lab.configure(LARGE_HOST)
    clients = [ours.socket(lab, programs.python) for _ in range(CLIENTS)]
    for side in clients:
        side()
    each = lab.rounds(20)
    _drive(clients, max(each // 2, 4))
    before = _clocks(lab.daemon.pid)
    _drive(clients, each)
    after = _clocks(lab.daemon.pid)

    by_role: dict[str, list[float]] = {}
    for (role, task), nanoseconds in after.items():
        if (role, task) in before or role != "template":
            by_role.setdefault(role, []).append((nanoseconds - before.get((role, task), 0)) / 1e6 / (each * CLIENTS))
    if "template" not in by_role:
        raise Failure("no template served the calls")
    for role, times in by_role.items():
        work = f"CPU of a call on the busiest {role}; {len(times)} of them take {sum(times):.2f} ms in all"
        yield Line.at_most(work, max(times), BOUND_MS, "ms")
