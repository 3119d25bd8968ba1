"""Charts that are made for a browser: those of plotly and altair. Each is saved as a page, and drawn if it can be."""

from __future__ import annotations

import importlib.util
import io
import itertools
import os
from typing import Any

from . import pictures
from .hooks import when_imported
from .kinds import bases_of

WORKSPACE = "/workspace"

# Each chart of this call as JSON, with its label.
shown: dict[str, str] = {}


def show(chart: Any) -> str:
    """Adds a chart to the result, and returns its label."""
    if not shown:
        pictures.when_taken.append(shown.clear)
    content = chart.to_json()
    if content not in shown:
        png = draw(chart)
        shown[content] = pictures.show(png) if png else save(chart)
    return shown[content]


def draw(chart: Any) -> bytes | None:
    is_plotly = "plotly.BaseFigure" in bases_of(chart)
    if not importlib.util.find_spec("kaleido" if is_plotly else "vl_convert"):
        return None
    drawn = io.BytesIO()
    try:
        (chart.write_image if is_plotly else chart.save)(drawn, format="png")
    except Exception:  # kaleido needs a browser too. The page will do.
        return None
    return drawn.getvalue()


def save(chart: Any) -> str:
    advice = "To see a chart as a picture, draw it with matplotlib or seaborn"
    # A workspace that is not kept is on the same tmpfs.
    if os.stat(WORKSPACE).st_dev == os.stat("/tmp").st_dev:
        pictures.notify(f"a chart was left out: it needs a browser, and this policy keeps no files. {advice}")
        return "<chart left out>"
    page = chart.to_html()
    paths = (f"{WORKSPACE}/chart-{number}.html" for number in itertools.count(1))
    path = next(path for path in paths if not os.path.lexists(path))
    with open(path, "x", encoding="utf-8") as file:
        file.write(page)
    pictures.notify(f"a chart needs a browser, and is saved as {path}. {advice}")
    return f"<chart {path}>"


def catch_show() -> None:
    """Makes the script's `show` calls add to the result, where they would look for a browser."""

    def show_first(chart: Any, *_: Any, **__: Any) -> None:
        if isinstance(chart, dict):
            chart = importlib.import_module("plotly.graph_objects").Figure(chart)
        show(chart)

    when_imported("plotly.io._renderers", lambda module: setattr(module, "show", show_first))
    when_imported("altair", lambda module: setattr(module.TopLevelMixin, "show", show_first))
