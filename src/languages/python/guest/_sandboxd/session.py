"""What an interpreter needs in order to serve one call after another."""

from __future__ import annotations

import _signal
import importlib
import linecache
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Session:
    def __init__(self) -> None:
        self.calls = 0
        self.busy = False
        self.loop: Any = None
        self.records: set[str] = set()
        _signal.signal(_signal.SIGINT, self.interrupt)

    def interrupt(self, *_: object) -> None:
        """The engine's SIGINT ends a call at its timeout. Between calls it has come too late."""
        if self.busy:
            self.busy = False
            raise KeyboardInterrupt

    def begin(self, source: bytes, packages_changed: bool) -> str:
        """Returns a file name for the code, so that an earlier call's functions keep their own lines."""
        self.calls += 1
        file = f"/code/call_{self.calls}.py"
        linecache.cache[file] = (len(source), None, source.decode().splitlines(keepends=True), file)
        if packages_changed:
            site.addsitedir(site.getusersitepackages())
        if packages_changed or b"import" in source:
            importlib.invalidate_caches()
        self.busy = True
        return file

    def note_packages(self) -> str | None:
        """A notice, if a package that has been imported was replaced since the last look."""
        folder = site.getusersitepackages()
        names = os.listdir(folder) if os.path.isdir(folder) else []
        earlier, self.records = self.records, {name for name in names if name.endswith(".dist-info")}
        replaced = {record.partition("-")[0] for record in earlier - self.records}
        stale = set()
        for record in self.records - earlier:
            file = f"{folder}/{record}/RECORD"
            if record.partition("-")[0] in replaced and os.path.isfile(file):
                with open(file, errors="replace") as files:
                    stale |= {line.partition("/")[0].partition(".")[0] for line in files} & sys.modules.keys()
        if not stale:
            return None
        return (
            f"this session has imported an earlier version of {', '.join(sorted(stale))}; close it to get the new one"
        )

    def end(self) -> None:
        self.busy = False

    def run_async(self, coroutine: Any) -> Any:
        """On one loop for the whole session, since connections and tasks belong to theirs."""
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def run_tasks_until_readable(self, descriptor: int) -> None:
        """Between calls the loop goes on, so that its servers answer and its tasks make progress."""
        if self.loop is None or self.loop.is_closed():
            return
        self.loop.add_reader(descriptor, self.loop.stop)
        try:
            self.loop.run_forever()
        finally:
            self.loop.remove_reader(descriptor)
