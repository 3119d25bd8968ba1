"""Lets blocking and async callers share all logic.

An operation is a generator that yields each thing that it must wait for. `run` waits in the calling thread, and
`run_async` on the event loop. Both close the generator if they are interrupted, so its `finally` blocks clean up.
"""

from __future__ import annotations

import select
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, cast

if TYPE_CHECKING:
    import asyncio
    import socket

T = TypeVar("T")


class Step(Protocol):
    def wait(self) -> None: ...

    async def wait_async(self) -> None: ...


Steps = Generator[Step, None, T]


def run(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps).wait()
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        steps.close()


async def run_async(steps: Steps[T]) -> T:
    try:
        while True:
            await next(steps).wait_async()
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        steps.close()


def _new_future() -> asyncio.Future[None]:
    # It takes longer to import than a first call does.
    import asyncio

    return asyncio.get_running_loop().create_future()


def _finish(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Ready:
    """Waits until a socket can be read, or written. An event loop takes only one such wait for each descriptor."""

    def __init__(self, connection: socket.socket, *, write: bool = False) -> None:
        self._fd = connection.fileno()
        self._write = write

    def wait(self) -> None:
        poller = select.poll()
        poller.register(self._fd, select.POLLOUT if self._write else select.POLLIN)
        poller.poll()

    async def wait_async(self) -> None:
        future = _new_future()
        loop = future.get_loop()
        (loop.add_writer if self._write else loop.add_reader)(self._fd, _finish, future)
        try:
            await future
        finally:
            (loop.remove_writer if self._write else loop.remove_reader)(self._fd)


class Callback:
    """Calls a function of the user's, which may be async for an async caller."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._function = function
        self._arguments = arguments

    def wait(self) -> None:
        try:
            self._function(*self._arguments)
        except StopIteration as error:
            # It would pass for the end of the operation.
            raise RuntimeError("`on_output` raised StopIteration") from error

    async def wait_async(self) -> None:
        returned = self._function(*self._arguments)
        if isinstance(returned, Awaitable):
            await returned


class _Blocking(Generic[T]):
    value: T
    error: Exception | None = None

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function

    def wait(self) -> None:
        try:
            self.value = self._function()
        except Exception as error:  # noqa: BLE001 - the operation raises it
            self.error = error

    async def wait_async(self) -> None:
        future = _new_future()

        def work() -> None:
            self.wait()
            # The loop may have closed since the caller gave up.
            with suppress(RuntimeError):
                future.get_loop().call_soon_threadsafe(_finish, future)

        # Not the loop's executor, whose few threads would bound how many calls can run at once.
        threading.Thread(target=work, daemon=True).start()
        await future


def blocking(function: Callable[[], T]) -> Steps[T]:
    """Calls a function that may block; for an async caller, on another thread."""
    step = _Blocking(function)
    yield step
    if step.error:
        raise step.error
    return step.value
