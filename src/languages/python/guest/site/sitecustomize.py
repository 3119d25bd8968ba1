"""Has each Python in a run ask for the packages that it lacks. Every start compiles this file, so it only delegates."""

import os
import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
else:
    # Postponed annotations would cost each start an import.
    Any = object


def load(name: str) -> Any:
    sys.path.insert(0, LIB)
    try:
        return __import__(f"_sandboxd.{name}", fromlist=["_"])
    finally:
        sys.path.remove(LIB)


class MissingModules:
    """Asked last, so only for a module that is nowhere."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if path is not None or name.startswith("_") or name in NEVER:
            return None
        return load("late_imports").find_spec(name, sys._getframe(1), MissingModules)


class PipCommand:
    """Takes the place of `python -m pip` and of a venv's `pip`, and prepares `python -m build`."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> Any:
        if name == "pip" and is_pip():
            sys.meta_path.remove(PipCommand)
            load("pip").take_over()
        elif (
            name == "build" and sys.argv[0] == "-m" and not any(map(os.path.exists, ["build.py", "build/__main__.py"]))
        ):
            sys.meta_path.remove(PipCommand)
            load("pip").prepare_build()


def is_pip() -> bool:
    # It is `-m` only while Python looks for the module.
    return sys.argv[0] == "-m" or os.path.basename(sys.argv[0]).rstrip("0123456789.") == "pip"


HERE = os.path.dirname(__file__)
LIB = os.path.dirname(HERE)
# The standard library looks for its own modules of other systems, and for Jython's.
NEVER = {*getattr(sys, "stdlib_module_names", ()), "msvcrt", "nt", "winreg", "org", "usercustomize"}

sys.path[:] = [entry for entry in sys.path if entry != HERE]

# The one that this has hidden. It goes first, since Debian's probes for a module at every start.
hidden = PathFinder.find_spec("sitecustomize")
if hidden and hidden.loader:
    from _frozen_importlib import module_from_spec

    sys.modules["sitecustomize"] = module_from_spec(hidden)
    hidden.loader.exec_module(sys.modules["sitecustomize"])

sys.meta_path.append(MissingModules)
if is_pip():
    sys.meta_path.insert(0, PipCommand)
