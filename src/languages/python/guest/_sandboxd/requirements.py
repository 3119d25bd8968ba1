"""Reads what `pip install` is asked for: its arguments, requirements files and projects."""

from __future__ import annotations

import os
import re
import shlex
from typing import Any

from . import installer
from .installer import InstallError

# But for an upgrade, they change nothing, or nothing that the one installer leaves open.
IGNORED = re.compile(
    r"-[qvUI]+|--(quiet|verbose|upgrade|user|system|isolated|pre|prefer-binary|force-reinstall|ignore-installed"
    r"|break-system-packages|disable-pip-version-check|require-hashes|compile"
    r"|no-(cache-dir|cache|input|color|compile|deps|build-isolation|progress|warn-[a-z-]+))"
)
IGNORED_WITH_VALUE = re.compile(
    r"--(progress-bar|root-user-action|timeout|default-timeout|retries|cache-dir|only-binary|upgrade-strategy|hash)"
)
SOURCES = ("-i", "--index-url", "--extra-index-url", "--index", "--default-index", "-f", "--find-links")
WITH_VALUE = ("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "--extra", *SOURCES)
NAME = re.compile(r"[\w.-]*")
MAX_FILES = 100


class Wanted:
    def __init__(self) -> None:
        self.packages: list[str] = []
        # pip's own arguments for each project or archive on the disk.
        self.local: list[str] = []
        self.constraints: list[str] = []
        self.extras: list[str] = []
        self.upgrade = False
        self.files_read = 0

    def add_arguments(self, arguments: list[str], folder: str = "") -> None:
        """`folder` is that of the file that has them."""
        words = iter(arguments)
        for word in words:
            if not word.startswith("-"):
                self.add_requirement(word)
                continue
            if IGNORED.fullmatch(word):
                self.upgrade |= word == "--upgrade" or "U" in word
                continue
            option, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
            if option not in WITH_VALUE and not IGNORED_WITH_VALUE.fullmatch(option):
                raise InstallError(f"the option `{option}` is not supported in this sandbox")
            value = value or next(words, "")
            if option in SOURCES:
                raise InstallError(f"`{option}` is refused: packages come only from the operator's registry")
            if option in ("-r", "--requirement"):
                self.add_file(os.path.join(folder, value) if "://" not in value else value)
            elif option in ("-c", "--constraint"):
                other = Wanted()
                other.files_read = self.files_read
                other.add_file(os.path.join(folder, value))
                self.constraints += other.packages
            elif option in ("-e", "--editable"):
                self.add_requirement(value, editable=True)
            elif option == "--extra":
                self.extras.append(value)

    def add_file(self, file: str) -> None:
        self.files_read += 1
        if self.files_read > MAX_FILES:
            raise InstallError(f"more than {MAX_FILES} requirements files include each other")
        if "://" in file:
            raise InstallError(f"`{file}` is refused: a requirements file must be on the disk")
        if os.path.basename(file) == "pyproject.toml":
            self.packages += dependencies(read_project(file), self.extras)
            return
        for line in read_text(file).replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
            if line.startswith("-"):
                self.add_arguments(shlex.split(line), os.path.dirname(file))
            elif line:
                self.add_requirement(line)

    def add_requirement(self, text: str, editable: bool = False) -> None:
        path, _, extras = text.partition("[")
        is_path = editable or path.startswith(".") or "/" in path or path.endswith((".whl", ".gz", ".zip"))
        if not (is_path and os.path.exists(path)):
            # The engine refuses URLs and git specs.
            self.packages.append(text)
            return
        self.local += ["-e", text] if editable else [text]
        if os.path.isdir(path):
            file = os.path.join(path, "pyproject.toml")
            project = read_project(file) if os.path.exists(file) else {}
            self.packages += dependencies(project, re.findall(r"[\w.-]+", extras))
            builders = project.get("build-system", {}).get("requires", ["setuptools"])
            needs_editables = editable and any(name_of(each) == "hatchling" for each in builders)
            # A venv's own setuptools may be too old to build without it.
            needs_wheel = {"setuptools", "wheel"} & set(map(name_of, builders)) == {"setuptools"}
            self.packages += builders + ["editables"] * needs_editables + ["wheel"] * needs_wheel

    def requirements(self) -> list[str]:
        """A constraint counts for a package that is named, and not for a dependency."""
        names = {name_of(each) for each in self.packages}
        return self.packages + [each for each in self.constraints if name_of(each) in names]


def name_of(requirement: str) -> str:
    return re.sub(r"[._-]+", "-", NAME.findall(requirement)[0]).lower()


def read_text(file: str) -> str:
    try:
        with open(file, "rb") as opened:
            content = opened.read()
        # PowerShell's `pip freeze >` writes UTF-16.
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InstallError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
    return text.replace("\r\n", "\n")


def read_project(file: str) -> dict[str, Any]:
    try:
        toml = __import__("tomllib")
    except ImportError:  # Before Python 3.11.
        installer.ask(packages=["tomli"])
        __import__("site").addsitedir(installer.PACKAGES)
        __import__("importlib").invalidate_caches()
        toml = __import__("tomli")
    try:
        return dict(toml.loads(read_text(file)))
    except ValueError as error:
        raise InstallError(f"cannot read {file}: {error}") from None


def dependencies(document: dict[str, Any], extras: list[str]) -> list[str]:
    project = document.get("project", {})
    groups = project.get("optional-dependencies", {})
    found: list[str] = []
    pending = [*project.get("dependencies", []), *(each for extra in extras for each in groups.get(extra, []))]
    seen = set(extras)
    for each in pending:
        if name_of(each) != name_of(project.get("name", "?")):
            found.append(each)
            continue
        # One extra may name others of the same project, which no registry is to be asked for.
        more = set(re.findall(r"[\w.-]+", each.partition("[")[2])) - seen
        seen |= more
        pending.extend(other for extra in sorted(more) for other in groups.get(extra, []))
    return found
