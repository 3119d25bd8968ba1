"""Watches a trial of the imports that are to be done ahead, and ends it before one does what a script could tell.

An audit hook slows its process down for good, so a trial has a sandbox of its own, which serves no call.
"""

from __future__ import annotations

import gc
import os
import sys

from . import libraries
from .ending import OWN_DESCRIPTORS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Audit events that stay within the process or the sandbox's own network, or that lead to one which is checked.
HARMLESS = (
    "array.",
    "builtins.id",
    "code.",
    "compile",
    "cpython.",
    "ctypes.",
    "exec",
    "function.",
    "glob.",
    "marshal.",
    "object.",
    "os.putenv",
    "os.unsetenv",
    "os.walk",
    "pathlib.",
    "socket.__new__",
    "socket.bind",
    "sys._getframe",
)
READS = ("os.listdir", "os.scandir")
WRITES = ("os.mkdir", "os.remove")
SPAWNS = ("subprocess.Popen", "os.posix_spawn", "_posixsubprocess.fork_exec")
THREADS = ("_thread.start_new_thread", "_thread.start_joinable_thread")

# What is there does not change while a sandbox waits.
FIXED = ("/usr/", "/etc/", "/sys/", "/sandbox/", "/dev/null", "/dev/urandom", libraries.STANDARD)
CODE = (".py", ".pyc", ".so")
SCRATCH = "/code"


class Guard:
    """Any other audit event is fatal. An exception could be caught by the import."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.used_scratch = False
        self.is_watching = False

    def __enter__(self) -> Guard:  # noqa: PYI034
        self.is_watching = True
        sys.addaudithook(self.check)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_watching = False

    def suits_template(self) -> bool:
        """A template's children do not get its files, and would all get the same random numbers."""
        return not self.used_scratch and not has_private_generator()

    def check(self, event: str, args: tuple[Any, ...]) -> None:
        if not self.is_watching or event.startswith(HARMLESS):
            return
        if event == "os.listdir" and args[0] == self.folder:
            # `ahead.is_outdated` looks for what this would find.
            allowed = sys._getframe(1).f_globals["__name__"] == "importlib.metadata"
        else:
            allowed = self.allows(event, args)
        if not allowed:
            os._exit(1)

    def allows(self, event: str, args: tuple[Any, ...]) -> bool:
        if event == "import":
            # Only a native module comes with its path. Others are opened.
            return args[1] is None or libraries.is_known(args[1])
        if event == "open":
            return self.may_use(args[0], writes=bool(args[2] & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC)))
        if event in READS + WRITES:
            return self.may_use(args[0], writes=event in WRITES)
        # matplotlib lists the fonts, with a timer to say so if that is slow.
        return event in THREADS or event in SPAWNS and "fc-list" in str(args[:2])

    def may_use(self, file: Any, writes: bool) -> bool:
        if isinstance(file, int):
            return file >= OWN_DESCRIPTORS
        path = os.path.abspath(os.fsdecode(file or "."))
        if path.endswith(CODE):
            return not writes and libraries.is_known(path)
        if not writes and (path + "/").startswith(FIXED) and not (path + "/").startswith(self.folder + "/"):
            return True
        if not writes and path in sys.path and path != self.folder:
            return True
        self.used_scratch = True
        return is_in_scratch_home(path)


def is_in_scratch_home(path: str) -> bool:
    """Whether it is in a home that ends with the sandbox, and so in no view of the host."""
    if not (path + "/").startswith(os.environ["HOME"] + "/"):
        return False
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_dev == os.stat(SCRATCH).st_dev


def has_private_generator() -> bool:
    """Whether there is a source of random numbers that `ahead.reseed` does not know of."""
    random: Any = sys.modules.get("random")
    if not random:
        return False
    numpy: Any = sys.modules.get("numpy.random")
    kinds = (random.Random, numpy.RandomState, numpy.Generator) if numpy else random.Random
    renewed = (random._inst, numpy and numpy.mtrand._rand)
    generators = (each for each in gc.get_objects() if issubclass(type(each), kinds))
    return any(each not in renewed and type(each) is not random.SystemRandom for each in generators)
