"""Drives a daemon through E2B's Python SDKs. The caller sets their variables, and may name the tests to run."""

import asyncio
import io
import os
import time
import unittest
import urllib.error
import urllib.request
from importlib.metadata import version

import e2b
from e2b import AsyncSandbox, CommandExitException, FileType, NotFoundException, PtySize, SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox

# Without them the SDKs would call E2B's own service.
assert os.environ.get("E2B_DOMAIN", "").partition(":")[0].endswith("localhost")
IS_OLD = version("e2b").startswith("2.31.")
OPTIONS = {"proxy": os.environ["TEST_PROXY"]} if "TEST_PROXY" in os.environ else {}


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Case(unittest.TestCase):
    def create(self, *args, **options):
        box = Sandbox.create(*args, **options, **OPTIONS)
        self.addCleanup(box.kill)
        return box

    def setUp(self):
        self.box = self.create(envs={"GREETING": "hello"})
        self.files, self.commands = self.box.files, self.box.commands

    def sh(self, command, **options):
        return self.commands.run(command, **options).stdout


class Basics(Case):
    def test_a_command_a_file_and_a_cell(self):
        self.assertEqual(self.sh("echo $GREETING $(whoami) $PWD ~"), "hello user /home/user /home/user\n")
        self.files.write("n.txt", "6")
        self.assertEqual(self.box.run_code("int(open('n.txt').read()) * 7").text, "42")
        again = Sandbox.connect(self.box.sandbox_id, **OPTIONS)
        self.assertEqual(again.files.read("/home/user/n.txt"), "6")
        self.assertIn(self.box.sandbox_id, [info.sandbox_id for info in Sandbox.list(**OPTIONS).next_items()])

    def test_a_large_file_is_streamed_both_ways(self):
        content = os.urandom(1 << 20) * 20
        self.files.write("large", content)
        self.assertTrue(self.files.read("large", format="bytes") == content)


class Lifecycle(Case):
    def test_kill_ends_its_commands(self):
        sleeper = self.commands.run("sleep 600", background=True)
        self.assertEqual([self.box.is_running(), self.box.kill(), self.box.kill()], [True, True, False])
        self.assertFalse(self.box.is_running())
        self.assertRaisesRegex(e2b.TimeoutException, "killed or reached its end of life", sleeper.wait)
        self.assertRaises(NotFoundException, Sandbox.connect, self.box.sandbox_id)

    def test_a_timeout_kills_or_pauses(self):
        before = self.box.get_info().end_at
        self.box.connect(timeout=10)
        self.assertEqual(self.box.get_info().end_at, before)
        self.box.set_timeout(0)
        eventually(lambda: not self.box.is_running())
        self.assertRaises(NotFoundException, self.box.get_info)

        sleepy = self.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True})
        eventually(lambda: sleepy.get_info().state == SandboxState.PAUSED)
        self.assertEqual(sleepy.commands.run("echo back").stdout, "back\n")

    def test_a_pause_keeps_processes_and_variables(self):
        self.box.run_code("kept = 42")
        sleeper = self.commands.run("sleep 600", background=True)
        self.box.pause()
        self.assertFalse(self.box.is_running())
        self.assertRaisesRegex(e2b.TimeoutException, "it is paused", self.sh, "true")
        self.box.connect()
        self.assertEqual([process.pid for process in self.commands.list()], [sleeper.pid])
        self.assertEqual(self.box.run_code("kept").text, "42")

    def test_a_list_is_filtered_and_paged(self):
        mark = {"a b": f"ü&={self.box.sandbox_id}"}
        ids = [self.create(metadata=mark).sandbox_id for _ in range(3)]
        Sandbox.pause(ids[0])
        pages = Sandbox.list(SandboxQuery(metadata=mark), limit=2)
        found = [[info.sandbox_id for info in pages.next_items()] for _ in range(2)]
        self.assertEqual((found, pages.has_next), ([[ids[2], ids[1]], [ids[0]]], False))
        [paused] = Sandbox.list(SandboxQuery(metadata=mark, state=[SandboxState.PAUSED])).next_items()
        self.assertEqual((paused.sandbox_id, paused.metadata), (ids[0], mark))

    def test_metrics_are_measured(self):
        self.files.write("a", b"x" * (4 << 20))
        self.commands.run("while true; do true; done", background=True, timeout=60)
        eventually(lambda: self.box.get_metrics()[-1].cpu_used_pct > 0)
        sample = self.box.get_metrics()[-1]
        self.assertEqual((sample.disk_used >> 20, sample.mem_total), (4, 1 << 30))
        self.assertGreater(sample.mem_used, 4 << 20)

    def test_what_cannot_be_done_says_so(self):
        attempts = [self.box.create_snapshot, lambda: e2b.Volume.create("v"), lambda: self.sh("id", user="root")]
        attempts += [] if IS_OLD else [self.box.fork, lambda: self.box.pause(mode="filesystem")]
        attempts.append(lambda: e2b.Template.build(e2b.Template().from_base_image(), "name"))
        for attempt in attempts:
            self.assertRaisesRegex(Exception, "not supported by sandboxd", attempt)
        self.assertTrue(self.box.is_running())


