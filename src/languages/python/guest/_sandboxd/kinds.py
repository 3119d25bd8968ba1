"""Tells a library's types by name, so that no library is imported to ask."""

from __future__ import annotations

PICTURES = {"PIL.Image", "matplotlib.Figure"}
CHARTS = {"plotly.BaseFigure", "altair.TopLevelMixin"}
DISPLAY_OBJECTS = {"IPython.DisplayObject", "_sandboxd.DisplayObject"}


def bases_of(value: object) -> set[str]:
    """Each as LIBRARY.CLASS."""
    return {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in type(value).__mro__}
