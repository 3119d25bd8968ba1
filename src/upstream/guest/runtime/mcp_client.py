"""Calls upstream tools through the daemon, which holds the servers and their keys.

A request is a line, and a reply is a line with its kind and length, then that many bytes.
"""

from __future__ import annotations

import _socket
import json
import os
import sys
from _weakref import ref

from . import exceptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Semaphore
    from collections.abc import Generator
    from typing import Any

    from .wrappers import Arguments

BROKER = ("127.0.0.1", 4)
# The daemon works on no more than this many of a run's calls, so more connections would only wait.
MOST_AT_ONCE = 16
FAILURES = {
    b"not_found": exceptions.ToolNotFoundError,
    b"denied": exceptions.ToolDeniedError,
    b"invalid": exceptions.SchemaValidationError,
    b"timeout": exceptions.ToolTimeoutError,
    b"unreachable": exceptions.ServerConnectionError,
}

# By pid, so that a forked child never shares its parent's connection.
_spare: dict[int, _socket.socket] = {}
_turns: dict[ref[AbstractEventLoop], Semaphore] = {}


def as_dict(params: Any) -> dict[str, Any]:
    """Takes a mapping, one of our `Params`, or a Pydantic model."""
    if hasattr(params, "model_dump"):
        params = params.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dict(params or {})


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return as_dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # By name, so that no library is imported to ask.
    bases = {base.__name__ for base in type(value).__mro__}
    if "Enum" in bases:
        return value.value
    if bases & {"UUID", "datetime64"}:
        return str(value)
    if "Decimal" in bases:
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, (set, frozenset, range)):
        return list(value)
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"a tool's arguments must be JSON, which {type(value).__name__} is not")


_encode = json.JSONEncoder(default=_plain, allow_nan=False, separators=(",", ":")).encode


class _Exchange:
    """One request. Iterating sends it, and yields whenever the reply has to be waited for."""

    def __init__(self, verb: str, name: str = "", params: Arguments | None = None) -> None:
        if "\t" in name or "\n" in name:
            raise exceptions.ToolNotFoundError(f"there is no tool {name!r}")
        self.request = f"{verb}\t{name}\t{_encode(as_dict(params))}\n".encode()
        self.result: Any = None

    def steps(self) -> Generator[int, None, None]:
        connection = _spare.pop(os.getpid(), None) or _connect()
        try:
            connection.sendall(self.request)
            reply, end, size = bytearray(), 0, -1
            while len(reply) != size:
                yield connection.fileno()
                chunk = connection.recv(1 << 16)
                if not chunk:
                    raise exceptions.ServerConnectionError("the daemon closed the connection")
                reply += chunk
                if not end and (end := reply.find(b"\n") + 1):
                    kind, length = bytes(reply[:end]).split()
                    size = end + int(length)
        except BaseException:
            connection.close()
            raise
        if _spare.setdefault(os.getpid(), connection) is not connection:
            connection.close()
        body = reply[end:].decode()
        if kind not in (b"json", b"text"):
            raise FAILURES.get(kind, exceptions.ToolExecutionError)(body)
        self.result = json.loads(body) if kind == b"json" else body

    def block(self) -> Any:
        for _ in self.steps():
            pass
        return self.result

    async def wait(self) -> Any:
        asyncio = sys.modules.get("asyncio")
        loop = asyncio and asyncio._get_running_loop()
        if not (asyncio and loop):
            return self.block()
        turns = _turns.get(ref(loop)) or _turns.setdefault(ref(loop, _turns.pop), asyncio.Semaphore(MOST_AT_ONCE))
        async with turns:
            steps = self.steps()
            try:
                for fd in steps:
                    readable = loop.create_future()
                    loop.add_reader(fd, _settle, readable)
                    try:
                        await readable
                    finally:
                        loop.remove_reader(fd)
            finally:
                steps.close()
        return self.result


def _settle(future: Any) -> None:
    if not future.done():
        future.set_result(None)


def _connect() -> _socket.socket:
    connection = _socket.socket()
    connection.settimeout(None)
    connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    if connection.connect_ex(BROKER):
        connection.close()
        raise exceptions.ServerConnectionError("upstream tools can be called only from inside a sandboxd run")
    return connection


async def call_mcp_tool(tool_identifier: str, params: Arguments | None = None, **_: Any) -> Any:
    """Calls `server__tool`, once: options that ask for retries are ignored."""
    return await _Exchange("call", tool_identifier, params).wait()


def call_mcp_tool_sync(tool_identifier: str, params: Arguments | None = None) -> Any:
    """As `call_mcp_tool`, for code that is not async."""
    return _Exchange("call", tool_identifier, params).block()


class Tool(dict):  # type: ignore[type-arg]
    """A tool's MCP definition, with its `server` and its full `id`. Its keys are attributes too."""

    def __getattr__(self, key: str) -> Any:
        if key not in self and key not in ("outputSchema", "annotations"):
            raise AttributeError(key)
        return self.get(key)


def list_tools_sync() -> list[Tool]:
    return [Tool(each) for each in _Exchange("list").block()]


class McpClientManager:
    """The daemon starts and stops the servers, so there is nothing to initialize or clean up."""

    async def initialize(self, config_path: object = None) -> None:
        pass

    async def call_tool(self, tool_identifier: str, params: Arguments | None = None, **_: Any) -> Any:
        return await call_mcp_tool(tool_identifier, params)

    async def list_all_tools(self) -> list[Tool]:
        return [Tool(each) for each in await _Exchange("list").wait()]

    async def cleanup(self) -> None:
        pass


_manager = McpClientManager()


def get_mcp_client_manager() -> McpClientManager:
    return _manager


def load_wrappers(package: dict[str, Any]) -> None:
    """Has a server listed for the first time, and runs the `__init__.py` that then replaces its placeholder."""
    _Exchange("wrap", package["__name__"].rpartition(".")[2]).block()
    with open(package["__file__"], encoding="utf-8") as file:
        exec(file.read(), package)  # noqa: S102
