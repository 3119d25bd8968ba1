"""`sandboxctl setup` for the service, from wheels that the host downloaded."""

import zipfile
from pathlib import Path

from machine import PAYLOAD, RUNTIMES, WithService, attempt, configure, ctl, report, start

WHEEL = {
    "greeting.py": "TEXT = 'hello'\n",
    "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
    "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "greeting-1.0.dist-info/RECORD": "",
}


class Runtimes(WithService):
    def start_mirror(self):
        Path("/srv/mirror/greeting").mkdir(parents=True)
        with zipfile.ZipFile("/srv/mirror/greeting/greeting-1.0-py3-none-any.whl", "w") as wheel:
            for name, text in WHEEL.items():
                wheel.writestr(name, text)
        server = start("python3", "-u", "-m", "http.server", "--bind=127.0.0.1", "8080", cwd="/srv/mirror")
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        self.assertIn("Serving", server.stdout.readline())
        return "http://127.0.0.1:8080"

    def test_roots_setup_adds_deno_and_uv_without_a_restart(self):
        typescript = ["run", "ts", "-c", "const answer: number = 6 * 7; answer"]
        pid = report("status")["pid"]
        status, _, stderr = attempt("sandboxctl", *typescript, user="alice")
        self.assertNotEqual(status, 0)
        self.assertRegex(stderr, "(?s)deno is not installed.*`sudo sandboxctl setup`")
        status, _, stderr = attempt("sandboxctl", "setup", user="alice")
        self.assertEqual(
            (status, stderr.splitlines()[0]), (1, "error: only root can add runtimes to the system service")
        )

        said = ctl("setup", user="root", env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(PAYLOAD / "wheels")})
        self.assertRegex(said, r"ok +deno ")
        self.assertRegex(said, r"missing +pip +the registry cannot be reached")
        self.assertEqual(sorted(file.name for file in RUNTIMES.iterdir()), ["deno", "uv"])
        self.assertEqual(ctl(*typescript), "42")
        status = report("status")
        self.assertEqual((status["pid"], status["has_uv"]), (pid, True))

        configure(f'[packages]\nguess = ["greeting"]\npip_index = "{self.start_mirror()}"')
        self.assertIn("hello", ctl("run", "python", "-c", "import greeting; greeting.TEXT"))
