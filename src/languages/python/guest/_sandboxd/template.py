"""Serves as a template: forks a child into each new sandbox, where it takes the steps that Rust worked out.

The template never sees a request. Init checks each child, by the kernel's account, before it may go on.
"""

from __future__ import annotations

import _signal
import _socket
import ctypes
import json
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# In a child, its requests come there.
SOCKET = 3
STREAMS, NAMESPACES = 5, 7
MADV_POPULATE_WRITE = 23
POLLIN = 1

# Mappings up to this size are copied whole, and larger ones only if they are mostly in use.
SMALL_MAPPING = 2 << 20
MAX_COPIED = 128 << 20
COPY_STEP = 256 << 10
MAPPING = re.compile(rb"(?ms)^(\w+)-(\w+) rw-p .*?^Anonymous: +(\d+)")

# These calls keep the interpreter's lock, so that a fork finds it in a known state.
libc = ctypes.PyDLL(None)
libc.syscall.restype = ctypes.c_long
ruleset = ctypes.c_long()


def words(values: list[int]) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def argument(kind: str, value: Any) -> Any:
    if kind == "filter":
        instructions = words(value)
        program = words([len(value), ctypes.addressof(instructions)])
        program.keep_alive = instructions
        return program
    return ruleset if kind == "ruleset" else words(value) if kind == "words" else ctypes.c_ulong(value)


def serve(prepare: Callable[[list[str]], None]) -> None:
    """Returns only in a child, which is then confined and has the sandbox's streams."""
    socket = _socket.socket(fileno=SOCKET)
    orders = json.loads(socket.recv(1 << 18))
    steps = [[ctypes.c_long(call), *(argument(*arg.popitem()) for arg in args)] for call, args in orders["steps"]]
    prepare(orders["imports"])
    cwd = os.getcwd()

    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    space = _socket.CMSG_SPACE(4 * (2 + STREAMS + NAMESPACES))
    setns, fork = libc.setns, libc.fork
    before_fork, after_fork = ctypes.pythonapi.PyOS_BeforeFork, ctypes.pythonapi.PyOS_AfterFork_Child
    while True:
        _, rights, _, _ = socket.recvmsg(8, space)
        if not rights:
            os._exit(0)
        fds = memoryview(rights[0][2]).cast("i").tolist()
        if setns(fds[-NAMESPACES], 0) == 0 and fork() == 0:
            # Only a process inside the namespace can leave a child for its init to adopt. It does no more than
            # that, since each page that it writes to is copied.
            if fork():
                os._exit(0)
            try:
                socket.detach()
                if any(setns(namespace, 0) for namespace in fds[1 - NAMESPACES :]):
                    os._exit(1)
                # What `os.fork` would have done: renew the interpreter's locks, and run the hooks of modules.
                before_fork()
                after_fork()
                return confine(fds, steps, bytes(orders["confined"]), cwd)
            except BaseException:
                os._exit(1)
        os.closerange(min(fds), max(fds) + 1)


def confine(fds: list[int], steps: list[list[Any]], confined: bytes, cwd: str) -> None:
    gate, ruleset.value, *streams = fds[:-NAMESPACES]
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    to_init = _socket.socket(fileno=gate)
    syscall = libc.syscall
    for step in steps:
        if (listener := syscall(*step)) < 0:
            os._exit(1)
    # A symlink on the way would leave the imports with the wrong idea of where they are.
    os.chdir(cwd)
    if os.getcwd() != cwd:
        os._exit(1)
    to_init.sendmsg([confined], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
    if not os.read(to_init.detach(), 1):
        os._exit(1)
    os.closerange(STREAMS, max(listener, *fds) + 1)


def used_mappings() -> list[tuple[int, int]]:
    """The start and end of each private, writable mapping that is worth copying."""
    with open("/proc/self/smaps", "rb") as smaps:
        found = MAPPING.findall(smaps.read())
    mappings = [(int(start, 16), int(end, 16), int(used) << 10) for start, end, used in found]
    return [(start, end) for start, end, used in mappings if end - start <= max(SMALL_MAPPING, 2 * used)]


def copy_pages() -> None:
    """Takes its own copy of the template's memory now, and not page by page during the call. A request ends that."""
    mappings = used_mappings()
    if sum(end - start for start, end in mappings) > MAX_COPIED:
        return
    request = (ctypes.c_int * 2)(SOCKET, POLLIN)
    for start, end in mappings:
        for step in range(start, end, COPY_STEP):
            if libc.poll(request, 1, 0):
                return
            libc.madvise(ctypes.c_void_p(step), ctypes.c_size_t(min(COPY_STEP, end - step)), MADV_POPULATE_WRITE)
