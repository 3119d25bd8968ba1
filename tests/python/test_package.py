"""The package itself. It uses only the standard library, so that it runs in a clean venv of the oldest Python."""

import asyncio
import contextlib
import errno
import inspect
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sandboxd
from sandboxd import AsyncClient, AsyncSandbox, Entry, Sandbox, SandboxError

PROGRAMS = Path(sys.executable).parent
STATE = Path.home() / ".local/state/sandboxd"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PATIENCE = 120


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def processes_with(word):
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if word.encode() in command.read_bytes().split(b"\0"):
                found.append(int(command.parent.name))
    return found


def unique_seconds():
    return f"600.{int.from_bytes(os.urandom(4), 'big')}"


def workspaces(state=STATE):
    return {path.name for path in state.glob("workspaces/*/*")}


class Daemon:
    def __init__(self, name, config=""):
        self.state = Path.home() / name
        self.socket = self.state / "mcp.sock"
        self.config = Path.home() / f"{name}.toml"
        self.config.write_text(config)
        self.start()

    def start(self):
        log = self.config.with_suffix(".log")
        places = ["--state-dir", self.state, "--socket", self.socket, "--config", self.config]
        with log.open("w") as stderr:
            self.process = subprocess.Popen([PROGRAMS / "sandboxd", *places, "--http", "0"], stderr=stderr)
        eventually(lambda: "listening on" in log.read_text())
        self.url = re.search(r"https?://127.0.0.1:\d+", log.read_text())[0]
        self.token = (self.state / "http-token").read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()


