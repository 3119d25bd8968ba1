"""Usage: hogs.py KIND MEBIBYTES

Takes memory in one way, up to a bound, and prints a dot for each 128 KiB that it has got.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
DOT = 128 * KIB
BOUND = int(sys.argv[2]) * MIB
CHUNK = b"x" * MIB
libc = ctypes.CDLL(None, use_errno=True)
kept = []


def take(step, bound=BOUND):
    """Repeats `step`, which returns the bytes that it got."""
    total = 0
    while total < bound:
        got = step()
        os.write(1, b"." * ((total + got) // DOT - total // DOT))
        total += got


def heap():
    kept.append(bytearray(CHUNK))
    return MIB


def in_children(count, step):
    """Each holds its share until all have theirs."""
    done, tell = os.pipe()
    for _ in range(count):
        if os.fork() == 0:
            take(step, BOUND // count)
            os.close(tell)
            time.sleep(170)
            os._exit(0)
    os.close(tell)
    os.read(done, 1)


def into(fd):
    take(lambda: os.write(fd, CHUNK))


def forgotten(mapping):
    mapping.write(CHUNK)
    mapping.madvise(mmap.MADV_DONTNEED)
    kept.append(mapping)
    return MIB


def fill(send):
    total = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            total += send(CHUNK[: 64 * KIB])
    return total


def filled(sender, receiver):
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8 * MIB)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * MIB)
    sender.setblocking(False)
    kept.extend([sender, receiver])
    return fill(sender.send)


def plain():
    take(heap)


def workers():
    in_children(4, heap)


def small_processes():
    in_children(BOUND // (4 * MIB), heap)


def orphaned_threads():
    def work():
        while "zombie" not in Path("/proc/self/status").read_text():
            time.sleep(0.01)
        take(heap)
        os._exit(0)

    threading.Thread(target=work).start()
    libc.pthread_exit(0)


def non_dumpable():
    set_dumpable = 4
    assert libc.prctl(set_dumpable, 0, 0, 0, 0) == 0
    in_children(4, heap)


def tmpfs():
    into(os.open("/tmp/hog", os.O_WRONLY | os.O_CREAT))


def memfd():
    into(os.memfd_create("hog"))


def sealable():
    fd = os.memfd_create("hog", os.MFD_ALLOW_SEALING)
    os.write(fd, CHUNK)
    return fd


def sealable_memfd():
    into(sealable())


def memfds_in_flight():
    sender, receiver = socket.socketpair()

    def step():
        fds = [sealable() for _ in range(4)]
        socket.send_fds(sender, [b"x"], fds)
        for fd in fds:
            os.close(fd)
        return 4 * MIB

    take(step)
    receiver.close()


def shared_and_touched_by_children():
    """The pages end up in no process's figures, and the faults in no process's count."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    mapping = mmap.mmap(-1, BOUND)

    def step():
        if os.fork() == 0:
            mapping.write(CHUNK)
            os._exit(0)
        with contextlib.suppress(ChildProcessError):
            os.wait()
        mapping.seek(MIB, os.SEEK_CUR)
        return MIB

    take(step)


def one_shared_mapping():
    mapping = mmap.mmap(-1, BOUND)
    take(lambda: forgotten(mapping))


def system_v():
    libc.shmat.restype = ctypes.c_void_p

    def step():
        segment = libc.shmget(0, MIB, 0o600)
        if segment < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        address = ctypes.c_void_p(libc.shmat(segment, None, 0))
        ctypes.memset(address, 1, MIB)
        libc.shmdt(address)
        return MIB

    take(step)


def shared_anonymous():
    take(lambda: forgotten(mmap.mmap(-1, MIB)))


def shared_and_non_dumpable():
    assert libc.prctl(4, 0, 0, 0, 0) == 0
    shared_anonymous()


def shared_and_mostly_unmapped():
    libc.mmap.restype = ctypes.c_void_p
    flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS

    def step():
        address = libc.mmap(None, 8 * MIB, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
        ctypes.memset(address, 1, 8 * MIB)
        assert libc.munmap(ctypes.c_void_p(address), 8 * MIB - mmap.PAGESIZE) == 0
        # A small request must not pass for the large one.
        mmap.mmap(-1, 1).close()
        return 8 * MIB

    take(step)


def dev_zero():
    zero = os.open("/dev/zero", os.O_RDWR)
    take(lambda: forgotten(mmap.mmap(zero, MIB)))


def unix_sockets():
    in_children(8, lambda: filled(*socket.socketpair()))


def closed_senders():
    def step():
        sender, receiver = socket.socketpair()
        with sender:
            return filled(sender, receiver)

    take(step)


def tcp_sockets():
    def step():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return filled(socket.create_connection(server.getsockname()), server.accept()[0])

    take(step)


def pipes():
    def step():
        _, writer = os.pipe2(os.O_NONBLOCK)
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, MIB)
        got = fill(lambda data: os.write(writer, data))
        os.close(writer)
        return got

    in_children(16, step)


globals()[sys.argv[1]]()
