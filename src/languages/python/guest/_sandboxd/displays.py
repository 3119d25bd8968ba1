"""`display`, and a stand-in for `IPython.display` where IPython is not installed."""

from __future__ import annotations

import base64
import importlib.machinery
import io
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import charts, pictures
from .hooks import when_imported
from .kinds import CHARTS, DISPLAY_OBJECTS, PICTURES, bases_of

TEXT_FORMS = ("markdown", "latex", "html", "svg", "json", "pretty")

# Code that wants more of IPython than these gets the real package.
BEYOND_DISPLAY = re.compile(rb"IPython\.(?!(core\.)?display\b|get_ipython)\w|IPython import (?!display|get_ipython)")

# Set in a notebook's cell, whose results are not printed.
show_instead: Callable[[Any], None] | None = None


def display(*values: Any, **_: Any) -> None:
    for value in values:
        if show_instead:
            show_instead(value)
        else:
            print(show(value))


def show(value: Any) -> Any:
    """Adds a picture or a chart to the result, and returns its label. For anything else, returns its text."""
    bases = bases_of(value)
    if bases & PICTURES:
        return pictures.show(value)
    if bases & CHARTS:
        return charts.show(value)
    return rich_form(value) if bases & DISPLAY_OBJECTS else text_of(value)


def text_of(value: Any) -> str:
    if type(value).__module__.startswith("pandas"):
        pandas = sys.modules["pandas"]
        # Without a terminal it would leave out the columns beyond 80 characters.
        with pandas.option_context("display.max_columns", 50, "display.width", 250):
            return repr(value.data if type(value).__name__ == "Styler" else value)
    return value if isinstance(value, str) else repr(value)


def rich_form(value: Any) -> Any:
    """A picture's label or the text, for one of IPython's objects or of ours."""
    data = value.data
    if data is None:
        return value.url or value.filename
    if type(value).__name__ == "Image":
        return pictures.show(base64.b64decode(data) if isinstance(data, str) else data)
    return data.decode(errors="replace") if isinstance(data, bytes) else data


class DisplayObject:
    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, *_: Any, **__: Any) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://")):
            data, url = None, data
        elif isinstance(data, (str, os.PathLike)) and (os.path.isfile(data) or self.is_file_name(data)):
            data, filename = None, data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read()
        self.data = data.getvalue() if isinstance(data, io.BytesIO) else data
        self.url, self.filename = url, filename

    def is_file_name(self, data: Any) -> bool:
        # Base64 has no dot.
        return type(self).__name__ == "Image" and "." in os.fspath(data)


def file_link(path: Any, *_: Any, **__: Any) -> str:
    return str(path)


def do_nothing(*_: Any, **__: Any) -> None:
    return None


def provide_ipython(source: bytes) -> None:
    loaded = sys.modules.get("IPython")
    if loaded and not loaded.__spec__.origin:  # type: ignore[union-attr]
        return
    if loaded or BEYOND_DISPLAY.search(source) or importlib.machinery.PathFinder.find_spec("IPython"):
        # Outside a kernel its own prints only a `repr`.
        when_imported("IPython.display", lambda module: setattr(module, "display", display))
        return
    names = ("Image", "Markdown", "HTML", "Latex", "Math", "SVG", "JSON", "Code", "Pretty")
    members: dict[str, Any] = {name: type(name, (DisplayObject,), {}) for name in names}
    members.update({f"display_{form}": display for form in TEXT_FORMS})
    members.update(display=display, FileLink=file_link, clear_output=do_nothing, DisplayObject=DisplayObject)
    # Libraries that find IPython loaded ask these two whether they are in a notebook.
    add_module("IPython", {"get_ipython": do_nothing, "version_info": (9, 0, 0, ""), "__version__": "9.0.0"})
    add_module("IPython.core", {})
    add_module("IPython.display", members)
    add_module("IPython.core.display", members)


def add_module(name: str, members: dict[str, Any]) -> None:
    module = sys.modules[name] = ModuleType(name)
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    vars(module).update(members, __spec__=spec, __path__=[], __file__=__file__)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
