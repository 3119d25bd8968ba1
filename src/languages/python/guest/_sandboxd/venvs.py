"""Gives a venv what `pip install` has added to the workspace."""

from __future__ import annotations

import os
import re
import shlex

from . import installer
from .requirements import Wanted, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def versions_in(folder: str) -> dict[str, str]:
    """By each package's name."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    records = (name.removesuffix(".dist-info").partition("-") for name in names if name.endswith(".dist-info"))
    return {name_of(name): version for name, _, version in records}


def outdated_in(venv: str, wanted: Wanted, is_satisfied: Callable[[str], bool]) -> list[str]:
    """Its own packages that pip would have replaced, and that now hide the workspace's."""
    own, shared = versions_in(f"{venv}/{installer.SITE}"), versions_in(installer.PACKAGES)
    outdated = set()
    for requirement in wanted.requirements():
        name = name_of(requirement)
        if name not in own or own[name] == shared.get(name, own[name]):
            continue
        names_version = re.search("[<>=]", requirement.partition(";")[0])
        if wanted.upgrade or (names_version and not is_satisfied(requirement)):
            outdated.add(name)
    return sorted(outdated)


def show_packages(venv: str) -> None:
    """Gives a venv the workspace's packages and their commands, after its own."""
    with open(f"{venv}/{installer.SITE}/workspace-packages.pth", "w") as link:
        link.write(f"import site; site.addsitedir({installer.PACKAGES!r})\n")
    commands = f"{installer.PACKAGES}/bin"
    for name in os.listdir(commands) if os.path.isdir(commands) else []:
        if os.path.lexists(f"{venv}/bin/{name}"):
            continue
        with open(f"{commands}/{name}", "rb") as original:
            first = original.readline(256)
        python = '"${0%/*}/python" ' if first.startswith(b"#!") and b"python" in first else ""
        with open(f"{venv}/bin/{name}", "w") as command:
            target = shlex.quote(f"{commands}/{name}")
            command.write(f'#!/bin/sh\nexec {python}{target} "$@"\n')
        os.chmod(command.name, 0o755)
