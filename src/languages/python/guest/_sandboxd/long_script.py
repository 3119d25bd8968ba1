"""Compiles a long script from its text, where that gives the same as going by way of its tree."""

from __future__ import annotations

import _ast
import _warnings
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

# A line that may start a statement at top level. One in a string or in brackets leaves what is before it unfinished.
STATEMENT = re.compile(rb"\n(?![\s#)\]}]|(?:else|elif|except|finally)\b|\Z)")

RAISE_WARNINGS = ("error", None, Warning, None, 0)


def compile_directly(source: bytes, file: str, flags: int, is_handler: bool) -> tuple[Any, list[CodeType]] | None:
    """The tree of the statements up to its last import, and the code to run. None if the whole tree is needed."""
    if is_handler and (b"main" in source or b"handler" in source):
        return None
    opening = b""
    if b"import" in source:
        after_imports = STATEMENT.search(source, source.rindex(b"import"))
        if not after_imports or after_imports.end() > len(source) // 2:
            return None
        opening = source[: after_imports.end()]
    # After a warning or an error here, the way by the tree reports it, once.
    filters = sys.modules.get("warnings", _warnings).filters
    filters.insert(0, RAISE_WARNINGS)
    try:
        tree = compile(opening, file, "exec", flags | _ast.PyCF_ONLY_AST, True)
        parts = compile_in_two(source, file, flags) if is_handler else [compile(source, file, "exec", flags, True)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    finally:
        filters.remove(RAISE_WARNINGS)
    return (tree, parts) if parts else None


def compile_in_two(source: bytes, file: str, flags: int) -> list[CodeType]:
    """The last statement is apart, for its value. It fails unless that is an expression."""
    start = max((line.end() for line in STATEMENT.finditer(source)), default=0)
    # By itself it would lose a declared encoding, and the count of lines that a carriage return ends.
    if not source[start:].isascii() or b"\r" in source:
        return []
    last = compile(b"\n" * source.count(b"\n", 0, start) + source[start:], file, "eval", flags, True)
    return [compile(source[:start], file, "exec", flags, True), last]
