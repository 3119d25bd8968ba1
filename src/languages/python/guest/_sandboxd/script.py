"""Runs a script, and finds and calls its entry function."""

from __future__ import annotations

import _ast
import builtins
import os
import sys
from types import AsyncGeneratorType, CodeType, CoroutineType, FunctionType

from . import hooks, notebook, values
from .entry import FUNCTIONS, is_entry, statements

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CODE_DIR = "/code/"
OURS = "/sandbox/lib/"
AWAIT = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
CO_VARARGS, CO_COROUTINE = 0x04, 0x80

# For a script of more bytes than this, a tree of Python objects costs as much as all the rest of compiling it.
LONG = 16 << 10

# What the script's own calls of `main` returned. None stands in while one is under way.
main_results: list[Any] = []


class Params(dict):  # type: ignore[type-arg]
    """The arguments, which also answer to the key "params" unless they have one."""

    def __missing__(self, key: object) -> Params:
        if key == "params":
            return self
        raise KeyError(key)

    def get(self, key: object, default: Any = None) -> Any:
        return self[key] if key == "params" else super().get(key, default)


def note_main(value: Any = None) -> Any:
    main_results[:] = [value]
    return value


def watch_main(tree: Any) -> None:
    """Has each `main` defined at top level note that it ran and what it returned."""
    found = [node for node in statements(tree.body) if isinstance(node, FUNCTIONS) and node.name == "main"]
    for function in found:

        def noted(at: Any, *value: Any) -> Any:
            place: Any = {"lineno": at.lineno, "col_offset": at.col_offset}
            return _ast.Call(_ast.Name("__note_main__", _ast.Load(), **place), list(value), [], **place)

        for node in statements(function.body):
            if isinstance(node, _ast.Return) and node.value:
                node.value = noted(node, node.value)
        first = function.body[0]
        after_docstring = isinstance(first, _ast.Expr) and isinstance(first.value, _ast.Constant)
        function.body.insert(after_docstring, _ast.Expr(noted(first), lineno=first.lineno, col_offset=0))
    vars(builtins)["__note_main__"] = note_main


def run_coroutine(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


class Script:
    """One call's code, parsed but not yet run."""

    def __init__(
        self, source: bytes, file: str, may_be_cell: bool, run_async: Callable[[Any], Any] = run_coroutine
    ) -> None:
        self.source, self.file, self.run_async = source, file, run_async
        self.parts: list[CodeType] = []
        if len(source) > LONG:
            from . import long_script

            if compiled := long_script.compile_directly(source, file, AWAIT, may_be_cell):
                self.tree, self.parts = compiled
                return
        try:
            self.tree = self.parse(source)
            return
        except SyntaxError:
            if not may_be_cell:
                raise
        from . import cells

        # Code with no `!` or `%` line is unchanged, and fails as before.
        self.tree = self.parse(cells.translate(source.decode()).encode())

    def parse(self, source: bytes) -> Any:
        return compile(source, self.file, "exec", AWAIT | _ast.PyCF_ONLY_AST, True)

    def compile_tree(self) -> list[CodeType]:
        body = list(self.tree.body)
        # A lone string is a value, where a docstring would be dropped.
        last = [_ast.Expression(body.pop().value)] if body and isinstance(body[-1], _ast.Expr) else []
        parts: list[CodeType] = [compile(_ast.Module(body, []), self.file, "exec", AWAIT, True)]
        return parts + [compile(expression, self.file, "eval", AWAIT, True) for expression in last]

    def run(self, scope: dict[str, Any]) -> Any:
        """Returns the value of the last expression."""
        parts = self.parts or self.compile_tree()
        if not any(part.co_flags & CO_COROUTINE for part in parts):
            return [eval(part, scope) for part in parts][-1]

        async def on_one_loop() -> Any:
            for part in parts:
                value = eval(part, scope)
                if part.co_flags & CO_COROUTINE:
                    value = await value
            return value

        return self.run_async(on_one_loop())

    def handle(self, scope: dict[str, Any], params: Any) -> Any:
        """Runs it, and returns the result of an entry function that it defined, or else its last value."""
        if b"async def handler(" in self.source or b"async def main(" in self.source:
            # First in every kind of start, since a pre-started sandbox may have done it.
            import asyncio  # noqa: F401
        if b"logging" in self.source:
            show_info_logs()
        if sys.version_info >= (3, 14):
            hooks.when_imported("multiprocessing.context", fork_by_default)
        main_results.clear()
        if self.source.count(b"main") > 1:
            watch_main(self.tree)
        earlier = {name: scope.get(name) for name in ("handler", "main")}
        try:
            last = self.run(scope)
        finally:
            notebook.end_cell()
        new = [name for name, old in earlier.items() if callable(scope.get(name)) and scope[name] is not old]
        if "handler" in new and is_entry("handler", self.tree.body, self.source, scope):
            return self.settle(call(scope["handler"], params))
        # A bare `main()` of an async function has made a coroutine and run nothing.
        if "main" not in new or isinstance(last, CoroutineType):
            return self.settle(last)
        if main_results:
            return self.settle(last) if main_results[0] is None else main_results[0]
        if is_entry("main", self.tree.body, self.source, scope):
            return self.settle(call(scope["main"], params))
        return self.settle(last)

    def settle(self, value: Any) -> Any:
        """The value, awaited if it can be."""

        async def wait() -> Any:
            return await value

        async def gather() -> Any:
            items = []
            async for item in value:
                items.append(item)
                if len(items) > values.MAX_ITEMS:
                    break
            return iter(items)

        if isinstance(value, AsyncGeneratorType):
            return self.run_async(gather())
        return self.run_async(wait()) if hasattr(type(value), "__await__") else value


def fork_by_default(context: Any) -> None:
    """As before Python 3.14. Other workers import the script, which a session lacks and a snippet does not guard."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def show_info_logs() -> None:
    import logging

    # No handler is added, so that the script's own basicConfig still takes effect.
    if not logging.root.handlers and logging.lastResort:
        logging.root.setLevel(logging.INFO)
        logging.lastResort.setLevel(logging.INFO)


def call(entry: Callable[..., Any], params: Any) -> Any:
    if isinstance(entry, FunctionType) and not hasattr(entry, "__wrapped__"):
        code = entry.__code__
        names, variadic = code.co_varnames[: code.co_argcount], bool(code.co_flags & CO_VARARGS)
    else:
        import inspect

        found = inspect.signature(entry).parameters.values()
        names = tuple(each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD)
        variadic = any(each.kind == each.VAR_POSITIONAL for each in found)
    if not names and not variadic:
        return entry()
    return entry(Params(params) if isinstance(params, dict) else params)


def describe(error: BaseException) -> str:
    """The traceback, from the script's first frame on and without ours."""
    # A workspace file must not stand in for the modules that format it.
    usual, sys.path = sys.path, [folder for folder in sys.path if folder not in ("", os.getcwd())]
    try:
        import traceback

        report = traceback.TracebackException.from_exception(error)
        pending = [report]
        while pending:
            part = pending.pop()
            if any(frame.filename.startswith(OURS) for frame in part.stack):
                starts = (at for at, frame in enumerate(part.stack) if frame.filename.startswith(CODE_DIR))
                shown = part.stack[next(starts, len(part.stack)) :]
                part.stack[:] = [frame for frame in shown if not frame.filename.startswith(OURS)]
            linked = [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or [])]
            pending.extend(other for other in linked if other)
        return "".join(report.format())
    finally:
        sys.path = usual
