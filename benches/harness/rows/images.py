"""A call on an image, beside the same call on the host's /usr."""

from __future__ import annotations

import subprocess

from .. import ours, programs
from ..lab import Lab
from ..results import Failure, Line
from .common import pair

# Within 10%.
TARGET = 1 / 1.1


def image_call(lab: Lab) -> list[Line]:
    """The image is kern's, which is the host's own release, so both sides run the same build of Python."""
    lab.configure(on_image='extends = "standard"\nimage = "bench"')
    archive = lab.folder / "root.tar"
    # Only root can read a few of its files, which no call needs.
    pack = ["tar", "--ignore-failed-read", "--warning=none", "-C", str(lab.places.peers / "root"), "-cf", str(archive)]
    for argv in ([*pack, "."], ours.ctl(lab, "image", "import", archive, "bench")):
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Failure(done.stderr[-300:])

    lines = []
    for name, source in (("Python", programs.python), ("`shell`", programs.shell)):
        on_image, on_host = (ours.socket(lab, source, policy=policy) for policy in ("on_image", "standard"))
        lines += pair(f"{name} call on an image", on_image, "on the host's `/usr`", on_host, TARGET, lab.rounds(40), 20)
    return lines
