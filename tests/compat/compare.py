"""Runs each suite outside and inside a sandbox, and fails on a difference that denials.toml does not explain."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from xml.etree import ElementTree

import tomllib

HERE = Path(__file__).resolve().parent
KEPT = Path(sys.argv[1])
HOME, RESULTS = KEPT / "home", KEPT / "results"
UID = 61003
RETRIES = 2
GO = Path(shutil.which("go")).resolve()
GOROOT = subprocess.check_output([GO, "env", "GOROOT"], text=True).strip()
VARIABLES = {
    "LANG": "C.UTF-8",
    "GOROOT": GOROOT,
    "GOCACHE": f"{RESULTS}/go-cache",
    "GOPROXY": "off",
    "GOTOOLCHAIN": "local",
    "CGO_ENABLED": "0",
}


def start(side, command, log):
    if side == "inside":
        options = ["--local", "--timeout=1h", f"--mount={GOROOT}", f"--mount={RESULTS}:rw"]
        options += [f"--env={name}={value}" for name, value in VARIABLES.items()]
        command = [KEPT / "bin/sandboxctl", "exec", *options, "--", *command]
    variables = {**VARIABLES, "HOME": HOME, "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    # Through a pipe, as a sandbox's streams are.
    ran = subprocess.run(
        [HERE / "apart", str(UID), KEPT / "python/test", *command],
        env=variables,
        cwd=HOME,
        input=b"",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=3600,
        check=False,
    )
    log.write_bytes(ran.stdout)
    return ran


class Python:
    def __init__(self, module):
        self.name = f"test_{module}"

    def run(self, side, only, log):
        report = log.with_suffix(".xml")
        report.unlink(missing_ok=True)
        command = ["/usr/bin/python3.11", "-m", "test", "-v", f"--junit-xml={report}", self.name]
        # A network namespace does not hold the first two kinds of socket. Without the third, its tests crash.
        command += ["--ignore=*VSOCK*", "--ignore=*QIPCRTR*", "--ignore=*UDPLITE*"]
        command += [f"--match={test}" for test in only]
        start(side, command, log)
        verdicts = {}
        # A test with a subtest that did not pass has no name here, and so counts as absent.
        for case in ElementTree.parse(report).iterfind(".//testcase[@name]") if report.exists() else []:
            tags = {child.tag for child in case}
            verdict = "fail" if tags & {"error", "failure"} else "skip" if "skipped" in tags else "pass"
            verdicts[case.get("name").removeprefix("test.")] = verdict
        return verdicts

    def selector(self, test):
        return f"test.{test}"


class Go:
    def __init__(self, package):
        self.name = package

    def run(self, side, only, log):
        program = RESULTS / f"{self.name.replace('/', '-')}.test"
        if side == "outside" and not only:
            built = start(side, [f"{GOROOT}/bin/go", "test", "-c", "-p=1", "-vet=off", "-o", program, self.name], log)
            built.check_returncode()
        # TestUseCgroupFD would write to the machine's cgroups.
        flags = ["-test.v", "-test.short", "-test.skip=TestUseCgroupFD", f"-test.run={'|'.join(only)}"]
        folder = f"{GOROOT}/src/{self.name}"
        ran = start(side, ["env", "-C", folder, f"PWD={folder}", program, *flags], log)
        found = re.findall(r"^ *--- (PASS|FAIL|SKIP): (\S+)", ran.stdout.decode(errors="replace"), re.MULTILINE)
        return {f"{self.name}:{test}": verdict.lower() for verdict, test in found}

    def selector(self, test):
        return f"^{test.partition(':')[2].partition('/')[0]}$"


MODULES = """os posix shutil tempfile pathlib mmap fcntl resource pty select selectors sqlite3 socket threading signal
subprocess asyncio multiprocessing_fork"""
PACKAGES = "io/fs path/filepath sync time syscall os os/exec os/signal"
SUITES = {suite.name: suite for suite in [*map(Python, MODULES.split()), *map(Go, PACKAGES.split())]}
DENIALS = tomllib.loads((HERE / "denials.toml").read_text())


def denial_of(test):
    matching = (name for name, denial in DENIALS.items() if any(fnmatchcase(test, p) for p in denial["tests"]))
    return next(matching, None)


def both_sides(suite, only=(), attempt=0):
    stem = f"{suite.name.replace('/', '-')}-{attempt}"
    outside, inside = (suite.run(side, only, RESULTS / f"{stem}-{side}.log") for side in ("outside", "inside"))
    return {test: (outside.get(test, "absent"), inside.get(test, "absent")) for test in outside | inside}


def compare(suite):
    pairs = both_sides(suite)
    if not any(outside == "pass" for outside, _ in pairs.values()):
        sys.exit(f"error: no test of {suite.name} passed outside; see {RESULTS}")

    def unexplained():
        return [test for test, (outside, inside) in pairs.items() if outside != inside and not denial_of(test)]

    # Some of these tests depend on timing. A difference that the sandbox causes is there every time.
    at_first = len(unexplained())
    for attempt in range(1, RETRIES + 1):
        if tests := unexplained():
            again = both_sides(suite, sorted({suite.selector(test) for test in tests}), attempt)
            pairs |= {test: again[test] for test in tests if test in again}

    counts = Counter({"tests": len(pairs), "alike on a retry": at_first - len(unexplained())})
    for test, (outside, inside) in pairs.items():
        if outside == inside:
            counts[f"both {outside}"] += 1
        elif denial := denial_of(test):
            counts.update(["denied", f"denied: {denial}"])
        else:
            counts["unexplained"] += 1
            print(f"  {test}: {outside} outside, {inside} inside")
    return counts


def show(name, counts):
    print(f"{name}: {', '.join(f'{count} {what}' for what, count in sorted(counts.items()) if count)}", flush=True)


def main():
    names = sys.argv[2:] or list(SUITES)
    if unknown := set(names) - set(SUITES):
        sys.exit(f"error: no suite is named {', '.join(unknown)}; there are {', '.join(SUITES)}")
    for folder in (HOME, RESULTS):
        folder.mkdir(exist_ok=True)
        os.chown(folder, UID, UID)
    total = Counter()
    for name in names:
        if name == "test_sqlite3" and not (KEPT / "python/test" / name).exists():
            print(f"{name}: NOT RUN, since Debian leaves it out and the python3 on PATH has none for 3.11")
            continue
        counts = compare(SUITES[name])
        show(name, counts)
        total += counts
    show("in all", total)
    if total["unexplained"]:
        sys.exit(f"error: some differences are not in denials.toml; the logs are in {RESULTS}")


main()
