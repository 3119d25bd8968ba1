"""What a notebook's `!` and `%` lines do."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import re
import runpy
import shlex
import site
import subprocess
import sys
import time
import timeit
from types import SimpleNamespace
from typing import Any

from . import ahead, notebook

# They set up a notebook's screen or kernel, and have nothing to do here.
IGNORED = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload", "aimport", "precision", "xmode", "autosave")
COMMANDS = ("pip", "uv", "ls", "cat", "cp", "mv", "rm", "mkdir", "rmdir")
INTERPRETERS = ("bash", "sh", "python", "python3", "perl", "ruby")

PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)|\$\{(\w+)\}")


class UsageError(Exception):
    pass


class Lines(list):  # type: ignore[type-arg]
    """A command's output, with the attributes of IPython's SList."""

    @property
    def n(self) -> str:
        return "\n".join(self)

    @property
    def s(self) -> str:
        return " ".join(self)


def run_line(name: str, rest: str) -> Any:
    frame = sys._getframe(1)
    scope = frame.f_globals
    names = scope if frame.f_locals is scope else {**scope, **frame.f_locals}
    if name == "time":
        started = clocks()
        exec(rest, names)
        return timed(started, None)
    if name == "timeit":
        return time_repeatedly(rest, "", names)
    if name in IGNORED:
        return None
    rest = expand(rest, names)
    if name in ("system", "sx", *COMMANDS):
        done = run(["bash", "-c", f"{name} {rest}" if name in COMMANDS else rest], captures=name == "sx")
        scope["_exit_code"] = done.returncode
        return Lines(done.stdout.splitlines()) if name == "sx" else None
    if name == "cd":
        os.chdir(os.path.expanduser(" ".join(word for word in shlex.split(rest) if word != "-q") or ahead.folder))
        return print(os.getcwd())
    if name == "pwd":
        return os.getcwd()
    if name in ("env", "set_env"):
        return environment(rest)
    if name == "run":
        return run_file(shlex.split(rest), scope)
    if name in ("who", "whos"):
        return print(*sorted(name for name in scope if not name.startswith("_")))
    if name == "reset":
        for own in [name for name in scope if not name.startswith("__")]:
            del scope[own]
        return None
    advice = "use `%pip install`" if name in ("conda", "mamba") else "use Python, or `!` for a shell command"
    raise UsageError(f"there is no `%{name}` here; {advice}")


def run_cell(name: str, arguments: str, body: str) -> Any:
    scope = sys._getframe(1).f_globals
    if name == "timeit":
        return time_repeatedly(arguments, body, scope)
    words = shlex.split(expand(arguments, scope))
    if name in ("writefile", "file"):
        paths = [os.path.expanduser(word) for word in words if word not in ("-a", "--append")]
        if len(paths) != 1:
            raise UsageError(f"`%%{name}` takes one path, and `-a` to append")
        os.makedirs(os.path.dirname(paths[0]) or ".", exist_ok=True)
        with open(paths[0], "a" if len(words) > 1 else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
        return print("Writing", paths[0])
    if name in (*INTERPRETERS, "shell", "script"):
        argv = words if name == "script" else ["bash" if name == "shell" else name, *words]
        status = run(argv, script=body).returncode
        if status:
            raise subprocess.CalledProcessError(status, argv[0])
        return None
    if name in ("html", "markdown", "latex"):
        return print(body)
    raise UsageError(f"there is no `%%{name}` here; use Python, or `%%bash`")


def expand(text: str, names: dict[str, Any]) -> str:
    """Fills in `{expression}` and `$name`. What is not about the script's own variables is the shell's."""

    def fill(found: re.Match[str]) -> str:
        expression = found[1] or found[2] or found[3]
        is_quoted = text.count("'", 0, found.start()) % 2
        if is_quoted and not found[1] or not names.keys() & re.findall(r"\w+", expression):
            return found[0]
        try:
            return str(eval(expression, names))
        except (SyntaxError, NameError):
            return found[0]

    return PLACEHOLDER.sub(fill, text)


def run(argv: list[str], script: str | None = None, captures: bool = False) -> subprocess.CompletedProcess[str]:
    sys.stdout.flush()
    is_piped = captures or sys.stdout is not sys.__stdout__
    with contextlib.ExitStack() as stack:
        if script is not None:
            import tempfile

            # On standard input, a command that reads would take the rest of the script.
            file = stack.enter_context(tempfile.NamedTemporaryFile("w", encoding="utf-8"))
            file.write(script)
            file.flush()
            argv = [*argv, file.name]
        output = subprocess.PIPE if is_piped else None
        done = subprocess.run(argv, stdout=output, stderr=subprocess.STDOUT, errors="replace", check=False)
    if is_piped and not captures:
        sys.stdout.write(done.stdout)
    # The command may have installed packages, or written modules.
    ahead.show_packages()
    if "pip" in (script or argv[-1]):
        site.addsitedir(site.getusersitepackages())
    importlib.invalidate_caches()
    return done


def environment(rest: str) -> Any:
    if not rest:
        return dict(os.environ)
    name, *value = re.split(r"\s*=\s*|\s+", rest, maxsplit=1)
    if not value:
        return os.environ[name]
    os.environ[name] = value[0]
    return None


def run_file(words: list[str], scope: dict[str, Any]) -> None:
    usual, sys.argv = sys.argv, [word for word in words if word != "-i"]
    try:
        made = runpy.run_path(sys.argv[0], dict(scope) if "-i" in words else None, "__main__")
    finally:
        sys.argv = usual
    scope.update((name, value) for name, value in made.items() if not name.startswith("__"))


def clocks() -> tuple[float, float]:
    return time.process_time(), time.perf_counter()


def timed(started: tuple[float, float], value: Any) -> Any:
    cpu, wall = (now - then for now, then in zip(clocks(), started))
    print(f"CPU times: total {duration(cpu)}\nWall time: {duration(wall)}")
    return value


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * pair[0] >= 1), (1e9, "ns"))
    return f"{seconds * scale:.3g} {unit}"


def time_repeatedly(line: str, body: str, names: dict[str, Any]) -> None:
    """With a `body`, what follows the options on the line is the set-up."""
    options = {}
    while option := re.match(r"-([nr])\s*(\d+)\s*", line):
        options[option[1]], line = int(option[2]), line[option.end() :]
    timer = timeit.Timer(body or line, line if body and line else "pass", globals=names)
    loops = options.get("n") or timer.autorange()[0]
    runs = timer.repeat(options.get("r", 3), loops)
    print(f"{duration(sum(runs) / len(runs) / loops)} per loop (mean of {len(runs)} runs, {loops} loops each)")


def begin_time(_arguments: str) -> None:
    notebook.until_cell_ends().callback(timed, clocks(), None)


def begin_capture(name: str) -> None:
    scope = sys._getframe(1).f_globals
    stack, out, errors = notebook.until_cell_ends(), io.StringIO(), io.StringIO()
    stack.enter_context(contextlib.redirect_stdout(out))
    stack.enter_context(contextlib.redirect_stderr(errors))
    if name.isidentifier():
        stack.callback(lambda: scope.update({name: SimpleNamespace(stdout=out.getvalue(), stderr=errors.getvalue())}))
