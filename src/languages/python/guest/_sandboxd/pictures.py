"""Collects the figures and images that a call shows."""

from __future__ import annotations

import base64
import io
import sys
from collections.abc import Callable
from typing import Any

from .hooks import when_imported

MAX_PICTURES = 8
MAX_BYTES = 1 << 20
TOTAL = 2 << 20
# In pixels. Models' APIs refuse larger pictures.
MAX_SIDE = 2000

# Each is a PNG in base64, with the figure that it came from, so that none is drawn twice.
shown: list[tuple[object, str]] = []
# For the result's `notice`.
notices: list[str] = []
# What other modules forget at the end of a call.
when_taken: list[Callable[[], None]] = []


def notify(notice: str) -> None:
    if notice not in notices:
        notices.append(notice)


def is_fitting_png(data: bytes) -> bool:
    sides = (int.from_bytes(data[at : at + 4], "big") for at in (16, 20))
    is_whole = data.startswith(b"\x89PNG") and data[-8:-4] == b"IEND"
    return is_whole and len(data) <= MAX_BYTES and all(0 < side <= MAX_SIDE for side in sides)


def png(picture: Any) -> bytes:
    """Scaled down until it fits."""
    if isinstance(picture, bytes) and is_fitting_png(picture):
        return picture
    from PIL import Image

    if isinstance(picture, bytes):
        picture = Image.open(io.BytesIO(picture))
    if hasattr(picture, "savefig"):
        drawn = io.BytesIO()
        dpi = min(picture.dpi, MAX_SIDE / max(picture.get_size_inches()))
        picture.savefig(drawn, format="png", dpi=dpi, bbox_inches="tight")
        picture = Image.open(drawn)
        if len(drawn.getvalue()) <= MAX_BYTES and max(picture.size) <= MAX_SIDE:
            return drawn.getvalue()
    picture = picture.copy() if picture.mode in ("1", "L", "P", "RGB", "RGBA") else picture.convert("RGBA")
    side = min(MAX_SIDE, max(picture.size))
    while True:
        data = io.BytesIO()
        picture.thumbnail((side, side))
        picture.save(data, "PNG")
        if data.tell() <= MAX_BYTES:
            return data.getvalue()
        side = side * 2 // 3


def show_figures() -> None:
    """Adds the open figures and closes them, as leaving their windows would."""
    pyplot = sys.modules["matplotlib.pyplot"]
    for figure in map(pyplot.figure, pyplot.get_fignums()):
        if figure.axes or figure.images or figure.texts:
            try:
                show(figure)
            except Exception as error:
                print(f"a figure could not be drawn: {error}", file=sys.stderr)
    pyplot.close("all")


def show(picture: Any) -> str:
    """Adds a figure, an image or the bytes of an image file to the result, and returns its label."""
    figure = picture if hasattr(picture, "savefig") else None
    # An image is told by its content, since it may be drawn on between two shows.
    text = next((text for other, text in shown if figure and other is figure), "")
    text = text or base64.b64encode(png(picture) if len(shown) < MAX_PICTURES else b"").decode()
    texts = [text for _, text in shown]
    if text in texts:
        return f"<image {texts.index(text) + 1}>"
    if not text or sum(len(each.rstrip("=")) * 3 // 4 for each in [text, *texts]) > TOTAL:
        print(
            f"a picture was left out: a call returns at most {MAX_PICTURES}, of {TOTAL >> 20} MiB in all",
            file=sys.stderr,
        )
        return "<image left out>"
    shown.append((figure, text))
    return f"<image {len(shown)}>"


def take() -> list[str]:
    """The call's pictures, the figures that are still open among them."""
    if "matplotlib.pyplot" in sys.modules:
        show_figures()
    taken = [text for _, text in shown]
    shown.clear()
    while when_taken:
        when_taken.pop()()
    return taken


def catch_show() -> None:
    """Makes the script's `show` calls add to the result, where they would look for a screen."""

    def show_self(self: Any, *_: Any, **__: Any) -> None:
        show(self)

    # Not a backend of our own, which `matplotlib.use("Agg")` would replace.
    when_imported("matplotlib.pyplot", lambda pyplot: setattr(pyplot, "show", lambda *_, **__: show_figures()))
    when_imported("matplotlib.figure", lambda module: setattr(module.Figure, "show", show_self))
    when_imported("PIL.Image", lambda module: setattr(module.Image, "show", show_self))
