"""`pip` and `uv pip` in a run without a network. The engine installs from the registry, and the real pip does the rest."""

from __future__ import annotations

import os
import shutil
import site
import subprocess
import sys

from . import installer, venvs
from .installer import InstallError, NotOffered
from .requirements import Wanted, name_of

OWN_COMMANDS = "/sandbox/bin"

# Set for the real pip, and so for the builds that it starts.
REAL = "SANDBOXD_REAL_PIP"

# With these pip is left to itself.
OFFLINE = ("--no-index", "--offline", "-h", "--help")
ELSEWHERE = ("-t", "--target", "--prefix", "--root", "--dry-run")

NO_INSTALLS = "this run has no network, and its policy installs no packages (`packages.install` is false)"


def take_over() -> None:
    """For a Python that is about to run its own pip. Returns if that is to go on."""
    if REAL in os.environ or not os.path.exists(f"{OWN_COMMANDS}/pip"):
        return
    from _frozen_importlib_external import PathFinder

    has_own = PathFinder.find_spec("pip") is not None
    status = run(sys.argv[1:], [sys.executable, "-m", "pip"] if has_own else real_command("pip3"), own_venv())
    sys.stdout.flush()
    os._exit(status)


def main() -> int:
    name, arguments = os.path.basename(sys.argv[0]), sys.argv[1:]
    real = real_command(name)
    if name != "uv":
        return run(arguments, real or real_command("pip3"), None)
    if arguments[:1] == ["pip"] and not (real and is_offline(arguments)):
        venv = own_venv() or (os.path.abspath(".venv") if os.path.exists(".venv/pyvenv.cfg") else None)
        if arguments[1:2] == ["sync"]:
            arguments[1:] = ["install", *(f"-r{file}" for file in arguments[2:])]
        return run(arguments[1:], [f"{venv}/bin/python", "-m", "pip"] if venv else real_command("pip3"), venv)
    if real:
        return subprocess.call([*real, *arguments])
    if arguments[:1] == ["venv"]:
        folders = [word for word in arguments[1:] if not word.startswith("-")] or [".venv"]
        return subprocess.call([sys.executable, "-m", "venv", folders[-1]])
    return fail("this sandbox has only `uv pip` and `uv venv`; use `uv pip install -r pyproject.toml`, then `python3`")


def own_venv() -> str | None:
    return sys.prefix if sys.prefix != sys.base_prefix else None


def real_command(name: str) -> list[str]:
    folders = [folder for folder in os.get_exec_path() if folder != OWN_COMMANDS]
    if name != "uv":
        # A pip among the workspace's packages is not the system's.
        folders = [folder for folder in folders if not folder.startswith(installer.PACKAGES)]
    found = shutil.which(name, path=":".join(folders))
    return [found] if found else []


def has_option(arguments: list[str], options: tuple[str, ...]) -> bool:
    return any(word.partition("=")[0] in options for word in arguments)


def is_offline(arguments: list[str]) -> bool:
    return has_option(arguments, OFFLINE) or bool(os.environ.get("PIP_NO_INDEX"))


def fail(message: str) -> int:
    print(f"ERROR: {message}", file=sys.stderr)
    return 1


