"""The AppArmor profile. Debian lacks Ubuntu's switch, so a profile without `userns` stands in for it."""

from pathlib import Path

from machine import WithService, attempt, report, run

RESTRICTED = """
abi <abi/4.0>,
profile restricted {
  capability, network, signal, unix,
  /{,**} rwlkm,
  /** pix,
}
"""


class AppArmor(WithService):
    def test_the_install_loaded_it_and_the_service_has_it(self):
        label = Path(f"/proc/{report('status')['pid']}/attr/apparmor/current").read_text()
        self.assertEqual(label, "sandboxd (unconfined)\n")

    def test_it_allows_the_user_namespace_that_a_copy_is_refused(self):
        run("apparmor_parser", "--replace", stdin=RESTRICTED)
        run("install", "/usr/bin/sandboxctl", "/usr/bin/sandboxd", "/opt/")

        def sandbox_from(program):
            command = ["env", program, "exec", "--local", "--", "echo", "ran"]
            return attempt("aa-exec", "--profile=restricted", "--", *command, user="alice")

        self.assertEqual(sandbox_from("/usr/bin/sandboxctl"), (0, "ran", ""))
        status, _, stderr = sandbox_from("/opt/sandboxctl")
        self.assertEqual(status, 125)
        self.assertRegex(stderr, "cannot create a user namespace: Permission denied\n\nhint: an AppArmor profile")

    def test_it_is_added_when_apparmor_4_comes_later(self):
        run("/usr/libexec/sandboxd/apparmor-profile", "remove")
        self.assertFalse(Path("/etc/apparmor.d/sandboxd").exists())
        run("dpkg-trigger", "--no-await", "/etc/apparmor.d/abi/4.0")
        run("dpkg", "--triggers-only", "--pending")
        self.assertIn("sandboxd (unconfined)", Path("/sys/kernel/security/apparmor/profiles").read_text())
        # A running daemon has lost its label.
        run("systemctl", "stop", "sandboxd")
