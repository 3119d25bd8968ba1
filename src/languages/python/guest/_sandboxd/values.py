"""Turns whatever a script returns into JSON."""

from __future__ import annotations

import _io
import json
import os
import re
import sys
from itertools import islice

from . import frames
from .kinds import CHARTS, DISPLAY_OBJECTS, PICTURES, bases_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# More than fit in a result. An iterator that passes it may have no end.
MAX_ITEMS = 1 << 21

# What `simpler` gives for a value that is to be read item by item.
SERIES = object()

ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))

# A key that the encoder may have made from something other than text.
CONVERTED_KEY = re.compile(r'"(?:-?\d+(?:\.\d+)?(?:e[-+]\d+)?|true|false|null)":')

INFINITY_NOTICE = "the result has null in place of infinity, which JSON lacks. To keep it, return it as text"

# What the conversion has lost, since this was last cleared.
losses: set[str] = set()


def reply_with(value: Any) -> dict[str, Any]:
    """A reply's `result`, and its `notice` if something was lost."""
    frames.cut_tables.clear()
    losses.clear()
    result = encode(value)
    if frames.cut_tables:
        losses.add(frames.notice_of_cuts())
    return {"result": result, "notice": "\n".join(sorted(losses))} if losses else {"result": result}


def encode(value: Any) -> bytes:
    """The encoder alone is many times faster, and is used where `plain` would change nothing."""
    limit = sys.get_int_max_str_digits() if hasattr(sys, "get_int_max_str_digits") else 0
    if limit:
        sys.set_int_max_str_digits(0)
    try:
        text = encode_directly(value) or Converter().encode(value)
    finally:
        if limit:
            sys.set_int_max_str_digits(limit)
    try:
        return text.encode()
    except UnicodeEncodeError:
        # UTF-8 has no form for half a surrogate pair, so its escape is spelt out.
        return re.sub("[\ud800-\udfff]", lambda half: f"\\\\u{ord(half[0]):04x}", text).encode()


def encode_directly(value: Any) -> str | None:
    try:
        text = ENCODER.encode(value)
        if CONVERTED_KEY.search(text):
            json.loads(text, object_pairs_hook=require_distinct_keys)
    except (TypeError, ValueError):
        return None
    return text


def require_distinct_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("two keys have the same text")


class Converter:
    """Finds the nearest JSON to any value."""

    def __init__(self) -> None:
        self.parents: set[int] = set()
        # Marks text that is to become a number, since the encoder would round it to a float's digits.
        self.marker = ""

    def encode(self, value: Any) -> str:
        return self.unmark(ENCODER.encode(self.plain(value)))

    def unmark(self, text: str) -> str:
        return re.sub(f'"{self.marker}([^"]*)"', r"\1", text) if self.marker else text

    def plain(self, value: Any) -> Any:
        # Subclasses of JSON's own types count as those, here as in the encoder.
        kind = type(value)
        if value is None or issubclass(kind, (str, int)):
            return value
        if issubclass(kind, float):
            number = float.__float__(value)
            if number - number == 0:
                return number
            # NaN mostly marks a missing value, which null says as well.
            if abs(number) == float("inf"):
                losses.add(INFINITY_NOTICE)
            return None
        if kind is frames.Digits:
            self.marker = self.marker or os.urandom(16).hex()
            return self.marker + value.text
        if id(value) in self.parents:
            return "[Circular]"
        self.parents.add(id(value))
        try:
            if issubclass(kind, (list, tuple)):
                return [self.plain(item) for item in value]
            if issubclass(kind, dict):
                return self.mapping(value.items())
            if issubclass(kind, (set, frozenset)):
                return in_order([self.plain(item) for item in value])
            step = simpler(value)
            return self.series(value) if step is SERIES else self.plain(step)
        finally:
            self.parents.remove(id(value))

    def series(self, items: Iterable[Any]) -> list[Any]:
        """Each item is converted as it comes, since the next may spoil it, as in `itertools.groupby`."""
        converted = [self.plain(item) for item in islice(items, MAX_ITEMS + 1)]
        if len(converted) > MAX_ITEMS:
            raise ValueError(f"the returned {type(items).__name__} has more than {MAX_ITEMS} items; return fewer")
        return converted

    def mapping(self, items: Iterable[tuple[Any, Any]]) -> Any:
        """An object, or a list of pairs if two keys would have the same text."""
        pairs = [(self.plain(key), self.plain(item)) for key, item in items]
        by_text = {self.text_of_key(key): item for key, item in pairs}
        return by_text if len(by_text) == len(pairs) else pairs

    def text_of_key(self, key: Any) -> str:
        if isinstance(key, str):
            return str.__str__(key).removeprefix(self.marker)
        return self.unmark(json.dumps(key))


def in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def simpler(value: Any) -> Any:
    """One step towards JSON, for a value of any other type."""
    kind = type(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return text_of(bytes(value))
    if isinstance(value, type):
        return repr(value)
    bases = bases_of(value)
    if "enum.Enum" in bases:
        return value.value
    if not bases.isdisjoint(PICTURES | CHARTS | DISPLAY_OBJECTS):
        from . import displays

        return displays.show(value)
    for name, convert in frames.CONVERSIONS.items():
        if name in bases:
            return convert(value)
    for method in ("isoformat", "total_seconds", "tolist", "model_dump"):
        if callable(getattr(kind, method, None)):
            return getattr(value, method)()
    if hasattr(kind, "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "keys") and hasattr(kind, "items"):
        return dict(value.items())
    if is_series_of_items(value, bases):
        return SERIES
    # A Decimal is a string here, since a reader would round it to a float.
    return str(value)


def is_series_of_items(value: Any, bases: set[str]) -> bool:
    from collections.abc import Iterator, MappingView, Sequence
    from collections.abc import Set as AbstractSet

    # A session's next call may want to read on from a file or a database cursor.
    if isinstance(value, _io._IOBase) or hasattr(value, "fetchall") or "collections.UserString" in bases:
        return False
    return isinstance(value, (Iterator, MappingView, Sequence, AbstractSet))


def text_of(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        import base64

        return base64.b64encode(data).decode()
