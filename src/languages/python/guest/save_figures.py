"""Runs a script, and saves the figures that it shows or leaves open in the workspace, for `run --out`."""

from __future__ import annotations

import base64
import builtins
import itertools
import os
import sys
from types import ModuleType

from _sandboxd import charts, fonts, pictures


def save_figures() -> None:
    names = (f"/workspace/figure-{number}.png" for number in itertools.count(1))
    for text in pictures.take():
        with open(next(name for name in names if not os.path.lexists(name)), "xb") as figure:
            figure.write(base64.b64decode(text))
    for notice in pictures.notices:
        print(notice, file=sys.stderr)


def main() -> None:
    del sys.argv[0]
    file, pid = sys.argv[0], os.getpid()
    with open(file, "rb") as opened:
        source = opened.read()
    pictures.catch_show()
    charts.catch_show()
    fonts.watch()
    module = ModuleType("__main__")
    vars(module).update(__file__=file, __builtins__=builtins)
    sys.path[0] = os.path.dirname(file)
    # Our own module stays alive under another name.
    sys.modules["_sandboxd.save_figures"], sys.modules["__main__"] = sys.modules["__main__"], module
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
    finally:
        if os.getpid() == pid:
            save_figures()


main()
