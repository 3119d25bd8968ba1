"""Installs a missing module at the moment of its import, unless the importer is ready to do without it.

Libraries probe for optional packages all the time, so that verdict must be quick. It reads only the `try` statements
around the lines that are running.
"""

from __future__ import annotations

import _ast
import os
import site
import sys
from _frozen_importlib_external import PathFinder

from . import installer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
ANY_ERROR = ("Exception", "BaseException")
STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen ")

# The steps of an import. Any other frame of importlib means that native code asked, whose handlers we cannot see.
IMPORT_STEPS = (
    "_find_spec",
    "_find_and_load_unlocked",
    "_find_and_load",
    "_gcd_import",
    "_call_with_frames_removed",
    "import_module",
)

# Modules that look like they can do without a package, and then fail for want of it.
NEEDED_BY = {
    "pyarrow": "pandas.io.parquet",
    "numpy": "plotly.express",
    "jinja2": "starlette.templating",
}

asked: set[str] = set()


def find_spec(name: str, frame: FrameType | None, own_finder: Any) -> Any:
    """`frame` is the one that asked the finder."""
    # Another process may have installed the first packages.
    if installer.show_new_folders() and (spec := PathFinder.find_spec(name)):
        return spec
    later = sys.meta_path[sys.meta_path.index(own_finder) + 1 :] if own_finder in sys.meta_path else []
    specs = (finder.find_spec(name, None) for finder in later if hasattr(finder, "find_spec"))
    if spec := next(filter(None, specs), None):
        return spec
    # A venv is meant to have only what was put there.
    if not site.ENABLE_USER_SITE or name in asked or not is_needed(name, frame):
        return None
    asked.add(name)
    try:
        installer.ask(needs=needs_of(name, frame))
    except installer.InstallError:  # The import fails as usual, and the result has the cause.
        return None
    if not installer.show_new_folders() and os.path.isdir(installer.PACKAGES):
        site.addsitedir(installer.PACKAGES)
    PathFinder.invalidate_caches()
    return PathFinder.find_spec(name)


