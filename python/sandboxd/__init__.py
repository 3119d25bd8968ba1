"""Runs code in Linux sandboxes, through a daemon or an engine of its own.

>>> import sandboxd
>>> sandboxd.run_python("6 * 7").result
42
"""

from ._api import (
    AsyncClient,
    AsyncSandbox,
    Client,
    Sandbox,
    execute_code,
    run_javascript,
    run_python,
    run_typescript,
    shell,
)
from ._options import EngineOptions, RunOptions
from ._results import Case, Denial, Entry, Image, Result, SandboxError

__all__ = [
    "AsyncClient",
    "AsyncSandbox",
    "Case",
    "Client",
    "Denial",
    "EngineOptions",
    "Entry",
    "Image",
    "Result",
    "RunOptions",
    "Sandbox",
    "SandboxError",
    "execute_code",
    "run_javascript",
    "run_python",
    "run_typescript",
    "shell",
]