class Commands(Case):
    def test_status_output_folder_and_variables(self):
        with self.assertRaises(CommandExitException) as raised:
            self.sh("echo $A $PWD; echo bad >&2; exit 7", envs={"A": "b"}, cwd="/tmp")
        failure = raised.exception
        self.assertEqual((failure.exit_code, failure.stdout, failure.stderr), (7, "b /tmp\n", "bad\n"))
        self.assertEqual(self.sh("echo x$A; cat; seq 300000"), "x\n" + "".join(f"{n}\n" for n in range(1, 300001)))
        self.assertRaisesRegex(e2b.InvalidArgumentException, "cannot enter `/absent`", self.sh, "true", cwd="/absent")

    def test_input_reaches_it_after_a_reconnect(self):
        first = self.commands.run("tr a-z A-Z", background=True, stdin=True)
        first.disconnect()
        second = self.commands.connect(first.pid)
        self.commands.send_stdin(first.pid, "shout")
        self.commands.close_stdin(first.pid)
        self.assertEqual(second.wait().stdout, "SHOUT")
        self.assertRaises(NotFoundException, self.commands.connect, first.pid)

    def test_a_kill_or_a_timeout_ends_it_but_its_exit_leaves_its_jobs(self):
        sleeper = self.commands.run("sleep 600; true", background=True)
        self.assertEqual([self.commands.kill(sleeper.pid), self.commands.kill(sleeper.pid)], [True, False])
        self.assertRaises(e2b.TimeoutException, self.sh, "sleep 600", timeout=0.3)
        eventually(lambda: self.commands.list() == [])
        self.sh("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch done) &")
        self.files.write("go", "")
        eventually(lambda: self.files.exists("done"))

    def test_a_terminal_is_resized_and_keeps_its_job_through_a_pause(self):
        terminal = self.box.pty.create(PtySize(rows=24, cols=80))
        self.box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
        self.box.pty.send_stdin(terminal.pid, b"stty size; sh -c 'touch ready; read n; exit $n'; exit\n")
        eventually(lambda: self.files.exists("ready"))
        self.box.pause()
        self.box.connect()
        self.box.pty.send_stdin(terminal.pid, b"5\n")
        seen = []
        with self.assertRaises(CommandExitException) as raised:
            terminal.wait(on_pty=seen.append)
        self.assertEqual(raised.exception.exit_code, 5)
        self.assertIn(b"30 100", b"".join(seen))

    @unittest.skipIf(IS_OLD, "that release has no such call")
    def test_input_can_be_streamed(self):
        reader = self.commands.run("head -n 2", background=True, stdin=True)
        self.commands.stream_input(reader.pid, ["a\n", b"b\n"])
        self.assertEqual(reader.wait().stdout, "a\nb\n")


class Files(Case):
    def test_entries_are_described_moved_and_removed(self):
        self.files.write_files([{"path": 'd/e/"ü".txt', "data": "four"}, {"path": "~/d/b", "data": io.BytesIO(b"1")}])
        self.assertEqual([self.files.make_dir("d/a"), self.files.make_dir("d/a")], [True, False])
        self.assertEqual([entry.name for entry in self.files.list("d", depth=2)], ["a", "b", "e", '"ü".txt'])
        info = self.files.get_info("d/b")
        described = (info.path, info.type, info.size, info.mode, info.permissions, info.owner)
        self.assertEqual(described, ("/home/user/d/b", FileType.FILE, 1, 0o644, "-rw-r--r--", "user"))
        self.sh("ln -s b d/link")
        self.assertEqual(self.files.get_info("d/link").symlink_target, "/home/user/d/b")
        self.files.rename("d/e", "new/e")
        self.assertEqual(self.files.rename("new/e", "/tmp/e").path, "/tmp/e")
        self.assertEqual(self.files.read('/tmp/e/"ü".txt'), "four")
        self.files.remove("d")
        self.files.remove("d")
        self.assertEqual(self.sh("find"), ".\n./new\n")
        for attempt in (self.files.read, self.files.list, self.files.get_info, self.files.watch_dir):
            self.assertRaises(NotFoundException, attempt, "d")
        self.assertRaisesRegex(e2b.SandboxException, "403: .*Read-only", self.files.write, "/usr/x", "")

    def test_an_upload_can_be_compressed_and_have_metadata(self):
        self.files.write("z", "text" * 1000, gzip=True, metadata={"by": "me"})
        self.assertEqual(self.files.read("z", gzip=True), "text" * 1000)
        self.assertEqual(self.files.get_info("z").metadata, {"by": "me"})
        self.files.write("z", "less")
        self.assertEqual((self.files.read("z"), self.files.get_info("z").metadata), ("less", None))

    def test_a_signed_url_opens_one_file_for_a_time(self):
        def status(url, data=None):
            try:
                return urllib.request.urlopen(url, data).status
            except urllib.error.HTTPError as error:
                return error.code

        self.assertEqual(status(self.box.upload_url("a"), b"sent"), 200)
        url = self.box.download_url("a", use_signature_expiration=600)
        self.assertEqual(urllib.request.urlopen(url).read(), b"sent")
        expired = self.box.download_url("a", use_signature_expiration=-600)
        self.assertEqual([status(url.replace("path=a", "path=b")), status(url, b"x"), status(expired)], [404, 404, 401])

    def test_a_polled_watch(self):
        self.files.make_dir("w")
        watch = self.files.watch_dir("w", recursive=True)
        self.files.write("w/a", "1")
        self.files.write("w/sub/b", "2")
        self.files.remove("w/a")
        events = [f"{event.type.value} {event.name}" for event in watch.get_new_events()]
        self.assertEqual(
            events, ["create a", "chmod a", "write a", "create sub", "create sub/b", "write sub/b", "remove a"]
        )
        self.assertEqual(watch.get_new_events(), [])
        watch.stop()

    def test_a_streamed_watch(self):
        async def first_event():
            box = await AsyncSandbox.connect(self.box.sandbox_id)
            events = asyncio.Queue()
            watch = await box.files.watch_dir(".", on_event=events.put_nowait, include_entry=True)
            await box.commands.run("mkdir made")
            event = await events.get()
            await watch.stop()
            return event.type.value, event.name, event.entry.path

        self.assertEqual(asyncio.run(first_event()), ("create", "made", "/home/user/made"))


