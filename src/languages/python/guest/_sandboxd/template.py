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

CLONE_VM, CLONE_VFORK = 0x100, 0x4000
# Every fork copies the page tables of these stacks, on which only a few calls of libc run.
STACK_WORDS = 1 << 13

# These calls keep the interpreter's lock, so that a fork finds it in a known state.
libc = ctypes.PyDLL(None)
libc.syscall.restype = ctypes.c_long
ruleset = ctypes.c_long()
numbers: dict[int, ctypes.c_ulong] = {}

# A child would copy each page on which it freed something.
kept: list[object] = []


def words(values: list[int]) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def number(value: int) -> ctypes.c_ulong:
    return numbers.setdefault(value, ctypes.c_ulong(value))


def argument(kind: str, value: Any) -> Any:
    if kind == "filter":
        kept.append(instructions := words(value))
        return words([len(value), ctypes.addressof(instructions)])
    return ruleset if kind == "ruleset" else words(value) if kind == "words" else number(value)


class Context(ctypes.Structure):
    """`ucontext_t`, which starts alike on x86-64 and AArch64."""

    _fields_ = (
        ("flags", ctypes.c_ulong),
        ("link", ctypes.c_void_p),
        ("stack", ctypes.c_void_p),
        ("stack_flags", ctypes.c_int),
        ("stack_size", ctypes.c_size_t),
        ("registers", ctypes.c_longdouble * 512),
    )


def new_stack() -> tuple[int, int]:
    """Its bottom, and its size."""
    kept.append(stack := (ctypes.c_uint64 * STACK_WORDS)())
    return ctypes.addressof(stack), ctypes.sizeof(stack)


def new_context(then: Context) -> Any:
    """A context with a stack of its own, which goes on with `then` once its function returns."""
    kept.append(context := Context())
    libc.getcontext(ctypes.byref(context))
    context.link = ctypes.addressof(then)
    context.stack, context.stack_size = new_stack()
    return ctypes.byref(context)


def orphan_maker() -> Callable[[], None]:
    """A function that returns twice, like `fork`. The child is an orphan, and leads a new session.

    Only a process inside a pid namespace can leave a child for its init to adopt. That go-between borrows our memory,
    as after vfork(2), which saves a whole copy. So it can run no Python: it calls daemon(3), whose child resumes us.
    """
    kept.append(caller := Context())
    resume, start, go_between = ctypes.byref(caller), new_context(caller), new_context(caller)
    flags = number(CLONE_VM | CLONE_VFORK | _signal.SIGCHLD)
    call_clone = (start, libc.clone, 4, libc.setcontext, number(sum(new_stack())), flags, go_between)
    call_daemon = (go_between, libc.daemon, 2, number(1), number(1))
    make, swap = libc.makecontext, libc.swapcontext

    def make_orphan() -> None:
        # A context serves once.
        make(*call_daemon)
        make(*call_clone)
        swap(resume, start)

    return make_orphan


def serve(prepare: Callable[[list[str]], None]) -> None:
    """Returns only in a child, which is then confined and has the sandbox's streams."""
    socket = _socket.socket(fileno=SOCKET)
    orders = json.loads(socket.recv(1 << 18))
    steps = [(number(call), *(argument(*arg.popitem()) for arg in args)) for call, args in orders["steps"]]
    confined = bytes(orders["confined"])
    cwd = os.getcwd()
    make_orphan = orphan_maker()
    setns, syscall = libc.setns, libc.syscall
    before_fork, after_fork = ctypes.pythonapi.PyOS_BeforeFork, ctypes.pythonapi.PyOS_AfterFork_Child
    kept.append((socket, orders, steps, make_orphan))
    prepare(orders["imports"])
    # Free pages would cost each child a mapping too. Only glibc has this.
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)

    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    space = _socket.CMSG_SPACE(4 * (2 + STREAMS + NAMESPACES))
    while True:
        _, rights, _, _ = socket.recvmsg(8, space)
        if not rights:
            os._exit(0)
        fds = memoryview(rights[0][2]).cast("i").tolist()
        if setns(fds[-NAMESPACES], 0) == 0:
            make_orphan()
            if os.getsid(0) == os.getpid():
                break
        os.closerange(min(fds), max(fds) + 1)

    try:
        for namespace in fds[1 - NAMESPACES :]:
            if setns(namespace, 0):
                os._exit(1)
        # What `os.fork` would have done: renew the interpreter's locks, and run the hooks of modules.
        before_fork()
        after_fork()
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        gate, ruleset.value, *streams = fds[:-NAMESPACES]
        for step in steps:
            if (listener := syscall(*step)) < 0:
                os._exit(1)
        # A symlink on the way would leave the imports with the wrong idea of where they are.
        os.chdir(cwd)
        if os.getcwd() != cwd:
            os._exit(1)
        os.dup2(gate, SOCKET)
        socket.sendmsg([confined], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
        if not os.read(socket.detach(), 1):
            os._exit(1)
        for place, stream in enumerate(streams):
            os.dup2(stream, place)
        os.closerange(STREAMS, max(listener, *fds) + 1)
    except BaseException:
        os._exit(1)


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
