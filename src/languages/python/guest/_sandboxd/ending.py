"""Decides whether the interpreter's exit has anything left to do that a program or its caller could observe."""

from __future__ import annotations

import _io
import _thread
import atexit
import gc
import os
import sys
from _weakref import CallableProxyType, ProxyType, ref
from types import CoroutineType, GeneratorType, ModuleType

from . import libraries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN_DESCRIPTORS = 5

# Their weak references only take an entry out of a table: modules, and C functions of `abc` and `threading.local`.
BOOKKEEPERS = (
    "_frozen_importlib",
    "_weakrefset",
    "importlib._bootstrap",
    "logging",
    "weakref",
    "_destroy",
    "_localdummy_destroyed",
    "clear_locals",
)


class Ending:
    """Made just before the script runs. What exists by then is frozen, and so is left out of every search."""

    def __init__(self) -> None:
        self.loaded = len(sys.modules)
        self.last_loaded = next(reversed(sys.modules))
        self.called_c = False
        if "ctypes" in sys.modules:
            self.watch_ctypes(sys.modules["ctypes"].CDLL)
        gc.freeze()
        # It cannot be found if the script has frozen its own objects too.
        self.marker = Marker()

    def watch_ctypes(self, library: Any) -> None:
        """numpy imports ctypes, and calls nothing through it."""
        find_function = library.__getitem__

        def note_first_use(*args: Any) -> Any:
            self.called_c = True
            library.__getitem__ = find_function
            return find_function(*args)

        library.__getitem__ = note_first_use

    def finish_quickly(self) -> bool:
        """Takes the first steps of an exit, in its order. False if the rest of a real one must follow."""
        if _thread._count():
            return False
        try:
            threading: Any = sys.modules.get("threading")
            if threading:
                threading._shutdown()
            atexit._run_exitfuncs()
            if not self.is_nothing_left():
                return False
            sys.stdout.flush()
            sys.stderr.flush()
        except BaseException:  # A real exit has its own way to report each of these.
            return False
        return True

    def is_nothing_left(self) -> bool:
        if _thread._count() or sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
            return False
        # The listing has a descriptor of its own.
        if sorted(map(int, os.listdir("/proc/self/fd"))) != list(range(OWN_DESCRIPTORS + 1)):
            return False
        if self.has_unknown_native_code():
            return False
        # An exit collects garbage next, which often is all there was. Its finalizers may do anything.
        if has_finalizers():
            return gc.isenabled() and gc.collect() > 0 and not has_finalizers() and self.is_nothing_left()
        return True

    def new_modules(self) -> list[str]:
        """All of them, if the script has removed one of the earlier ones."""
        if len(sys.modules) == self.loaded and next(reversed(sys.modules)) == self.last_loaded:
            return []
        names = list(sys.modules)
        return names[self.loaded :] if self.last_loaded in names[self.loaded - 1 : self.loaded] else names

    def has_unknown_native_code(self) -> bool:
        """Such code may have buffers and exit handlers of its own, and may act when its objects are freed."""
        new = self.new_modules()
        if self.called_c or "_ctypes" in new:
            return True
        modules = [sys.modules[name] for name in new if issubclass(type(sys.modules[name]), ModuleType)]
        # Not by plain attribute, which would load a lazy module.
        files = (str(object.__getattribute__(module, "__dict__").get("__file__")) for module in modules)
        return any(file.endswith(".so") and not libraries.is_known(file) for file in files)


class Marker:
    pass


def has_finalizers() -> bool:
    """Whether freeing the objects that were made since the freeze could run any code that matters."""
    objects = gc.get_objects()
    kinds = set(map(type, objects))
    if Marker not in kinds:
        return True
    suspects = {kind for kind in kinds if hasattr(kind, "__del__") or issubclass(kind, ref)}
    suspects |= kinds & {ProxyType, CallableProxyType}
    return bool(suspects) and not all(is_inert(each) for each in objects if type(each) in suspects)


def is_inert(each: Any) -> bool:
    kind = type(each)
    if kind is GeneratorType:
        return each.gi_frame is None
    if kind is CoroutineType:
        return each.cr_frame is None
    if issubclass(kind, ref) and not hasattr(kind, "__del__"):
        callback = each.__callback__
        return callback is None or (callback.__module__ or callback.__name__) in BOOKKEEPERS
    if kind.__module__ == "_io":
        return kind in (_io.StringIO, _io.BytesIO) or each.closed
    return False


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:  # Closed or broken; a real exit ignores those too.
            continue
