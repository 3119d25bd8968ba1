"""Tells the files of the libraries that shortcuts may rely on from all other code."""

from __future__ import annotations

import json
import os

OURS = os.path.dirname(__file__) + "/"
STANDARD = os.path.dirname(os.path.dirname(json.__file__)) + "/"

known: set[str] = set()


def is_known(path: str) -> bool:
    """Whether this file is ours, the standard library's, or of a package in `libraries.txt`."""
    _, is_package, within = path.partition("-packages/")
    if not is_package:
        return path.startswith((STANDARD, OURS))
    if not known:
        with open(OURS + "libraries.txt", "rb") as listing:
            lines = listing.read().decode().splitlines()
        known.update(name for line in lines if not line.startswith("#") for name in line.split())
    top = within.removeprefix("__pycache__/").partition("/")[0]
    return top.partition(".")[0] in known