class Interpreter(Case):
    def test_output_results_and_errors(self):
        code = "import sys\ndef main(): 1 / 0\nprint('é\\u2028'); print('e', file=sys.stderr)\n{'a': [1]}"
        ran = self.box.run_code(code)
        self.assertEqual((ran.logs.stdout, ran.logs.stderr, ran.error), (["é\u2028\n"], ["e\n"], None))
        self.assertEqual((ran.text, ran.results[0].json, ran.execution_count), ("{'a': [1]}", {"a": [1]}, 1))
        ran = self.box.run_code("display('first')\nmain()")
        self.assertEqual((ran.error.name, ran.error.value), ("ZeroDivisionError", "division by zero"))
        self.assertEqual([(result.text, result.is_main_result) for result in ran.results], [("first", False)])
        self.assertEqual(self.box.run_code("sys.exit(2)").error.name, "SystemExit")
        self.assertEqual(self.box.run_code("[float('nan'), 1]").results[0].json, [None, 1])
        self.assertEqual(self.box.run_code("!echo $GREETING").logs.stdout, ["hello\n"])

    def test_a_value_comes_in_all_its_forms(self):
        code = "class Rich:\n def _repr_html_(self): return '<b>'\n def _repr_png_(self): return b'png'\nRich()"
        [result] = self.box.run_code(code).results
        self.assertEqual((result.html, result.png), ("<b>", "cG5n"))
        [result] = self.box.run_code("from IPython.display import Markdown\nMarkdown('# a')").results
        self.assertEqual(result.markdown, "# a")

    def test_contexts_are_apart(self):
        other = self.box.create_code_context(cwd="/tmp")
        self.files.write("/code/main.py", "mine")
        self.box.run_code("x = 1")
        self.assertEqual(self.files.read("/code/main.py"), "mine")
        self.assertEqual(self.box.run_code("x", context=other).error.name, "NameError")
        self.assertEqual(self.box.run_code("import os; y = 2; os.getcwd()", context=other).text, "/tmp")
        self.box.restart_code_context(other)
        self.assertEqual(self.box.run_code("y", context=other).error.name, "NameError")
        self.box.remove_code_context(other)
        self.assertEqual([context.language for context in self.box.list_code_contexts()], ["python", "javascript"])
        self.assertRaises(NotFoundException, self.box.run_code, "1", context=other)
        self.assertEqual(self.box.run_code("x").text, "1")

    def test_each_language_keeps_its_variables_but_not_those_of_a_cell(self):
        cells = {
            "python": ("import os; n = 6", "print(n, os.getenv('V', 'unset'))"),
            "js": ("const n = 6", "console.log(`${n} ${process.env.V ?? 'unset'}`)"),
            "typescript": ("const n: number = 6", "console.log(`${n} ${process.env.V ?? 'unset'}`)"),
            "bash": ("n=6", "echo $n ${V-unset}"),
        }
        for language, (first, then) in cells.items():
            self.box.run_code(first, language)
            printed = [self.box.run_code(then, language, envs=envs).logs.stdout for envs in ({"V": "it's"}, None)]
            self.assertEqual(printed, [["6 it's\n"], ["6 unset\n"]], language)
        self.assertRaisesRegex(e2b.SandboxException, "not supported", self.box.run_code, "1", "cobol")

    def test_a_timeout_interrupts_the_cell_alone(self):
        self.box.run_code("import time; kept = 1")
        self.assertRaises(e2b.TimeoutException, self.box.run_code, "time.sleep(600)", timeout=0.5)
        self.assertEqual(self.box.run_code("kept").text, "1")


if __name__ == "__main__":
    unittest.main()
