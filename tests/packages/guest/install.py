"""What one install of the .deb gives. Run it first: it looks at a service that has never started."""

import grp
import gzip
import json
import os
import re
import stat
from pathlib import Path

from machine import SOCKET, WithService, attempt, ctl, outcome, report, run, unit

CLIENT = """
import socket, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect("/run/sandboxd/mcp.sock")
    link.sendall(sys.stdin.buffer.read())
    link.shutdown(socket.SHUT_WR)
    print(link.makefile().read())
"""


class Install(WithService):
    def test_a_first_call_on_the_socket_starts_the_service_as_its_own_user(self):
        self.assertEqual((unit("UnitFileState", "sandboxd.socket"), unit("ActiveState")), ("enabled", "inactive"))
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        call = {"name": "run_python", "arguments": {"code": "6 * 7"}}
        messages = [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ]
        lines = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        reply = json.loads(run("python3", "-c", CLIENT, user="alice", stdin=lines).splitlines()[-1])
        self.assertEqual(reply["result"]["structuredContent"]["result"], 42, reply)
        self.assertEqual(Path("/proc", unit("MainPID")).owner(), "sandboxd")

    def test_doctor_finds_every_layer_and_a_cgroup(self):
        doctor = report("doctor")
        self.assertEqual((doctor["ok"], doctor["limit_mode"]), (True, "cgroup"), doctor)
        self.assertIn(f"daemon at {SOCKET}", doctor["checks"][0]["detail"])

    def test_exec_under_strict_sees_nothing_of_the_service(self):
        self.assertEqual(ctl("exec", "--policy", "strict", "--", "id", "-un"), "sandbox")
        for path in "/var/lib/sandboxd", "/etc/sandboxd", str(SOCKET):
            listing = outcome("--policy", "strict", "--", "ls", path)
            self.assertEqual(listing["stderr"], f"ls: cannot access '{path}': No such file or directory\n")

    def test_here_uses_a_local_engine_and_the_system_policies(self):
        self.add_policy("site", 'extends = "strict"\n[env]\nSITE = "ours"\n')
        run("sh", "-c", "mkdir ~/project && echo mine >~/project/file", user="alice")
        run("modprobe", "overlay")
        command = ["exec", "--here", "--policy", "site", "--", "sh", "-c", "echo $SITE $(cat file)"]
        self.assertEqual(ctl(*command, cwd="/home/alice/project"), "ours mine")

    def test_manuals_and_completions_come_from_the_flags(self):
        share = Path("/usr/share")
        self.assertIn(rb"\-\-explain", gzip.decompress((share / "man/man1/sandboxctl-exec.1.gz").read_bytes()))
        self.assertIn(rb"\-\-check", gzip.decompress((share / "man/man1/sandboxd.1.gz").read_bytes()))
        self.assertIn("--explain[", (share / "zsh/vendor-completions/_sandboxctl").read_text())
        self.assertIn("-l explain", (share / "fish/vendor_completions.d/sandboxctl.fish").read_text())
        complete = "COMP_WORDS=(sandboxctl doc) COMP_CWORD=1; _sandboxctl sandboxctl doc sandboxctl; echo $COMPREPLY"
        self.assertEqual(run("bash", "-c", f". {share}/bash-completion/completions/sandboxctl; {complete}"), "doctor")

    def test_the_manual_links_only_to_installed_files(self):
        pages = Path("/usr/share/doc/sandboxd").rglob("*.md")
        links = [page.parent / link for page in pages for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())]
        self.assertGreater(len(links), 100)
        self.assertEqual([link for link in links if not link.exists()], [])

    def test_someone_outside_the_group_is_told_so(self):
        socket = SOCKET.stat()
        self.assertEqual((stat.S_IMODE(socket.st_mode), grp.getgrgid(socket.st_gid).gr_name), (0o660, "sandboxd"))
        told = (
            f"error: you are not in the `sandboxd` group, which the daemon at {SOCKET} is open to\n\n"
            "hint: run `sudo usermod -aG sandboxd tester` and log in again; or use --local to run without it"
        )
        self.assertEqual(attempt("sandboxctl", "exec", "--", "echo", "ran", user="tester"), (125, "", told))
        self.assertEqual(ctl("exec", "--local", "--", "echo", "ran", user="tester"), "ran")

    def test_the_apparmor_profile_is_installed_only_with_apparmor_4(self):
        self.assertEqual(os.path.lexists("/etc/apparmor.d/sandboxd"), os.uname().nodename == "debian13")

    def test_the_commented_settings_are_valid(self):
        example = Path("/tmp/example.toml")
        example.write_text(re.sub(r"(?m)^#(?=\S)", "", self.shipped_config))
        self.addCleanup(run, "rm", "-r", "/etc/sandboxd/tls")
        run("mkdir", "/etc/sandboxd/tls")
        certificate = "req -x509 -newkey ed25519 -nodes -subj /CN=test -out chain.pem -keyout key.pem"
        self.assertEqual(attempt("openssl", *certificate.split(), cwd="/etc/sandboxd/tls")[0], 0)
        self.assertIn("\nmax_concurrent = 8\n", example.read_text())
        self.assertEqual(attempt("sandboxd", "--check", "--config", example), (0, "", ""))

    def test_the_package_declares_its_glibc(self):
        self.assertRegex(run("dpkg-query", "-Wf", "${Depends}", "sandboxd"), r"libc6 \(>= 2\.\d+\)")
