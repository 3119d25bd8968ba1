"""Upstream tools: what they cost in time, and in a model's context."""

from __future__ import annotations

import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import catalogue
from ..client import Client, Json
from ..lab import Lab
from ..results import Failure, Figure, Line
from ..setup import CHECKOUT, PYTHON
from .common import PACE

# Read now, since the measuring user may be unable to reach the checkout.
SERVER = Path(catalogue.__file__).read_text()
SKILL = {file.name: file.read_text() for file in (CHECKOUT / "skills/git-report").iterdir() if file.is_file()}

TOOL, ARGUMENTS = "get_billing_invoice", {"invoice_id": "a", "limit": 3}

TIMED_CALLS = f"""
import time
from servers.shop import {TOOL}
times = []
for _ in range(%d):
    start = time.perf_counter()
    assert await {TOOL}(**{ARGUMENTS}) == {ARGUMENTS}
    times.append(time.perf_counter() - start)
times
"""

TIMED_IMPORTS = {
    "run_python": f"import time\nt = time.perf_counter()\nfrom servers.shop import {TOOL}\ntime.perf_counter() - t",
    "run_typescript": "const t = performance.now(); await import('servers/shop'); (performance.now() - t) / 1e3",
}

REPORT = """import re
from collections import Counter
from servers.git import git_branch, git_log, git_status
repo = %r
log = await git_log(repo_path=repo, max_count=50)
branches = await git_branch(repo_path=repo, branch_type="local")
status = await git_status(repo_path=repo)
{"authors": Counter(re.findall("Author: (.*)", log)), "branches": len(branches.splitlines()),
 "clean": "nothing to commit" in status}"""


def serve(lab: Lab, servers: dict[str, Sequence[str | Path]], settings: str = "") -> Client:
    lab.stop_all()
    lab.configure(settings)
    entries = {name: {"command": str(argv[0]), "args": [*map(str, argv[1:])]} for name, argv in servers.items()}
    lab.write("config/sandboxd/mcp_config.json", json.dumps({"mcpServers": entries}))
    return lab.connect()


def shop(lab: Lab, count: int) -> Sequence[str | Path]:
    return [PYTHON, lab.write("catalogue.py", SERVER), str(count)]


def _ask(client: Client, tool: str, arguments: Json) -> tuple[float, Json]:
    seconds, (result,) = client.call(tool, [arguments])
    if result.get("isError"):
        raise Failure(str(result)[:400])
    return seconds, result


def _result(client: Client, tool: str, code: str) -> Any:
    return _ask(client, tool, {"code": code})[1]["structuredContent"]["result"]


def _size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def tool_list(lab: Lab) -> Iterator[Line]:
    trimmed = 'tools = ["search_tools", "run_python"]'
    for count, (which, settings, most) in itertools.product((10, 2000), [("", "", 9000), (", trimmed", trimmed, 1500)]):
        client = serve(lab, {"shop": shop(lab, count)}, settings)
        _ask(client, "search_tools", {"query": "invoice"})
        yield Line.at_most(f"`tools/list` with {count} upstream tools{which}", _size(client.tools()), most, "bytes")


def tool_search(lab: Lab) -> list[Line]:
    client, times = serve(lab, {"shop": shop(lab, 2000)}), []
    _ask(client, "search_tools", {"query": "invoice"})
    wanted = zip(*map(itertools.cycle, (catalogue.VERBS[:7], catalogue.AREAS[:9], catalogue.NOUNS)))
    for verb, area, noun in itertools.islice(wanted, lab.rounds(200)):
        seconds, result = _ask(client, "search_tools", {"query": f"{verb} the {area} {noun}s"})
        if result["structuredContent"]["matches"][0]["name"] != f"shop__{verb}_{area}_{noun}":
            raise Failure(f"the wrong tool came first for {verb} {area} {noun}")
        times.append(seconds)
    return [Line("a search over 2,000 tools", Figure.of_times(times), "at most", Figure(5, "ms"), 1)]


