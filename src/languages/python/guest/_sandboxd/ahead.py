"""Imports done before the request, and what keeps a script from being able to tell."""

from __future__ import annotations

import _signal
import _thread
import os
import site
import sys
import time
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Where the script starts, and looks first for modules.
folder = os.getcwd()

# The names that a new interpreter would have looked for there.
sought: set[str] = set()

# Files in that folder which a package reads as it is imported.
SETTINGS = {"matplotlib": "matplotlibrc"}

# Of setuptools. It only adds a finder.
KNOWN_PTH = "distutils-precedence.pth"

LAST_CHECKED_FD = 63

# dateutil notes the year as it is imported.
year = time.localtime().tm_year


class EmptyFolder:
    """Stands in for the script's folder, whose files may yet change and must not run early."""

    @staticmethod
    def find_spec(name: str, _target: object = None) -> None:
        sought.add(name)


def hide_folder() -> None:
    """The folder takes its place on the path now, since an import may put others around it."""
    sys.path[0] = folder
    sys.path_importer_cache[folder] = None


def show_folder() -> None:
    sys.path_importer_cache.pop(folder, None)


def restore_user_base() -> None:
    """The engine names an empty one for the interpreter's start, so that no .pth file runs ahead of the call."""
    real = os.environ.pop("SANDBOXD_USER_BASE", "")
    if os.environ.get("PYTHONUSERBASE") == os.devnull:
        del os.environ["PYTHONUSERBASE"]
        if real:
            os.environ["PYTHONUSERBASE"] = real
        site.USER_BASE = site.USER_SITE = None
        site.getusersitepackages()


def hidden_packages() -> str | None:
    """The folder of the installed packages, unless it is on the path already."""
    packages = site.getusersitepackages()
    # Unlike `isdir`, this raises no exception inside, which would slow each call that has no packages.
    return packages if packages not in sys.path and os.access(packages + "/", os.F_OK) else None


def show_packages() -> None:
    """Puts the installed packages on the path, as the user site. Their .pth files are code, and run here."""
    if "PYTHONPATH" in os.environ:
        # A template noted these folders as missing.
        for entry in os.environ["PYTHONPATH"].split(":"):
            sys.path_importer_cache.pop(entry, None)
    if packages := hidden_packages():
        system = [place for place, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), packages)
        site.addsitedir(packages)


def run(imports: str) -> None:
    """Runs import statements. Ends the process if one fails, or leaves anything going."""
    packages = hidden_packages()
    if packages and any(name.endswith(".pth") and name != KNOWN_PTH for name in os.listdir(packages)):
        os._exit(1)
    open_before = open_descriptors()
    sys.path_importer_cache[folder] = EmptyFolder()
    try:
        show_packages()
        # Some warnings are shown only to a module of this name.
        exec(imports, {"__name__": "__main__"})
    except BaseException:
        os._exit(1)
    sys.path_importer_cache[folder] = None
    has_timer = any(_signal.getitimer(_signal.ITIMER_REAL))
    if _thread._count() or has_timer or open_descriptors() != open_before:
        os._exit(1)


def open_descriptors() -> list[int]:
    """A template has no /proc to list them in."""

    def is_open(fd: int) -> bool:
        try:
            os.get_inheritable(fd)
        except OSError:
            return False
        return True

    return list(filter(is_open, range(LAST_CHECKED_FD + 1)))


def has_output(reader: int) -> bool:
    """Whether a pipe, opened not to block, holds anything. It takes a byte if so."""
    try:
        return bool(os.read(reader, 1))
    except BlockingIOError:
        return False


def is_outdated() -> bool:
    """Whether those imports would go otherwise now."""
    if not sought:
        return False
    try:
        entries = os.listdir(folder)
    except OSError:
        return True
    if "dateutil" in sought and time.localtime().tm_year != year:
        return True
    if any(name in sought and file in entries for name, file in SETTINGS.items()):
        return True
    has_metadata = (entry.lower().endswith((".dist-info", ".egg-info")) for entry in entries)
    if "importlib.metadata" in sys.modules and any(has_metadata):
        return True
    names = sought.intersection(entry.partition(".")[0] for entry in entries)
    specs = filter(None, (PathFinder.find_spec(name, [folder]) for name in names))
    # A folder with no __init__.py counts only where nothing else has the name, or as part of a namespace package.
    return any(spec.origin or not getattr(sys.modules.get(spec.name), "__file__", None) for spec in specs)


def restart_clocks() -> None:
    """`relativeCreated` counts from the import of logging, in nanoseconds since Python 3.13."""
    logging: Any = sys.modules.get("logging")
    if logging:
        logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()


def reseed() -> None:
    """Gives a template's child secrets of its own. `random` sees to itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
