"""Turns a notebook's `!` and `%` lines into Python, line for line. Only code that did not parse comes here."""

from __future__ import annotations

import ast
import re

MAGICS = '__import__("_sandboxd.magics").magics'

CELL = re.compile(r"((?:[ \t]*(?:#.*)?\n)*)%%(\w+)[ \t]*(.*)\n?")
LINE = re.compile(r"([ \t]*(?:[\w.,*()\[\] ]+=[ \t]*)?)(?:(!!?)(?!=)|%(\w+)[ \t]*|(?=pip3? +install ))(.*)", re.DOTALL)

# These cell magics have Python for a body.
AROUND_PYTHON = ("time", "capture")

PIECE = re.compile(
    r"""\#[^\n]* | \\\n | [][(){}\n]
    | '{3}(?:\\.|[^\\])*?'{3} | "{3}(?:\\.|[^\\])*?"{3}
    | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*" """,
    re.DOTALL | re.VERBOSE,
)
CONTINUED_LINE = re.compile(r"(?:\\\n|[^\n])*\n?")


def translate(source: str) -> str:
    cell = CELL.match(source)
    if not cell:
        return translate_lines(source)
    before, name, arguments = cell.groups()
    body = source[cell.end() :]
    if name in AROUND_PYTHON:
        return f"{before}{MAGICS}.begin_{name}({arguments!r})\n{translate(body)}"
    return f"{before}{MAGICS}.run_cell({name!r}, {arguments!r}, {body!r})\n"


def translate_lines(source: str) -> str:
    parts = []
    start = 0
    while start < len(source):
        line = CONTINUED_LINE.match(source, start)[0]  # type: ignore[index]
        magic = LINE.fullmatch(line.replace("\\\n", " ").rstrip())
        if magic:
            parts.append(magic[1] + as_call(magic) + "\n" * line.count("\n"))
            start += len(line)
        else:
            end = end_of_statement(source, start)
            parts.append(source[start:end])
            start = end
    return "".join(parts)


def end_of_statement(source: str, start: int) -> int:
    """Past any strings and brackets, in which a line may start with `!` or `%`."""
    depth = 0
    for piece in PIECE.finditer(source, start):
        if piece[0] == "\n" and depth <= 0:
            return piece.end()
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
    return len(source)


def as_call(magic: re.Match[str]) -> str:
    target, bangs, name, rest = magic.groups()
    if not name:
        name = "sx" if bangs == "!!" or target.strip() else "system"
    if name == "time":
        try:
            # In place, so that it can await and its errors have this line.
            return f"{MAGICS}.timed({MAGICS}.clocks(), ({ast.unparse(ast.parse(rest, mode='eval'))}))"
        except SyntaxError:
            pass
    return f"{MAGICS}.run_line({name!r}, {rest!r})"
