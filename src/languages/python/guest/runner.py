"""Starts the runner. Python compiles a main script afresh each time, but keeps the bytecode of a module."""

import sys

from _sandboxd.runner import main

# No frame of ours may keep the script's objects alive through the exit.
sys.exit(main())
