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
from ._steps import Ready, Steps, blocking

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

    def __init__(self, flags: tuple[str, ...], cwd: str | None) -> None:
        folder = _find_programs()
        self._argv = [os.path.join(folder or "", "sandboxctl"), "mcp", "connect", *flags]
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
                    self._argv,
                    cwd=cwd,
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
        if text:
            raise SandboxError(text.decode(errors="replace"))
        self.has_ended = True
        raise SandboxError((yield from blocking(self._cause_of_end)))

    def _cause_of_end(self) -> str:
        """Its errors went to our standard error, so wrong flags are tried once more for the message."""
        tried = subprocess.run(self._argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        cause = tried.stderr.decode(errors="replace").partition("\n\n")[0].strip()
        return f"sandboxctl has ended: {cause}" if cause else "sandboxctl has ended"

    def is_running(self) -> bool:
        return not self.has_ended and (self.owner != os.getpid() or self.process.poll() is None)

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.socket.shutdown(socket.SHUT_WR)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(EXIT_TIMEOUT)
        self.socket.close()


class SocketTransport:
    def __init__(self, flags: tuple[str, ...], cwd: str | None) -> None:
        self._flags = flags
        self._cwd = cwd
        self._broker: _Broker | None = None
        self._lock = threading.Lock()
        self._idle: list[socket.socket] = []

    def call(self, call: ToolCall) -> Steps[Result]:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                break
            if (yield from self._exchange(connection, call)):
                return (yield from self._result_of(call))
        yield from self._exchange((yield from self._connect()), call)
        return (yield from self._result_of(call))

    def _exchange(self, connection: socket.socket, call: ToolCall) -> Steps[bool]:
        """False if the engine had closed the connection, and so did not get the request."""
        unsent = memoryview(call.request)
        try:
            while unsent:
                try:
                    unsent = unsent[connection.send(unsent, socket.MSG_NOSIGNAL) :]
                except BlockingIOError:
                    yield Ready(connection, write=True)
                except ConnectionError:
                    # It may have left its reason.
                    break
            yield from _receive(connection, call)
        except ConnectionError:
            pass
        finally:
            if call.result and len(self._idle) < MAX_IDLE:
                self._idle.append(connection)
            else:
                # A fork may hold a copy, so closing it is not enough to hang up.
                with connection, suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        return not unsent

    def _result_of(self, call: ToolCall) -> Steps[Result]:
        if not call.result:
            # If the engine could not start, the answer to this has the cause.
            (yield from self._connect()).close()
            raise SandboxError("the engine closed the connection during the call")
        return call.result

    def _connect(self) -> Steps[socket.socket]:
        with self._lock:
            if not self._broker or not self._broker.is_running():
                self._broker = _Broker(self._flags, self._cwd)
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


_transports: dict[tuple[tuple[str, ...], str | None], SocketTransport] = {}


def transport_for(flags: tuple[str, ...], cwd: str | None) -> SocketTransport:
    """Calls with the same flags, given in the same folder, share an engine."""
    key = (flags, cwd)
    return _transports.get(key) or _transports.setdefault(key, SocketTransport(flags, cwd))


def _after_fork() -> None:
    for transport in _transports.values():
        transport.forget_connections()


@atexit.register
def _stop_all() -> None:
    for transport in list(_transports.values()):
        transport.stop()


os.register_at_fork(after_in_child=_after_fork)