class OnEveryRoute:
    options: dict
    state = STATE

    def setUp(self):
        self.box = Sandbox(**self.options)
        self.addCleanup(self.box.close)

    def test_a_call_without_a_session_gets_a_new_sandbox(self):
        done = sandboxd.run_python("x = 1\ndef main(text): print('hi'); return text * 2", "é", **self.options)
        self.assertEqual((done.success, done.result, done.logs, done.error), (True, "éé", ["hi"], None))
        self.assertEqual(done.stdout, "hi\n")
        failed = sandboxd.run_python("x", **self.options)
        self.assertEqual((failed.success, failed.outcome), (False, "error"))
        with self.assertRaisesRegex(SandboxError, "NameError"):
            failed.check()
        self.assertEqual(sandboxd.run_typescript("const n: number = 6; n * 7", **self.options).result, 42)
        program = "import sys; print(sys.argv[1], input())"
        self.assertEqual(
            sandboxd.execute_code("python", program, args=["a"], stdin="b", **self.options).stdout, "a b\n"
        )

    def test_a_session_keeps_variables_and_files_to_itself_until_it_is_closed(self):
        self.box.write("in.csv", b"a,b\n1,2\n")
        self.box.run_python("x = 6")
        self.assertEqual(self.box.run_python("x * 7").result, 42)
        self.assertEqual(self.box.shell("wc -l in.csv >out; cat out").stdout, "2 in.csv\n")
        self.assertEqual(self.box.edit("in.csv", "1,2", "3,4"), 1)
        self.assertEqual(self.box.read("in.csv"), b"a,b\n3,4\n")
        self.assertEqual(self.box.list_files(), [Entry("in.csv", "file", 8), Entry("out", "file", 9)])
        with Sandbox(**self.options) as other:
            self.assertEqual(other.list_files(), [])
        self.assertIn(self.box.workspace, workspaces(self.state))
        self.box.close()
        self.assertNotIn(self.box.workspace, workspaces(self.state))
        self.assertFalse(self.box.exists())
        with self.assertRaisesRegex(SandboxError, "^the sandbox is closed$"):
            self.box.shell("true")

    def test_a_named_workspace_outlasts_its_sandbox(self):
        with Sandbox(workspace="kept", **self.options) as box:
            box.write("a", "é")
            box.write("/tmp/a", "gone")
        again = Sandbox(workspace="kept", **self.options)
        self.assertEqual(again.shell("cat a /tmp/a").stdout, "é")
        again.close(delete_workspace=True)
        self.assertNotIn("kept", workspaces(self.state))

    def test_output_comes_while_the_code_runs_and_also_from_a_short_call(self):
        script = "echo one; until [ -e /tmp/go ]; do sleep 0.02; done; rm /tmp/go; echo two >&2"
        for run in [self.box.shell, lambda script, **rest: self.box.exec(["sh", "-c", script], **rest)]:
            seen = []

            def on_output(stream, text, seen=seen):
                seen.append((stream, text))
                if stream == "stdout":
                    self.box.write("/tmp/go", b"")

            self.assertEqual(run(script, on_output=on_output).stdout, "one\n")
            self.assertEqual(seen, [("stdout", "one\n"), ("stderr", "two\n")])
        seen = []
        self.box.run_python("print('a')", on_output=lambda *piece: seen.append(piece))
        self.assertEqual(seen, [("stdout", "a\n")])

    def test_pictures_denials_and_refusals(self):
        show = f"import base64\nfrom IPython.display import Image\nImage(base64.b64decode('{PIXEL}'))"
        [image] = self.box.run_python(show).images
        self.assertEqual((image.mime_type, image.data[:4]), ("image/png", b"\x89PNG"))
        self.assertEqual(self.box.shell("touch /tmp/a").denials, [])
        for denied in [self.box.shell("touch /usr/a"), self.box.exec(["touch", "/usr/a"])]:
            self.assertEqual([denial[:2] for denial in denied.denials], [("file", "/usr/a")])
        with self.assertRaisesRegex(SandboxError, r"over the limit of 300s \(max_timeout\)") as refusal:
            self.box.shell("true", timeout=301)
        self.assertEqual(refusal.exception.result.outcome, "refused")
        self.assertTrue(self.box.exec(["true"], timeout=301).success)

    def test_cancelling_ends_the_code_and_not_the_session(self):
        seconds = unique_seconds()

        async def main():
            async with AsyncSandbox(**self.options) as box:
                await box.run_python("x = 42")
                started = asyncio.Event()

                async def on_output(*_):
                    started.set()

                call = asyncio.ensure_future(box.shell(f"echo started; sleep {seconds}", on_output=on_output))
                await started.wait()
                eventually(lambda: processes_with(seconds))
                call.cancel()
                await asyncio.wait([call])
                eventually(lambda: not processes_with(seconds))
                return (await box.run_python("x")).result

        self.assertEqual(asyncio.run(main()), 42)

    def test_threads_and_tasks_get_their_own_answers(self):
        with ThreadPoolExecutor(12) as threads:
            answers = threads.map(lambda n: self.box.exec(["echo", str(n)]).stdout, range(24))
        self.assertEqual(list(map(int, answers)), list(range(24)))

        async def main():
            client = AsyncClient(**self.options)
            return await asyncio.gather(*(client.shell(f"echo {n}") for n in range(12)))

        self.assertEqual([int(done.stdout) for done in asyncio.run(main())], list(range(12)))


