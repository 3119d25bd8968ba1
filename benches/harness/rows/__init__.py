"""The rows, in groups. A row is a function, named as on the command line, that yields its comparisons."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..lab import Lab
from ..results import Line
from . import (
    callers,
    calls,
    commands,
    e2b,
    extremes,
    grading,
    growth,
    images,
    network,
    overhead,
    packages,
    projects,
    rates,
    routes,
    sessions,
    sharing,
    state,
    tools,
    wheel,
)

Row = Callable[[Lab], Iterable[Line]]

GROUPS: dict[str, list[Row]] = {
    "calls": [calls.python, calls.python_cold, calls.javascript, calls.typescript, calls.shell],
    "routes": [routes.bridge, routes.cli, routes.library, routes.http],
    "package": [wheel.package_call, wheel.package_start],
    "rates": [rates.python_rate, rates.many_mounts, rates.steady_rate, rates.javascript_rate, sharing.shared_cpu],
    "commands": [commands.exec_daemon, commands.exec_local, commands.go_new, commands.go_again],
    "extremes": [
        extremes.first_call,
        extremes.burst,
        extremes.big_params,
        extremes.big_output,
        extremes.long_script,
        extremes.workspaces,
    ],
    "growth": [
        growth.grow_code,
        growth.grow_params,
        growth.grow_output,
        growth.grow_files,
        growth.grow_policy,
        growth.grow_catalogue,
    ],
    "overhead": [overhead.rest, overhead.cpu, overhead.files, overhead.hog],
    "network": [network.relay_bulk, network.relay_connect, network.no_network],
    "packages": [packages.pandas, packages.pandas_rate, packages.install],
    "sessions": [sessions.session, sessions.session_start, sessions.session_crowd],
    "e2b": [e2b.e2b],
    "state": [state.big_copy, state.http_files, state.many_files],
    "projects": [projects.big_project, projects.draft_build],
    "images": [images.image_call],
    "grading": [grading.cases_python, grading.cases_cpp],
    "callers": [callers.callers],
    "tools": [tools.tool_list, tools.tool_search, tools.tool_call, tools.tool_import, tools.tool_context],
}

# What docs/performance.md shows: the rows, and how the lines that it takes from each begin.
SUMMARY: dict[Row, tuple[str, ...]] = {
    calls.python: ("Python call, standard",),
    routes.bridge: ("Python by the stdio bridge, standard",),
    calls.typescript: ("TypeScript call, standard",),
    calls.shell: ("`shell` call, standard",),
    packages.pandas: ("pandas call, auto",),
    rates.python_rate: ("Python flat out",),
    rates.many_mounts: ("Python flat out",),
    rates.javascript_rate: ("JavaScript flat out",),
    commands.exec_daemon: ("what `exec` adds, standard",),
    commands.exec_local: ("`exec --local /bin/true`, standard",),
    extremes.big_params: ("10 MB",),
    grading.cases_python: ("200",),
    grading.cases_cpp: ("200",),
    images.image_call: ("Python",),
    wheel.package_start: ("from `import",),
    e2b.e2b: ("E2B",),
}
GROUPS["summary"] = list(SUMMARY)
