#!/usr/bin/env python3
"""The commands `pip`, `pip3` and `uv`."""

import sys

from _sandboxd.pip import main

sys.exit(main())