class OwnEngine(OnEveryRoute, unittest.TestCase):
    options = {}  # noqa: RUF012

    def test_the_async_classes_have_the_same_methods(self):
        for blocking, other in [(Sandbox, AsyncSandbox), (sandboxd.Client, AsyncClient)]:
            names = [name for name in dir(blocking) if name[0] != "_"]
            self.assertEqual(names, [name for name in dir(other) if name[0] != "_"])
            for name in set(names) - {"session", "workspace"}:
                self.assertTrue(inspect.iscoroutinefunction(getattr(other, name)), name)

    def test_files_fail_as_they_do_outside(self):
        self.box.shell("echo secret >locked; chmod 0 locked; mkdir folder; touch file").check()
        large = bytes(9 << 20)
        failures = [
            (errno.ENOENT, lambda: self.box.read("absent")),
            (errno.EACCES, lambda: self.box.read("locked")),
            (errno.EISDIR, lambda: self.box.read("folder")),
            (errno.ENOTDIR, lambda: self.box.write("file/a", b"")),
            (errno.EROFS, lambda: self.box.write("/usr/a", b"")),
            (errno.EFBIG, lambda: self.box.read("/etc/passwd", max_bytes=1)),
            (errno.EACCES, lambda: self.box.write("locked", large)),
        ]
        for number, fail in failures:
            with self.assertRaises(OSError) as raised:
                fail()
            self.assertEqual(raised.exception.errno, number, raised.exception)
        self.assertEqual([entry.path for entry in self.box.list_files()], ["file", "folder", "locked"])

    def test_a_large_write_follows_a_link_and_keeps_the_mode(self):
        self.box.shell("touch real; chmod 751 real; ln -s real link; mkdir many; touch many/{1..250}").check()
        self.box.write("link", b"a" * (8 << 20) + b"end")
        self.assertEqual(self.box.shell("stat -c '%a %s' real; tail -c 4 link").stdout, "751 8388611\naend")
        self.assertEqual(len(self.box.list_files()), 253)

    def test_exec_takes_bytes_and_has_nothing_of_the_shell(self):
        self.box.shell("cd /tmp; export LEFT=1")
        script = 'pwd; echo "$LEFT$GIVEN $1"; od -An -tx1'
        done = self.box.exec(["sh", "-c", script, "sh", "$a b"], stdin=b"\0\xff", env={"GIVEN": "x=y"})
        self.assertEqual(done.stdout, "/workspace\nx=y $a b\n 00 ff\n")
        self.assertEqual(self.box.exec(["sh", "-c", "pwd; echo $GIVEN"], cwd="/usr").stdout, "/usr\n\n")
        missing = self.box.exec(["absent"])
        self.assertEqual((missing.exit_code, missing.errno), (127, "ENOENT"))
        self.assertEqual(len(self.box.exec(["seq", "100000"]).stdout), 588_895)
        binary = self.box.exec(["head", "-c", "4000000", "/dev/zero"])
        self.assertEqual(binary.stdout.count("\0") + binary.truncated["stdout"], 4_000_000)

    def test_a_call_takes_cases_variables_and_tighter_limits(self):
        cases = [{"stdin": "6", "expected": "42"}, {"stdin": "1", "expected": "0"}]
        judged = sandboxd.execute_code("python", "print(int(input()) * 7)", cases=cases)
        self.assertEqual((judged.passed, [case.verdict for case in judged.cases]), (1, ["ok", "wrong"]))
        self.assertEqual(judged.cases[1].stdout, "7\n")
        self.assertEqual(sandboxd.execute_code("python", "print(42.001)", cases=cases[:1], tolerance=0.01).passed, 1)
        self.assertEqual(sandboxd.shell("echo $A", env={"A": "1"}, memory="64MiB", cpu_time=30).stdout, "1\n")
        with self.assertRaisesRegex(SandboxError, r"over the limit of 1GiB \(memory\)"):
            sandboxd.shell("true", memory=2 << 30)

    def test_values_and_arguments_at_the_edges(self):
        self.assertEqual(self.box.run_python("10 ** 5000").result - 10**5000, 0)
        with self.assertRaisesRegex(SandboxError, "over 16 MiB"):
            self.box.run_python("#" * (16 << 20))
        with self.assertRaisesRegex(TypeError, "unexpected keyword argument 'timeuot'"):
            self.box.shell("true", timeuot=1)
        with self.assertRaisesRegex(TypeError, "`shell` takes a command line"):
            self.box.exec("ls -l")
        with self.assertRaisesRegex(SandboxError, "no daemon answers at /nonexistent"):
            sandboxd.shell("true", socket="/nonexistent")
        with self.assertRaisesRegex(SandboxError, "absent"):
            sandboxd.shell("true", policy="absent")
        with self.assertRaisesRegex(SandboxError, "/dev/null/state"):
            sandboxd.shell("true", flags=["--state-dir", "/dev/null/state"])

    def test_the_code_does_not_see_an_activated_environment(self):
        program = "import sandboxd; print(sandboxd.run_python('import sandboxd', policy='strict').error)"
        env = {**os.environ, "PATH": f"{PROGRAMS}:/usr/bin", "VIRTUAL_ENV": str(PROGRAMS.parent)}
        self.assertIn(b"ModuleNotFoundError", subprocess.check_output([sys.executable, "-c", program], env=env))

    def test_a_policy_file_and_flags_reach_the_engine(self):
        Path("own.toml").write_text("env = { MARK = 'own' }")
        Path("data").mkdir()
        Path("data/a").write_text("shown")
        with Sandbox(policy="own.toml", flags=["--mount", "data:/data"]) as box:
            self.assertEqual(box.shell("echo $MARK; cat /data/a").stdout, "own\nshown")
        Path("other/data").mkdir(parents=True)
        Path("other/data/a").write_text("other")
        self.addCleanup(os.chdir, os.getcwd())
        for folder, text in [(".", "shown"), ("other", "other")]:
            os.chdir(folder)
            self.assertEqual(sandboxd.shell("cat /data/a", flags=["--mount", "data:/data"]).stdout, text)
        with self.assertRaisesRegex(SandboxError, "unexpected argument '--nope'"):
            sandboxd.shell("true", flags=["--nope"])