def run(arguments: list[str], real: list[str], venv: str | None) -> int:
    verb = next((word for word in arguments if not word.startswith("-")), None)
    if verb in ("list", "freeze") and not real:
        return list_packages()
    if verb == "uninstall" and (name := only_in_workspace(arguments, venv)):
        return fail(f"{name} is a package of the workspace and cannot be removed; another version can replace it")
    if verb != "install" or is_offline(arguments):
        return run_real(real, arguments)
    if has_option(arguments, ELSEWHERE):
        status = run_real(real, [*arguments, "--no-index"])
        return status and fail("with --target, --prefix, --root or --dry-run, pip has only what is on the disk")

    rest = list(arguments)
    rest.remove("install")
    wanted = Wanted()
    try:
        wanted.add_arguments(rest)
        installed = installer.ask(packages=wanted.requirements(), upgrade=wanted.upgrade) if wanted.packages else []
    except NotOffered:
        # All of it may be on the disk, or installed already.
        return run_real(real, [*arguments, "--no-index"]) and fail(NO_INSTALLS) if real else fail(NO_INSTALLS)
    except (InstallError, ValueError) as error:
        if has_option(arguments, ("-f", "--find-links")) and real and run_real(real, [*arguments, "--no-index"]) == 0:
            return 0
        return fail(str(error))
    if not rest:
        return fail("name at least one requirement to install")
    if venv and wanted.packages:
        outdated = venvs.outdated_in(venv, wanted, lambda requirement: is_satisfied(real, requirement))
        if outdated:
            run_real(real, ["uninstall", "--yes", "--quiet", *outdated])
        venvs.show_packages(venv)
        own, shared = venvs.versions_in(f"{venv}/{installer.SITE}"), venvs.versions_in(installer.PACKAGES)
        if kept := own.keys() & outdated:
            return fail(f"the venv's own version of {', '.join(sorted(kept))} could not be removed")
        installed = [each for each in installed if name_of(each) not in {*own, *outdated}]
        installed += [f"{name}=={shared[name]}" for name in outdated]
    quiet = [word for word in arguments if word == "--quiet" or word.startswith("-q")]
    if wanted.packages and not quiet:
        names = " ".join(each.replace("==", "-") for each in installed)
        print(f"Successfully installed {names}" if names else "Requirement already satisfied", flush=True)
    if not wanted.local:
        return 0
    no_deps = ["--no-deps"] * ("--no-deps" in arguments)
    status = run_real(real, ["install", "--no-index", "--no-build-isolation", *quiet, *no_deps, *wanted.local])
    # Last, where `tail` keeps it.
    if not (status or venv or quiet):
        print("NOTE: what comes from the disk ends with this sandbox; use a `session` or a venv to keep it")
    return status


def prepare_build() -> None:
    """For `python -m build`, whose isolated environment would need a network. It gets the workspace's in its place."""
    if not os.path.exists(f"{OWN_COMMANDS}/pip") or has_option(sys.argv, ("-n", "--no-isolation", "-h", "--help")):
        return
    folder = next((word for word in sys.argv[1:] if os.path.exists(f"{word}/pyproject.toml")), ".")
    wanted = Wanted()
    try:
        wanted.add_arguments([os.path.abspath(folder)])
        installer.ask(packages=wanted.requirements())
    except (NotOffered, InstallError, ValueError) as error:
        print(f"WARNING: what the build requires was not installed: {error or NO_INSTALLS}", file=sys.stderr)
    sys.argv.append("--no-isolation")


def only_in_workspace(arguments: list[str], venv: str | None) -> str | None:
    """The first package among them of which there is no copy that pip could remove."""
    own = venvs.versions_in(f"{venv or installer.LOCAL_BASE}/{installer.SITE}")
    shared = venvs.versions_in(installer.PACKAGES)
    return next((name for name in map(name_of, arguments) if name in shared and name not in own), None)


def is_satisfied(real: list[str], requirement: str) -> bool:
    return run_real(real, ["install", "--no-index", "--no-deps", requirement], subprocess.DEVNULL) == 0


def run_real(real: list[str], arguments: list[str], output: int | None = None) -> int:
    if not real:
        return fail("this host has no pip, so only `pip install NAME`, `pip list` and `pip freeze` work")
    # The system's packages are read-only, so pip falls back to the user's.
    env = {"PIP_RETRIES": "0", "PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", **os.environ}
    env[REAL] = "1"
    if env.get("PYTHONUSERBASE", "").startswith("/sandbox/") and site.ENABLE_USER_SITE:
        # So are the workspace's.
        env["PYTHONUSERBASE"] = installer.LOCAL_BASE
        env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), installer.PACKAGES]))
    return subprocess.call([*real, *arguments], env=env, stdout=output, stderr=output)


def list_packages() -> int:
    from importlib.metadata import distributions

    for line in sorted({f"{each.metadata['Name']}=={each.version}" for each in distributions()}):
        print(line)
    return 0
