"""Finds out whether `handler` or `main` is an entry function: one that the script defines and does not use itself."""

from __future__ import annotations

import _ast
import sys
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef)
COMPREHENSIONS = (_ast.ListComp, _ast.SetComp, _ast.DictComp, _ast.GeneratorExp)
SCOPES = (*FUNCTIONS, _ast.Lambda, _ast.ClassDef, *COMPREHENSIONS)


def statements(nodes: list[Any]) -> Iterator[Any]:
    """These statements and those within them, but for the bodies of functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, _ast.ClassDef)):
            for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                yield from statements(getattr(node, field, []))


def is_entry(name: str, body: list[Any], source: bytes, scope: dict[str, Any]) -> bool:
    """For a name that the script, whose statements are `body`, has just bound to something callable."""
    definitions = [node for node in statements(body) if name in defined_by(node)]
    if not definitions:
        return False
    if any(getattr(node, "decorator_list", None) for node in definitions) and is_registered(name, scope):
        return False
    return source.count(name.encode()) == 1 or not is_used(name, body)


def defined_by(node: Any) -> list[str]:
    if isinstance(node, (*FUNCTIONS, _ast.ClassDef)):
        return [node.name]
    targets = [node.target] if isinstance(node, _ast.AnnAssign) else getattr(node, "targets", [])
    return [each.id for target in targets for each in getattr(target, "elts", [target]) if type(each) is _ast.Name]


def is_registered(name: str, scope: dict[str, Any]) -> bool:
    """Whether a decorator such as `atexit.register` has returned the function itself, and kept it too."""
    if type(scope[name]) is not FunctionType or scope[name].__code__.co_name != name:
        return False
    unshared = {name: lambda: None}
    return sys.getrefcount(scope[name]) > sys.getrefcount(unshared[name])


def is_used(name: str, body: list[Any]) -> bool:
    """Whether anything refers to it, other than itself and the functions that only it leads to."""
    # By top-level function, and under "" for the rest.
    uses: dict[str, set[str]] = {"": set()}

    def note(nodes: Iterable[Any], guarded: bool) -> None:
        for node in nodes:
            if isinstance(node, FUNCTIONS):
                uses.setdefault(node.name, set()).update(global_names(node))
            elif name in defined_by(node):
                uses.setdefault(name, set()).update(global_names(node))
            elif isinstance(node, (_ast.Name, *SCOPES)):
                uses[""].update(global_names(node))
            elif guarded and isinstance(node, _ast.Call) and getattr(node.func, "id", "") == "handler":
                # A trial of the handler under the guard is meant for a run by hand.
                note([*node.args, *node.keywords], guarded)
            else:
                note(children(node), guarded or is_main_guard(node))

    def reached(roots: set[str]) -> set[str]:
        found, pending = set(roots), list(roots)
        while pending:
            new = uses.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return found

    note(body, False)
    return name in reached(uses.keys() - reached({name}))


def is_main_guard(node: Any) -> bool:
    test = node.test if isinstance(node, _ast.If) else None
    sides = [test.left, *test.comparators] if isinstance(test, _ast.Compare) else []
    return any(getattr(side, "id", "") == "__name__" for side in sides)


def children(node: Any) -> list[Any]:
    # To set an attribute of a function, or to read its name or docstring, is not to use it.
    if isinstance(node, _ast.Attribute) and isinstance(node.value, _ast.Name):
        is_label = node.attr in ("__doc__", "__name__") or isinstance(node.ctx, _ast.Store)
        return [] if is_label else [node.value]
    fields = (getattr(node, field, None) for field in node._fields)
    values = (each for field in fields for each in (field if isinstance(field, list) else [field]))
    return [each for each in values if isinstance(each, _ast.AST)]


def global_names(top: Any) -> set[str]:
    """The names that a name or a scope reads and does not bind for itself."""
    if isinstance(top, _ast.Name):
        return {top.id} if isinstance(top.ctx, _ast.Load) else set()
    read: set[str] = set()
    bound: set[str] = set()
    declared: set[str] = set()
    pending = children(top)
    # Default values are read outside the function, as in `def run(main=main)`.
    arguments = top.args if isinstance(top, (*FUNCTIONS, _ast.Lambda)) else None
    defaults = [*arguments.defaults, *filter(None, arguments.kw_defaults)] if arguments else []
    while pending:
        node = pending.pop()
        if isinstance(node, _ast.Name):
            (read if isinstance(node.ctx, _ast.Load) else bound).add(node.id)
        elif isinstance(node, _ast.Global):
            declared.update(node.names)
        elif isinstance(node, _ast.arg):
            bound.add(node.arg)
        elif isinstance(node, SCOPES):
            bound.add(getattr(node, "name", ""))
            read |= global_names(node)
        else:
            pending += children(node)
    # A class's own names are not seen from its methods, and an assignment's are global.
    is_function = isinstance(top, SCOPES) and not isinstance(top, _ast.ClassDef)
    own = bound - declared if is_function else set()
    return (read - own).union(*map(global_names, defaults))
