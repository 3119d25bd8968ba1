"""Runs code as a notebook's cell: each value that it shows is reported in all the forms that it has."""

from __future__ import annotations

import base64
import builtins
import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from . import displays, notebook, pictures
from .kinds import CHARTS, PICTURES, bases_of
from .script import Script

# By the name in `_repr_NAME_`.
MEDIA_TYPES = {
    "html": "text/html",
    "markdown": "text/markdown",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "latex": "text/latex",
    "json": "application/json",
    "javascript": "application/javascript",
}

# The form that each of IPython's classes holds, for our stand-ins.
STAND_INS = {"HTML": "html", "Markdown": "markdown", "SVG": "svg", "Latex": "latex", "Math": "latex", "JSON": "json"}

# A larger table has only its text and HTML.
MAX_TABLE_CELLS = 50_000

results: list[dict[str, Any]] = []
# The name and the message of what the cell raised.
raised: list[str] = []


def run(code: Script, scope: dict[str, Any], variables: dict[str, str]) -> None:
    vars(builtins)["display"] = displays.display
    displays.show_instead = show
    try:
        with environment(variables):
            value = code.run(scope)
    finally:
        notebook.end_cell()
    if value is not None and not code.source.rstrip().endswith(b";"):
        scope["_"] = value
        show(value, is_main=True)


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def show(value: Any, is_main: bool = False) -> None:
    add_pictures()
    forms = forms_of(value)
    if bases_of(value) & PICTURES:
        forms["png"] = base64.b64encode(pictures.png(value)).decode()
        if hasattr(value, "savefig") and "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
    results.append({**forms, "is_main_result": is_main})


def add_pictures() -> None:
    """Those that a `show` method has added since the last result."""
    results.extend({"text": f"<{type(it).__name__ if it else 'Image'}>", "png": png} for it, png in pictures.shown)
    pictures.shown.clear()


def forms_of(value: Any) -> dict[str, Any]:
    bases = bases_of(value)
    forms: dict[str, Any] = {"text": value if isinstance(value, str) else repr(value)}
    if isinstance(value, displays.DisplayObject):
        is_jpeg = isinstance(value.data, bytes) and value.data.startswith(b"\xff\xd8")
        name = type(value).__name__
        form = ("jpeg" if is_jpeg else "png") if name == "Image" else STAND_INS.get(name, "text")
        return {"text": f"<IPython.core.display.{name} object>", form: as_form(form, value.data)}
    if bases & CHARTS:
        return {"text": f"<{type(value).__name__}>", "html": chart_page(value, bases)}
    if isinstance(value, type) or bases & PICTURES:
        return forms
    bundle = own_form(value, "mimebundle")
    bundle = dict(bundle) if isinstance(bundle, dict) else {}
    forms["text"] = bundle.pop("text/plain", forms["text"])
    for form, media_type in MEDIA_TYPES.items():
        content = bundle.pop(media_type, None) or own_form(value, form)
        if content is not None:
            forms[form] = as_form(form, content)
    if bundle:
        forms["extra"] = bundle
    if "pandas.DataFrame" in bases:
        add_table(forms, value)
    elif isinstance(value, (dict, list)) and is_data(value):
        forms["json"] = value
    return forms


def add_table(forms: dict[str, Any], frame: Any) -> None:
    if frame.size > MAX_TABLE_CELLS:
        print(f"[sandboxd: a frame of over {MAX_TABLE_CELLS} cells has no `data`]", file=sys.stderr)
    elif frame.columns.is_unique:
        forms["data"] = frame.to_dict(orient="list")


def is_data(value: Any) -> bool:
    """Whether it holds only JSON's own types and numpy's, so that converting it changes nothing."""
    try:
        json.dumps(value, default=lambda other: other.tolist())
    except Exception:
        return False
    return True


def chart_page(chart: Any, bases: set[str]) -> Any:
    """Without plotly's own script, which is larger than a result may be."""
    return chart.to_html(include_plotlyjs="cdn") if "plotly.BaseFigure" in bases else chart.to_html()


def own_form(value: Any, form: str) -> Any:
    """None if it has none, or fails to give it."""
    try:
        content = getattr(type(value), f"_repr_{form}_")(value)
    except Exception:
        return None
    # The second of a pair is about how to show it.
    return content[0] if isinstance(content, tuple) else content


def as_form(form: str, content: Any) -> Any:
    if not isinstance(content, bytes):
        return content
    return base64.b64encode(content).decode() if form in ("png", "jpeg", "pdf") else content.decode(errors="replace")


def note_error(error: BaseException) -> None:
    try:
        raised[:] = [type(error).__name__, str(error)]
    except Exception:
        raised[:] = [type(error).__name__, ""]


def take_report() -> dict[str, Any]:
    if "matplotlib.pyplot" in sys.modules:
        pictures.show_figures()
    add_pictures()
    report = {"results": results.copy(), "error": raised.copy() or None}
    results.clear()
    raised.clear()
    return report
