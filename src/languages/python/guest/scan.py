"""Asks sandboxctl for the modules that a script imports, and says which packages it lacks. Runs none of it."""

from __future__ import annotations

import _ast
import json
import os
import sys

from _sandboxd import imports, script


class Fetcher:
    """Copies files from the script's folder on the host, each at most once."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.asked: set[str] = set()

    def fetch(self, path: str) -> None:
        if path in self.asked:
            return
        self.asked.add(path)
        print("?" + path, flush=True)
        size = int(sys.stdin.buffer.readline())
        if size >= 0:
            file = os.path.join(self.folder, path)
            os.makedirs(os.path.dirname(file), exist_ok=True)
            with open(file, "wb") as copy:
                copy.write(sys.stdin.buffer.read(size))


def main(file: str) -> None:
    with open(file, "rb") as opened:
        source = opened.read()
    try:
        tree = compile(source, file, "exec", script.AWAIT | _ast.PyCF_ONLY_AST, True)
    except (SyntaxError, ValueError):  # The run will say so, in Python's own words.
        return
    folder = os.path.dirname(file)
    if needs := imports.needs(source, tree, folder, [], Fetcher(folder).fetch):
        # A module in the workspace is not a package of the same name.
        own = {entry.removesuffix(".py") for entry in os.listdir()}
        needs["imports"] = [name for name in needs["imports"] if name.partition(".")[0] not in own]
        print("=" + json.dumps(needs))


main(sys.argv[1])
