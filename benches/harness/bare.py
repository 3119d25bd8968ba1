"""The peers that are plain commands: a cold interpreter, `go run` and bubblewrap."""

from __future__ import annotations

from pathlib import Path

from .lab import Lab
from .measure import Side
from .programs import Program, Source, fresh
from .setup import PYTHON


def python(source: Source, *arguments: Path, interpreter: Path = PYTHON) -> Side:
    def call() -> float:
        program = source()
        return program.run_as([interpreter, "-I", "-c", program.code, *arguments])

    return call


def deno(lab: Lab, source: Source) -> Side:
    command = lab.places.tool("deno")

    def call() -> float:
        program = source()
        file = lab.write(f"deno/{fresh()}.{'ts' if program.language == 'typescript' else 'js'}", program.code)
        return program.run_as([command, "run", "--quiet", "--no-config", "--no-lock", file])

    return call


def go(lab: Lab, source: Source) -> Side:
    command = lab.places.tool("go")

    def call() -> float:
        program = source()
        return program.run_as([command, "run", lab.write("go/main.go", program.code)])

    return call


def bwrap_command(lab: Lab) -> list[str | Path]:
    words = ["--unshare-all", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in map(Path, ("/bin", "/lib", "/lib64")):
        if path.is_symlink():
            words += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            words += ["--ro-bind", str(path), str(path)]
    return [lab.places.tool("bwrap"), *words]


def bwrap(lab: Lab, program: Program) -> Side:
    """A command whose words are separated by spaces."""
    command = bwrap_command(lab)
    return lambda: program.run_as([*command, *program.code.split()])


def bwrap_bash(lab: Lab, source: Source) -> Side:
    command = bwrap_command(lab)

    def call() -> float:
        program = source()
        return program.run_as([*command, "/bin/bash", "-c", program.code])

    return call
