"""Words for results: on the terminal, and in the table of docs/performance.md."""

from __future__ import annotations

import math
import re
from pathlib import Path

from .results import Failure, Figure, Line

MARKED = re.compile(r"(?<=<!-- figures -->\n).*?(?=<!-- /figures -->)", re.DOTALL)

Results = list[tuple[str, Line]]


def number(value: float) -> str:
    if math.isinf(value):
        return "∞"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{number(ratio)}×"


def figure(value: Figure | Failure, *, with_tail: bool = True) -> str:
    if isinstance(value, Failure):
        # An error can hold a mirror's address, with its password.
        return "FAILED: " + re.sub(r"\w+://\S+", "URL", " ".join(str(value).split()))
    tail = "" if value.p99 is None or not with_tail else f" (p99 {number(value.p99)})"
    return f"{number(value.value)} {value.unit}{tail}"


def samples(line: Line) -> str:
    return str(line.ours.samples or "") if isinstance(line.ours, Figure) else ""


def for_terminal(row: str, line: Line) -> str:
    target = f" of {times(line.target)}" if line.target else ""
    count = f", n={samples(line)}" if samples(line) else ""
    return (
        f"{row:<17}{line.verdict:<7} {times(line.ratio) + target:<16} {line.work}{count}\n"
        f"{'':<42}{figure(line.ours)}  |  {line.beside}: {figure(line.theirs)}"
    )


def write_table(page: Path, lines: list[Line], facts: list[str]) -> None:
    rows = [["Work", "sandboxd", "Beside", "Its figure", "Ratio", "Target"], ["---"] * 6]
    for line in lines:
        ours, theirs = (figure(side, with_tail=False) for side in (line.ours, line.theirs))
        target = f"{times(line.target)}, {line.verdict}" if line.target else ""
        rows.append([line.work.removesuffix(", standard"), ours, line.beside, theirs, times(line.ratio), target])
    table = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    text = "\n".join(["", *table, "", *(f"- {fact}" for fact in facts), "", ""])
    page.write_text(MARKED.sub(lambda _: text, page.read_text()))
