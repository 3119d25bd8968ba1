"""Finds what a script needs and does not have, without running any of it."""

from __future__ import annotations

import _ast
import os
import re
import sys

# Loaded with the runner, so that it is compiled once and no import done ahead has to find it.
from . import late_imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MAX_FILES = 200
STANDARD: frozenset[str] = getattr(sys, "stdlib_module_names", frozenset())


class Survey:
    """Follows a script's imports through the modules beside it."""

    def __init__(self, folder: str, fetch: Callable[[str], None] | None = None) -> None:
        self.folder = folder
        # Called with the path of each possible module, relative to `folder`, before that is looked for.
        self.fetch = fetch
        # Dotted names, since some distributions share their first part.
        self.missing: list[str] = []
        self.local_files: list[str] = []
        # With a changed sys.path, a missing name may be the script's own.
        self.changes_path = False

    def add(self, source: bytes, tree: Any, package: str = "") -> None:
        self.changes_path |= b"sys.path" in source
        for name, optional in imported(tree.body, package):
            top = name.partition(".")[0]
            if top in STANDARD and top in sys.modules:
                continue
            if not self.follow(name) and not optional and top not in STANDARD and not is_installed(name):
                self.missing.append(name)
            if not optional and (name + ".").startswith("plotly.express."):
                # It does nothing without them, though plotly does not depend on them.
                self.missing += [other for other in ("numpy", "pandas") if not is_installed(other)]

    def follow(self, name: str) -> bool:
        """Reads the local files that importing `name` would run. False if it is not local."""
        parts = name.split(".")
        found = False
        for depth in range(1, len(parts) + 1):
            base = "/".join(parts[:depth])
            for path, package in ((base + "/__init__.py", parts[:depth]), (base + ".py", parts[: depth - 1])):
                if self.fetch:
                    self.fetch(path)
                file = os.path.join(self.folder, path)
                if os.path.isfile(file):
                    found = True
                    self.read(file, ".".join(package))
        return found

    def read(self, file: str, package: str) -> None:
        if file in self.local_files or len(self.local_files) >= MAX_FILES:
            return
        self.local_files.append(file)
        try:
            with open(file, "rb") as opened:
                source = opened.read()
            self.add(source, compile(source, file, "exec", _ast.PyCF_ONLY_AST, True), package)
        except (OSError, SyntaxError, ValueError):  # The import itself will say so.
            return


def imported(nodes: list[Any], package: str, optional: bool = False) -> Iterator[tuple[str, bool]]:
    """Each dotted name that these statements import, and whether they are ready to do without it."""
    for node in nodes:
        if isinstance(node, _ast.Import):
            yield from ((alias.name, optional) for alias in node.names)
        elif isinstance(node, _ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            names = (".".join(filter(None, (above, node.module, alias.name))) for alias in node.names)
            yield from ((name, optional or node.level > 0) for name in names)
        elif hasattr(node, "body") or hasattr(node, "cases"):
            tolerant = optional or is_guard(node)
            yield from imported(getattr(node, "body", []), package, tolerant)
            # A fallback import in a handler may never be reached either.
            yield from imported(getattr(node, "handlers", []), package, tolerant)
            for field in ("orelse", "finalbody", "cases"):
                yield from imported(getattr(node, field, []), package, optional)


def is_guard(node: Any) -> bool:
    """Whether this is a `try` that catches a failed import, or `if TYPE_CHECKING`."""

    def name(node: Any) -> Any:
        return getattr(node, "id", None) or getattr(node, "attr", None)

    caught = [kind for each in getattr(node, "handlers", []) for kind in getattr(each.type, "elts", [each.type])]
    tolerant = any(kind is None or name(kind) in late_imports.IMPORT_ERRORS + late_imports.ANY_ERROR for kind in caught)
    return tolerant or name(getattr(node, "test", None)) == "TYPE_CHECKING"


def is_installed(name: str) -> bool:
    top, *rest = name.split(".")
    if top in sys.modules and getattr(sys.modules[top], "__file__", True):
        return True
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    if spec is None or spec.origin or not rest:
        return spec is not None
    # A namespace package, such as `google`, says nothing of its parts.
    for folder in spec.submodule_search_locations or []:
        for part in rest:
            entries = os.listdir(folder) if os.path.isdir(folder) else []
            if "__init__.py" in entries or any(entry.startswith(part + ".") for entry in entries):
                return True
            folder = os.path.join(folder, part)
        if os.path.isdir(folder):
            return True
    return False


def script_block(source: bytes) -> str | None:
    """The TOML of a PEP 723 block."""
    if b"# /// script" not in source:
        return None
    block = re.search(rb"(?m)^# /// script[ \t\r]*\n((?:#(?: .*|\r)?\n)*?)# ///[ \t\r]*$", source)
    return "\n".join(line[2:] for line in block[1].decode(errors="replace").splitlines()) if block else None


def needs(
    source: bytes, tree: Any, folder: str, have: list[str], fetch: Callable[[str], None] | None = None
) -> dict[str, Any] | None:
    """What to tell the engine, if the script lacks anything. `have` are the requirements already met."""
    survey = Survey(folder, fetch)
    block = script_block(source)
    if b"import" in source:
        survey.add(source, tree)
    listed = re.search(r"(?ms)^dependencies\s*=\s*\[(.*?)\]\s*$", block) if block else None
    declared = re.findall(r"""["']([^"']+)["']""", listed[1]) if listed else []
    if not survey.missing and all(each.replace(" ", "").lower() in have for each in declared):
        return None
    return {"imports": survey.missing, "script": block, "only_known": survey.changes_path}