def tool_call(lab: Lab) -> list[Line]:
    ours, direct = serve(lab, {"shop": shop(lab, 10)}), lab.over_stdio(*shop(lab, 10)).initialized()
    our_times, direct_times = [], []
    for _ in range(lab.rounds(20)):
        our_times += _result(ours, "run_python", TIMED_CALLS % 110)[10:]
        direct_times += [_ask(direct, TOOL, ARGUMENTS)[0] for _ in range(110)][10:]
    added = (statistics.median(our_times) - statistics.median(direct_times)) * 1e3
    return [
        Line("a tool call from Python", Figure.of_times(our_times), "a direct call", Figure.of_times(direct_times)),
        Line.at_most("what the broker adds to it", added, 0.3, "ms"),
    ]


def tool_import(lab: Lab) -> Iterator[Line]:
    client = serve(lab, {"shop": shop(lab, 50)})
    for tool, code in TIMED_IMPORTS.items():
        times = []
        for _ in range(lab.rounds(20)):
            # So that the sandbox's replacement is not being built meanwhile.
            time.sleep(1 / PACE)
            times.append(_result(client, tool, code))
        yield Line(f"importing a wrapper in `{tool}`", Figure.of_times(times), "at most", Figure(2, "ms"), 1)


def _repository(lab: Lab) -> str:
    folder = lab.write("repo/notes.txt", "not yet added\n").parent
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    for number, author in zip(range(50), itertools.cycle(["Ada", "Grace", "Edsger"])):
        who = ["-c", f"user.name={author}", "-c", f"user.email={author}@example.com"]
        message = f"Handle case {number} in the parser\n\nIt was read as the start of a comment."
        subprocess.run(["git", "-C", folder, *who, "commit", "-q", "--allow-empty", "-m", message], check=True)
    return str(folder)


def _context(client: Client, calls: Sequence[tuple[str, Json]], expected: str) -> int:
    """The calls as a model writes them, and their results' text."""
    texts = [block["text"] for call in calls for block in _ask(client, *call)[1]["content"]]
    if not any(expected in text for text in texts):
        raise Failure(f"no {expected!r} in {str(texts)[:300]}")
    return _size(calls) + sum(len(text.encode()) for text in texts)


def tool_context(lab: Lab) -> Iterator[Line]:
    repo, tools, node = _repository(lab), lab.places.tools, lab.places.tool("node")
    modules = tools / "servers/node_modules/@modelcontextprotocol"
    servers: dict[str, Sequence[str | Path]] = {
        "git": [tools / "python/bin/mcp-server-git"],
        "fetch": [tools / "python/bin/mcp-server-fetch"],
        "files": [node, modules / "server-filesystem/dist/index.js", repo],
        "everything": [node, modules / "server-everything/dist/index.js"],
    }
    clients = {name: lab.over_stdio(*argv).initialized() for name, argv in servers.items()}
    listed = [tool for client in clients.values() for tool in client.tools()]
    # What a client passes on to a model.
    definitions = _size([{key: tool.get(key) for key in ("name", "description", "inputSchema")} for tool in listed])
    calls: list[tuple[str, Json]] = [
        ("git_log", {"repo_path": repo, "max_count": 50}),
        ("git_branch", {"repo_path": repo, "branch_type": "local"}),
        ("git_status", {"repo_path": repo}),
    ]
    direct = Figure(definitions + _context(clients["git"], calls, "Author: Ada"), "bytes")

    for name, text in SKILL.items():
        lab.write(f"skills/git-report/{name}", text)
    ways: dict[str, tuple[str, Json, Json]] = {
        "script": ("run_python", {"query": "git log status branches"}, {"code": REPORT % repo}),
        "skill": ("run_skill", {"query": "git report"}, {"name": "git-report", "args": [repo, "--commits", "50"]}),
    }
    for way, (runner, query, arguments) in ways.items():
        shelf = [str(lab.folder / "skills")] if way == "skill" else []
        client = serve(lab, servers, f"tools = ['search_tools', '{runner}']\nskill_dirs = {shelf}")
        own = _size(client.tools())
        if way == "script":
            beside = f"{len(listed)} tools of four real servers"
            yield Line("definitions in context, trimmed", Figure(own, "bytes"), beside, Figure(definitions, "bytes"))
        spent = own + _context(client, [("search_tools", query), (runner, arguments)], ": 17" if shelf else '":17')
        yield Line(f"context for a three-tool task, as a {way}", Figure(spent, "bytes"), "called directly", direct)
