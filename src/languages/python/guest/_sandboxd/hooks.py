"""Adjusts a module once the script has imported it. To import it for that would be too early for its variables."""

from __future__ import annotations

import sys
from _frozen_importlib_external import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

waiting: dict[str, Callable[[Any], None]] = {}


class Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path, target) if name in waiting else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        loader: Any = spec.loader

        def exec_module(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if name in waiting:
                waiting.pop(name)(module)

        loader.exec_module = exec_module
        return spec


def when_imported(name: str, adjust: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adjust(sys.modules[name])
        return
    waiting[name] = adjust
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