class WithDaemon(OnEveryRoute):
    @classmethod
    def setUpClass(cls):
        cls.daemon = Daemon(cls.__name__)
        cls.state = cls.daemon.state
        cls.addClassCleanup(cls.daemon.stop)


class BySocket(WithDaemon, unittest.TestCase):
    options = property(lambda self: {"socket": self.daemon.socket})

    def test_a_restart_fails_only_the_calls_in_between(self):
        self.assertTrue(sandboxd.shell("true", **self.options).success)
        self.daemon.stop()
        with self.assertRaisesRegex(SandboxError, f"^no daemon answers at {self.daemon.socket}"):
            sandboxd.shell("true", **self.options)
        self.daemon.start()
        self.assertTrue(sandboxd.shell("true", **self.options).success)

    def test_the_usual_daemon_is_found_and_a_named_session_outlasts_the_program(self):
        program = "import sandboxd; sandboxd.Sandbox(session='named').run_python('x = 42')"
        subprocess.run([sys.executable, "-c", program], env={"SANDBOXD_STATE_DIR": str(self.state)}, check=True)
        self.assertFalse(Sandbox(session="never", **self.options).exists())
        with Sandbox(session="named", **self.options) as box:
            self.assertEqual((box.exists(), box.workspace, box.run_python("x").result), (True, "named", 42))
        self.assertIn("named", workspaces(self.state))

    def test_a_model_cannot_call_the_tools_for_programs(self):
        def reply(is_program):
            meta = {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
                "sandboxd/whole": is_program,
            }
            params = {"name": "exec", "arguments": {"argv": ["true"]}, "_meta": meta}
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(self.daemon.socket))
                with connection.makefile("rw") as lines:
                    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
                    print(json.dumps(request), file=lines, flush=True)
                    return json.loads(lines.readline())

        self.assertTrue(reply(True)["result"]["structuredContent"]["success"])
        self.assertRegex(reply(False)["error"]["message"], "^there is no tool of that name")

    def test_a_caller_without_shell_has_no_exec(self):
        daemon = Daemon("limited", "tools = ['run_python']")
        self.addCleanup(daemon.stop)
        with Sandbox(socket=daemon.socket, policy="strict") as box:
            self.assertEqual(box.run_python("42").result, 42)
            with self.assertRaisesRegex(SandboxError, "^`exec` is only for callers who have the tool `shell`$"):
                box.exec(["true"])


class ByUrl(WithDaemon, unittest.TestCase):
    options = property(lambda self: {"url": self.daemon.url, "token": self.daemon.token})

    def test_a_wrong_token_or_policy_is_named(self):
        with self.assertRaisesRegex(SandboxError, "answered 401: "):
            sandboxd.shell("true", url=self.daemon.url, token="wrong")
        with self.assertRaisesRegex(SandboxError, "answered 403: policy `network` is not available"):
            sandboxd.shell("true", policy="network", **self.options)
        with self.assertRaisesRegex(ValueError, "needs a token"):
            sandboxd.shell("true", url=self.daemon.url)

    def test_https_checks_the_certificate(self):
        cert, key = Path.home() / "cert.pem", Path.home() / "key.pem"
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        make += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
        daemon = Daemon("tls", f"http = {{ tls_cert = '{cert}', tls_key = '{key}' }}")
        self.addCleanup(daemon.stop)
        with self.assertRaisesRegex(SandboxError, "CERTIFICATE_VERIFY_FAILED"):
            sandboxd.shell("true", url=daemon.url, token=daemon.token)
        program = f"import sandboxd; print(sandboxd.run_python('42', url='{daemon.url}').result)"
        env = {"SSL_CERT_FILE": str(cert), "SANDBOXD_TOKEN": daemon.token}
        self.assertEqual(subprocess.check_output([sys.executable, "-c", program], env=env), b"42\n")


