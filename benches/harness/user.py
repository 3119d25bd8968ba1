"""Measures as an ordinary user, since kern needs one and every side should have the same."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

# Neither needs an account.
UID = 61002
OTHER_UID = 61003

HAS_ROOT = os.geteuid() == 0
MEASURER = UID if HAS_ROOT else os.geteuid()


def stay_root() -> None:
    """Every side but kern then runs as root."""
    global MEASURER
    MEASURER = 0


def become_measurer() -> None:
    """Root stays as the saved uid, which no child keeps past its exec."""
    if HAS_ROOT and MEASURER != 0:
        os.setgroups([])
        os.setresgid(UID, UID, UID)
        os.setresuid(UID, UID, 0)


@contextmanager
def acting_as(uid: int) -> Iterator[None]:
    """Does nothing without root. It affects every thread, so none may start a process meanwhile."""
    if not HAS_ROOT:
        yield
        return
    os.seteuid(0)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.seteuid(MEASURER)
