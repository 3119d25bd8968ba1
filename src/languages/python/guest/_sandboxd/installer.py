"""Asks the engine for packages, and makes them importable in this process."""

from __future__ import annotations

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ADDRESS = ("127.0.0.1", 5)
SITE = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
PACKAGES = f"/sandbox/packages/pip/{SITE}"

# Where pip puts what it installs from the disk, since the workspace's packages are read-only.
LOCAL_BASE = "/home/sandbox/.local"


class InstallError(Exception):
    """With the engine's words."""


class NotOffered(InstallError):
    """Nothing in this run answers."""


def ask(**request: Any) -> list[str]:
    """Returns the packages that the workspace did not have. It waits for as long as the installer takes."""
    # Not `socket`, whose default timeout the caller's code may have set, and which gevent replaces.
    import _socket
    import json

    connection = _socket.socket()
    reply = b""
    try:
        connection.settimeout(None)
        connection.connect(ADDRESS)
        connection.sendall(json.dumps({"manager": "pip", **request}).encode() + b"\n")
        while not reply.endswith(b"\n") and (part := connection.recv(65536)):
            reply += part
        answer = json.loads(reply)
    except ConnectionRefusedError:
        raise NotOffered from None
    except (OSError, ValueError) as error:
        raise InstallError(f"the installer did not answer: {error}") from None
    finally:
        connection.close()
    if answer["error"]:
        raise InstallError(answer["error"])
    return list(answer["installed"])


def show_new_folders() -> bool:
    """Puts the folders of packages on the path, if they have been made since this Python started."""
    folders = [PACKAGES, f"{LOCAL_BASE}/{SITE}"] if site.ENABLE_USER_SITE else []
    new = [folder for folder in folders if folder not in sys.path and os.path.isdir(folder)]
    for folder in new:
        system = [place for place, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), folder)
        sys.path_importer_cache.pop(folder, None)
        site.addsitedir(folder)
    return bool(new)