class Lifetime(unittest.TestCase):
    def start(self, program):
        """A Python with an engine of its own, whose sandbox runs `sleep` for `self.seconds`."""
        self.seconds = unique_seconds()
        start = f"import os, sandboxd, sys, threading\nSLEEP = 'sleep {self.seconds}'\n"
        start += f"box = sandboxd.Sandbox(flags=['--env', 'MARK={self.seconds}'])\nprint(box.workspace, flush=True)\n"
        process = subprocess.Popen(
            [sys.executable, "-c", start + program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        self.workspace = process.stdout.readline().strip()
        eventually(lambda: processes_with(self.seconds))
        self.assertTrue(self.engines())
        return process

    def engines(self):
        return processes_with(f"MARK={self.seconds}")

    def test_the_engine_outlasts_its_first_thread_and_ends_on_sigkill_though_a_fork_lives(self):
        process = self.start(
            "first = threading.Thread(target=box.shell, args=[SLEEP + ' & X=42']); first.start(); first.join()\n"
            "if os.fork():\n    print(box.shell('echo $X').stdout, end='', flush=True)\nsys.stdin.read()"
        )
        self.assertEqual(process.stdout.readline(), "42\n")
        process.kill()
        eventually(lambda: not processes_with(self.seconds) and not self.engines())

    def test_an_exit_deletes_the_workspace_and_waits_for_the_engine(self):
        process = self.start("box.shell(SLEEP + ' &')\nsys.stdin.read()")
        self.assertIn(self.workspace, workspaces())
        process.communicate()
        self.assertEqual((process.returncode, processes_with(self.seconds), self.engines()), (0, [], []))
        self.assertNotIn(self.workspace, workspaces())

    def test_ctrl_c_cancels_only_the_call(self):
        process = self.start(
            "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\nbox.run_python('x = 42')\n"
            "try:\n    box.shell(SLEEP)\n"
            "except KeyboardInterrupt:\n    print(box.run_python('x').result, flush=True)\nsys.stdin.read()"
        )
        os.killpg(process.pid, signal.SIGINT)
        self.assertEqual(process.stdout.readline(), "42\n")
        eventually(lambda: not processes_with(self.seconds))

    def test_forks_share_a_sandbox_and_cannot_close_it(self):
        process = self.start(
            "box.shell(SLEEP + ' & N=0')\n"
            "for _ in range(4):\n"
            "    if not os.fork():\n"
            "        with box:\n"
            "            sys.exit(any(box.shell(f'((N++)); echo {os.getpid()}').stdout != f'{os.getpid()}\\n' for _ in range(5)))\n"
            "print([os.wait()[1] for _ in range(4)], box.shell('echo $N').stdout, end='', flush=True)\nsys.stdin.read()"
        )
        self.assertEqual(process.stdout.readline(), "[0, 0, 0, 0] 20\n")

    def test_a_killed_engine_fails_its_call_and_is_started_again(self):
        process = self.start(
            "try:\n    box.shell(SLEEP)\n"
            "except sandboxd.SandboxError:\n    print(box.run_python('42').result, flush=True)"
        )
        for engine in self.engines():
            os.kill(engine, signal.SIGKILL)
        self.assertEqual(process.stdout.readline(), "42\n")

    def test_a_first_call_loads_no_slow_module_and_starts_no_thread(self):
        program = "import json, sandboxd, sys, threading; sandboxd.shell('true').check()\n"
        program += "print(json.dumps([threading.active_count(), *sys.modules]))"
        count, *modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
        self.assertEqual((count, {"asyncio", "http.client", "ssl", "inspect"} & set(modules)), (1, set()))


if __name__ == "__main__":
    unittest.main()
