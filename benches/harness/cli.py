"""The command line: picks rows, runs them and reports."""

from __future__ import annotations

import argparse
import itertools
import os
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

from . import facts, process, report, setup, user
from .lab import open_lab
from .results import Failure, Line, attempt
from .rows import GROUPS, SUMMARY, Row

QUICK = 0.1


def _name(row: Row) -> str:
    return row.__name__.replace("_", "-")


def _parse() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(prog="benches/run", description="Measure sandboxd beside its peers.")
    parser.add_argument("names", nargs="*", metavar="GROUP|ROW", help="what to measure; by default, everything")
    parser.add_argument("--scale", type=float, default=1, metavar="N", help="multiply the samples and durations")
    parser.add_argument("--quick", dest="scale", action="store_const", const=QUICK, help=f"--scale {QUICK}")
    parser.add_argument("--bin", type=Path, metavar="DIR", help="use these programs, in place of a release build")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="another build, for python-rate to compare with")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="run N times, and keep each worst ratio")
    parser.add_argument("--as-root", action="store_true", help="run every side but kern as root")
    parser.add_argument("--write", action="store_true", help="replace the table in docs/performance.md")
    parser.add_argument("--list", action="store_true", help="list the groups and their rows")
    options = parser.parse_args()
    known = {**GROUPS, **{_name(row): [row] for rows in GROUPS.values() for row in rows}}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no group or row named {unknown[0]!r}; see --list")
    if not 0 < options.scale <= 100:
        parser.error("--scale must be above 0, and at most 100")
    if options.repeat < 1:
        parser.error("--repeat must be at least 1")
    if options.as_root and not user.HAS_ROOT:
        parser.error("--as-root needs root")
    return options, list(dict.fromkeys(row for name in options.names or GROUPS for row in known[name]))


def _measure(places: setup.Places, row: Row, scale: float, run: int) -> list[Line]:
    lines: list[Line] = []
    with open_lab(places, f"{_name(row)}-{run}", scale) as lab:
        failure = attempt(lambda: lines.extend(row(lab)))
    if isinstance(failure, Failure):
        lines.append(Line(_name(row), failure, "its peer", Failure("not run")))
    return lines


def _run(options: argparse.Namespace, rows: list[Row], scratch: Path) -> report.Results:
    if options.as_root:
        user.stay_root()
    places = setup.prepare(scratch, options.bin, options.baseline)
    load = os.getloadavg()[0]
    setup.enter(places)
    process.adopt_orphans()
    machine, versions = facts.machine(), facts.versions(places)
    print(machine, versions, "", sep="\n", flush=True)
    worst: dict[tuple[str, str, str], Line] = {}
    for run, row in itertools.product(range(options.repeat), rows):
        for line in _measure(places, row, options.scale, run):
            print(report.for_terminal(_name(row), line), flush=True)
            key = (_name(row), line.work, line.beside)
            worst[key] = min(worst.get(key, line), line, key=lambda each: each.ratio or 0)
    results: report.Results = [(name, line) for (name, _, _), line in worst.items()]
    if options.repeat > 1:
        print(f"\nThe worst of {options.repeat} runs:", *itertools.starmap(report.for_terminal, results), sep="\n")
    if options.write:
        folders = {str(options.bin), str(options.baseline)}
        command = shlex.join(["benches/run", *("DIR" if word in folders else word for word in sys.argv[1:])])
        when = f"`{command}` on {time.strftime('%Y-%m-%d')}, with a load average of {load:.1f} at the start"
        page = setup.CHECKOUT / "docs/performance.md"
        starts = {_name(row): starts for row, starts in SUMMARY.items()}
        shown = [line for name, line in results if line.work.startswith(starts.get(name, ()))]
        with user.acting_as(0):
            report.write_table(page, shown, [machine, versions, when])
    return results


def main() -> int:
    options, rows = _parse()
    if options.list:
        for group, members in GROUPS.items():
            print(f"{group:<10}", *map(_name, members))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start = time.monotonic()
    scratch = tempfile.TemporaryDirectory(prefix="sandboxd-bench-")
    try:
        verdicts = [line.verdict for _, line in _run(options, rows, Path(scratch.name))]
    except KeyboardInterrupt:
        return 130
    finally:
        with user.acting_as(0):
            scratch.cleanup()
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts)))
    print(f"\n{counts}, in {time.monotonic() - start:.0f} s")
    return int(any("failed" in verdict for verdict in verdicts))
