"""What code that was written for a notebook expects to find. Each part loads only if the code names it."""

from __future__ import annotations

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import ExitStack
    from typing import Any

# What cell magics such as `%%time` have left to do.
endings: list[ExitStack] = []


def prepare(source: bytes) -> None:
    if b"display" in source:
        vars(builtins).setdefault("display", display)
    if b"IPython" in source:
        from . import displays

        displays.provide_ipython(source)


def display(*values: Any, **options: Any) -> None:
    from . import displays

    displays.display(*values, **options)


def watch_drawing(source: bytes) -> None:
    """For plain programs too."""
    if b".show(" in source:
        from . import charts, pictures

        pictures.catch_show()
        charts.catch_show()
    may_draw = b"plot" in source or b"seaborn" in source or "matplotlib" in sys.modules
    if may_draw and "_sandboxd.fonts" not in sys.modules:
        from . import fonts

        fonts.watch()


def until_cell_ends() -> ExitStack:
    from contextlib import ExitStack

    endings.append(ExitStack())
    return endings[-1]


def end_cell() -> None:
    while endings:
        endings.pop().close()
