"""What an interpreter needs in order to serve one call after another."""

from __future__ import annotations

import _signal
import importlib
import linecache
import site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Session:
    def __init__(self) -> None:
        self.calls = 0
        self.busy = False
        self.loop: Any = None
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
