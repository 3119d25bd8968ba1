"""Calls over Unix sockets, which `sandboxctl mcp connect` hands out.

That process finds the daemon, or is the engine itself. A connection carries one call at a time, so calls need no lock,
and hanging up cancels just one.
"""

from __future__ import annotations

import atexit
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from ._mcp import ToolCall
from ._results import Result, SandboxError
from ._steps import Ready, Steps

MAX_IDLE = 8
READ_SIZE = 64 << 10
FD_SIZE = 4

# In seconds. An engine gives its sessions a few to write out their files.
EXIT_TIMEOUT = 15


def _find_programs() -> str | None:
    """The folder in which the installer put the wheel's programs: under a prefix, or with `--target`."""
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    for relative in ["bin", "../../../bin"]:
        folder = os.path.normpath(os.path.join(packages, relative))
        if os.path.isfile(os.path.join(folder, "sandboxctl")):
            return folder
    return None


class _Broker:
    """One `sandboxctl mcp connect`. It ends with the process that started it, and serves its forks until then."""

    def __init__(self, flags: tuple[str, ...]) -> None:
        folder = _find_programs()
        env = dict(os.environ)
        if folder:
            # The Python, deno and uv of a venv that is not activated.
            env["PATH"] = os.pathsep.join([*os.get_exec_path(), folder])
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.owner = os.getpid()
        self.has_ended = False
        with theirs:
            try:
                # In a session of its own, since Ctrl-C at a terminal must cancel only a call.
                self.process = subprocess.Popen(
                    [os.path.join(folder or "", "sandboxctl"), "mcp", "connect", *flags],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    env=env,
                    start_new_session=True,
                )
            except OSError as error:
                self.socket.close()
                raise SandboxError(f"cannot start sandboxctl: {error}\nhint: install the wheel again") from None

    def connect(self) -> Steps[socket.socket]:
        """Any answer suits any request, so threads and forks may take each other's."""
        text = b""
        ancillary: list[tuple[int, int, bytes]] = []
        with self.socket.dup() as own, suppress(ConnectionError):
            while True:
                with suppress(BlockingIOError):
                    own.send(b"\0", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
                    break
                yield Ready(own, write=True)
            while True:
                with suppress(BlockingIOError):
                    flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
                    text, ancillary, _, _ = own.recvmsg(READ_SIZE, socket.CMSG_SPACE(FD_SIZE), flags)
                    break
                yield Ready(own)
        for _, _, number in ancillary:
            connection = socket.socket(fileno=int.from_bytes(number, sys.byteorder))
            connection.setblocking(False)
            return connection
        if text == b"\0":
            raise SandboxError("cannot reach the engine: this process has too many open files")
        if not text:
            self.has_ended = True
        raise SandboxError(text.decode(errors="replace") or "sandboxctl has ended; any message is on standard error")

    def is_running(self) -> bool:
        return not self.has_ended and (self.owner != os.getpid() or self.process.poll() is None)

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.socket.shutdown(socket.SHUT_WR)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(EXIT_TIMEOUT)
        self.socket.close()


class SocketTransport:
    def __init__(self, flags: tuple[str, ...]) -> None:
        self._flags = flags
        self._broker: _Broker | None = None
        self._lock = threading.Lock()
        self._idle: list[socket.socket] = []

    def call(self, call: ToolCall) -> Steps[Result]:
        connection = self._take_idle() or (yield from self._connect())
        try:
            with suppress(ConnectionError):
                yield from _send(connection, call.request + b"\n")
            with suppress(ConnectionError):
                yield from _receive(connection, call)
        finally:
            if call.result and len(self._idle) < MAX_IDLE:
                self._idle.append(connection)
            else:
                # A fork may hold a copy, so closing it is not enough to hang up.
                with connection, suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        if not call.result:
            # If the engine could not start, the answer to this has the cause.
            (yield from self._connect()).close()
            raise SandboxError("the engine closed the connection during the call")
        return call.result

    def _take_idle(self) -> socket.socket | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            try:
                connection.recv(1)
            except BlockingIOError:
                return connection
            except ConnectionError:
                pass
            connection.close()

    def _connect(self) -> Steps[socket.socket]:
        with self._lock:
            if not self._broker or not self._broker.is_running():
                self._broker = _Broker(self._flags)
            broker = self._broker
        return broker.connect()

    def forget_connections(self) -> None:
        self._lock = threading.Lock()
        while self._idle:
            self._idle.pop().close()

    def stop(self) -> None:
        self.forget_connections()
        if self._broker:
            self._broker.stop()
            self._broker = None


def _send(connection: socket.socket, data: bytes) -> Steps[None]:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[connection.send(rest, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            yield Ready(connection, write=True)


def _receive(connection: socket.socket, call: ToolCall) -> Steps[None]:
    """Returns once the call has its result, or the connection ends."""
    line = bytearray()
    while not call.result:
        yield Ready(connection)
        chunk = connection.recv(READ_SIZE)
        if not chunk:
            return
        *ends, start = chunk.split(b"\n")
        for end in ends:
            line += end
            yield from call.receive(line)
            line.clear()
        line += start


_transports: dict[tuple[str, ...], SocketTransport] = {}


def transport_for(flags: tuple[str, ...]) -> SocketTransport:
    """Calls with the same flags share an engine."""
    return _transports.get(flags) or _transports.setdefault(flags, SocketTransport(flags))


def _after_fork() -> None:
    for transport in _transports.values():
        transport.forget_connections()


@atexit.register
def _stop_all() -> None:
    for transport in list(_transports.values()):
        transport.stop()


os.register_at_fork(after_in_child=_after_fork)
