"""What generated wrappers share. Each run that imports one compiles this, so the client waits for the first call."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from types import ModuleType
    from typing import Any, ClassVar, Protocol, Union

    from typing_extensions import dataclass_transform

    class Model(Protocol):
        def model_dump(self) -> Any: ...

    Arguments = Union[Mapping[str, Any], Model]
else:
    ModuleType = type(sys)

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(kw_only_default=True)
class Params:
    """A tool's arguments. `_names` gives the tool's own name for each attribute."""

    _names: ClassVar[dict[str, str]] = {}
    _nullable: ClassVar[frozenset[str]] = frozenset()
    _open: ClassVar[bool] = False

    def __init__(self, /, **fields: Any) -> None:
        keywords = {name: keyword for keyword, name in self._names.items()}
        for name, value in fields.items():
            if not (self._open or name in self._names or name in keywords):
                raise TypeError(f"{type(self).__name__} has no field {name!r}; it has: {', '.join(self._names)}")
            vars(self)[keywords.get(name, name)] = value

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """The arguments as the tool names them. None leaves out an optional one that may not be null."""
        return {
            self._names.get(name, name): value
            for name, value in vars(self).items()
            if value is not None or name in self._nullable or not hasattr(type(self), name)
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{self.model_dump()})"


async def call(tool: str, kind: type[Params], params: Arguments | None, fields: Mapping[str, Any]) -> Any:
    from . import mcp_client

    given = {kind._names.get(name, name): value for name, value in mcp_client.as_dict(params).items()}
    # A Pydantic model's dump has no None, though one that was set is meant.
    for name in kind._nullable.intersection(getattr(params, "model_fields_set", ())):
        given.setdefault(kind._names[name], None)
    return await mcp_client.call_mcp_tool(tool, {**given, **kind(**fields).model_dump()})


def export(name: str, table: str) -> None:
    """Makes a server's package load each tool on first use. `table` has a function and its class on each line."""
    words = table.split()

    class Package(ModuleType):
        __all__ = words

        def __getattr__(self, wanted: str) -> Any:
            if wanted not in words:
                raise AttributeError(f"{name} has no {wanted!r}; it has: {', '.join(words[::2])}")
            return getattr(__import__(f"{name}.{words[words.index(wanted) & ~1]}", fromlist=["_"]), wanted)

        def __setattr__(self, key: str, value: Any) -> None:
            # Importing a tool's module would put it in its function's place.
            if not isinstance(value, ModuleType):
                super().__setattr__(key, value)

        def __dir__(self) -> list[str]:
            return words

    sys.modules[name].__class__ = Package