def needs_of(name: str, frame: FrameType | None) -> dict[str, Any]:
    """With all else that the importing script lacks, since one install is quicker than several."""
    importer = next((each for each in callers(frame) if not is_standard(each)), None)
    file = importer.f_code.co_filename if importer and not is_library(importer) else ""
    if not os.path.isfile(file):
        return {"imports": [name]}
    from . import imports

    survey = imports.Survey(sys.path[0] or ".")
    survey.read(file, "")
    # A script may yet add the folder that has its other modules.
    missing = [each for each in survey.missing if not survey.changes_path or each.partition(".")[0] == name]
    return {"imports": [name, *missing]}


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_standard(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(STANDARD) and "-packages/" not in file


def is_library(frame: FrameType) -> bool:
    return is_standard(frame) or "-packages/" in frame.f_code.co_filename


def is_needed(name: str, frame: FrameType | None) -> bool:
    steps = []
    while frame and is_standard(frame) and frame.f_code.co_name in IMPORT_STEPS:
        steps.append(frame.f_code.co_name)
        frame = frame.f_back
    if not frame:
        return False
    if sys.argv[:1] == ["-m"] and all(is_standard(each) for each in callers(frame)):
        return True
    is_named = any(each in (name, "__import__") or each.startswith(name + ".") for each in frame.f_code.co_names)
    if "_find_and_load" not in steps or not (is_named or "import_module" in steps):
        return False
    if name in NEEDED_BY and any(each.f_globals.get("__name__") == NEEDED_BY[name] for each in callers(frame)):
        return True

    was_own_code = False
    for each in callers(frame):
        if each.f_code.co_filename.startswith(("<frozen ", "/sandbox/lib/")):
            continue
        # What a test runner or a server does about a program that fails is no sign that it can do without.
        if was_own_code and is_library(each):
            break
        was_own_code = not is_library(each)
        if tolerates(each, is_importer=each is frame):
            return False
    return True


def tolerates(frame: FrameType, is_importer: bool) -> bool:
    """Whether it would go on after a failed import. `except Exception` counts only around the import itself."""
    try:
        with open(frame.f_code.co_filename, "rb") as opened:
            lines = opened.read().splitlines()
        at = frame.f_lineno - 1
        is_import = is_importer or lines[at].lstrip().startswith((b"import ", b"from "))
    except (OSError, IndexError):
        return has_handler(frame, IMPORT_ERRORS + ANY_ERROR if is_importer else IMPORT_ERRORS)
    kinds = IMPORT_ERRORS + ANY_ERROR if is_import else IMPORT_ERRORS
    for start in enclosing(lines, at):
        line = lines[start].lstrip()
        if line.startswith(b"with ") and any(b"(" + kind.encode() in line for kind in kinds):
            return True
        if line.startswith(b"try:"):
            try:
                statement = parse_try(lines, start)
            except (SyntaxError, ValueError):
                return True
            handler = next((each for each in statement.handlers if caught_by(each) & set(kinds)), None)
            if handler and not gives_up(handler.body, frame):
                return True
    return False


def has_handler(frame: FrameType, kinds: tuple[str, ...]) -> bool:
    """For code without a file, such as that of `python -c`."""
    import dis

    code, at = dis.Bytecode(frame.f_code), frame.f_lasti
    covered = [(entry.start, entry.end) for entry in getattr(code, "exception_entries", ())]
    covered += [(step.offset, step.argval) for step in code if step.opname == "SETUP_FINALLY"]
    names = frame.f_code.co_names
    has_bare_except = not any(name.endswith("Error") for name in names) and ANY_ERROR[0] in kinds
    return any(start <= at < end for start, end in covered) and (has_bare_except or any(k in names for k in kinds))


def indent_of(line: bytes) -> int | None:
    """None for a line without code."""
    text = line.lstrip()
    return len(line) - len(text) if text and not text.startswith(b"#") else None


def enclosing(lines: list[bytes], at: int) -> Iterator[int]:
    """The line `at`, then each that opens a block around it within its function."""
    limit = len(lines[at]) + 1
    for number in range(at, -1, -1):
        indent = indent_of(lines[number])
        if indent is not None and indent < limit:
            if lines[number].startswith((b"def ", b"async def "), indent):
                return
            yield number
            limit = indent
        if limit == 0:
            return


def parse_try(lines: list[bytes], start: int) -> Any:
    own = indent_of(lines[start]) or 0
    end = start + 1
    while end < len(lines):
        indent = indent_of(lines[end])
        if indent is not None and indent <= own and not lines[end].startswith((b"except", b")"), own):
            break
        end += 1
    source = b"\n".join([b"if 1:", *(b" " + line for line in lines[start:end])])
    tree: Any = compile(source, "<try>", "exec", _ast.PyCF_ONLY_AST, True)
    return tree.body[0].body[0]


def caught_by(handler: Any) -> set[str]:
    if handler.type is None:
        return set(ANY_ERROR)
    return {getattr(kind, "id", "") for kind in getattr(handler.type, "elts", [handler.type])}


def gives_up(body: list[Any], frame: FrameType) -> bool:
    """Whether these statements are sure to raise or to exit."""
    for node in body:
        called = getattr(getattr(node, "value", None), "func", None)
        if isinstance(node, _ast.Raise) or "exit" in (getattr(called, "id", None), getattr(called, "attr", None)):
            return True
        if isinstance(node, _ast.If):
            holds = truth_of(node.test, frame)
            branches = [node.body, node.orelse] if holds is None else [node.body if holds else node.orelse]
            if all(gives_up(branch, frame) for branch in branches):
                return True
            if any(isinstance(each, (_ast.Return, _ast.Continue)) for branch in branches for each in branch):
                return False
        if isinstance(node, (_ast.Return, _ast.Continue, _ast.Break)):
            return False
    return False


def truth_of(test: Any, frame: FrameType) -> bool | None:
    """Of a test such as `errors == "raise"` or `not optional`. None if it could run code, or cannot be told."""
    if isinstance(test, _ast.UnaryOp) and isinstance(test.op, _ast.Not):
        holds = truth_of(test.operand, frame)
        return None if holds is None else not holds
    name = getattr(getattr(test, "left", test), "id", "")
    value = frame.f_locals.get(name, ...)
    if type(value) not in (str, bool, type(None)):
        return None
    if isinstance(test, _ast.Name):
        return bool(value)
    if isinstance(test, _ast.Compare) and isinstance(test.comparators[-1], _ast.Constant):
        is_equal = bool(value == test.comparators[-1].value)
        return {_ast.Eq: is_equal, _ast.NotEq: not is_equal}.get(type(test.ops[0]))
    return None
