"""Has matplotlib use any installed font for the characters that its own lacks, and say once what it could not draw."""

from __future__ import annotations

import sys

from .hooks import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEFAULT = "DejaVu Sans"
# It has a box for every character.
LAST_RESORT = "Last Resort"

# The families that are tried after the script's own.
fallbacks: list[str] = []
# The characters for which a font has been looked for.
sought: set[str] = set()


def watch() -> None:
    when_imported("matplotlib.text", adjust)


def notify(notice: str) -> None:
    from . import pictures

    pictures.notify(notice)


def adjust(text: Any) -> None:
    manager: Any = sys.modules["matplotlib.font_manager"]
    set_text, find_fonts = text.Text.set_text, getattr(manager.FontManager, "_find_fonts_by_props", None)
    # Before 3.6 a text has only one font.
    if not find_fonts:
        return

    def set_and_cover(self: Any, value: Any) -> None:
        if value is not None and not str(value).isascii():
            cover(str(value), manager)
        set_text(self, value)

    def with_fallbacks(self: Any, properties: Any, *args: Any, **options: Any) -> Any:
        if fallbacks:
            properties = manager.FontProperties._from_any(properties).copy()
            properties.set_family([*properties.get_family(), DEFAULT, *fallbacks])
        return find_fonts(self, properties, *args, **options)

    set_and_cover.__doc__ = set_text.__doc__
    text.Text.set_text = set_and_cover
    manager.FontManager._find_fonts_by_props = with_fallbacks
    manager._log.addFilter(is_worth_logging)
    when_imported("matplotlib._text_helpers", lambda module: setattr(module, "warn_on_missing_glyph", note_missing))


def cover(text: str, manager: Any) -> None:
    """Adds families to `fallbacks` until they have each character of `text` that any font has."""
    missing = {character for character in text if not character.isascii()} - sought
    if not missing:
        return
    sought.update(missing)

    def rank(font: Any) -> tuple[bool, ...]:
        return font.name != DEFAULT, font.name not in fallbacks, "Mono" in font.name, "Serif" in font.name

    upright = (font for font in manager.fontManager.ttflist if font.style == "normal")
    for font in sorted((font for font in upright if not font.name.startswith(LAST_RESORT)), key=rank):
        try:
            face = manager.ft2font.FT2Font(font.fname)
        except (OSError, RuntimeError):
            continue
        found = {character for character in missing if face.get_char_index(ord(character))}
        if found and font.name not in (DEFAULT, *fallbacks):
            fallbacks.append(font.name)
        missing -= found
        if not missing:
            return


def note_missing(*_: Any) -> None:
    notify(
        "some characters in a figure are drawn as boxes, since no installed font has them. Use other labels, or add "
        "a font file with `matplotlib.font_manager.fontManager.addfont(path)`. Fonts that are installed on the host, "
        "such as Noto CJK, are used by themselves"
    )


def is_worth_logging(record: Any) -> bool:
    """matplotlib logs a font that it lacks once for each text that it measures, and then takes the next."""
    return not str(record.msg).startswith("findfont:") or record.levelname == "DEBUG"
