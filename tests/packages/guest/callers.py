"""Two users of one service."""

from machine import (
    HOG,
    STATE,
    WithService,
    attempt,
    configure,
    ctl,
    finish,
    outcome,
    report,
    run,
    start,
    start_waiting_run,
    wait_until,
)


def callers_in(records):
    return {record["caller"] for record in records}


class Callers(WithService):
    def test_workspaces_of_one_name_are_separate(self):
        ctl("exec", "--", "sh", "-c", "echo hers >secret")
        self.assertEqual(ctl("exec", "--", "cat", "secret"), "hers")
        self.assertEqual(
            outcome("--", "cat", "secret", user="bob")["stderr"], "cat: secret: No such file or directory\n"
        )

        sideways = outcome("--workspace", "../uid-2001/default", "--", "cat", "secret", user="bob")
        self.assertEqual(sideways["outcome"], "refused")

        # Being in the service's group opens its socket, and none of its files.
        for file in STATE / "workspaces/uid-2001/default/files/secret", STATE / "history.db":
            self.assertEqual(attempt("cat", file, user="bob"), (1, "", f"cat: {file}: Permission denied"))
            run("test", "-s", file)

    def test_runs_and_history_are_private_except_to_an_admin(self):
        outcome("--", "true", user="bob")
        waiting = start_waiting_run("alice")
        self.assertEqual(callers_in(report("status", "alice")["running"]), {"uid-2001"})
        self.assertEqual(report("status", "bob")["running"], [])
        processes = ["ps", "-e", "-o", "comm="]
        self.assertIn("sh", run(*processes).split())
        self.assertEqual(ctl("exec", "--", *processes, user="bob").split(), ["sandboxd-init", "ps"])
        self.assertEqual(finish(waiting, "\n")[0], 0)

        self.assertEqual(callers_in(report("history", "alice")), {"uid-2001"})
        self.assertEqual(callers_in(report("history", "bob")), {"uid-2002"})
        configure('[callers.boss]\nuser = "bob"\nadmin = true')
        self.assertLessEqual({"uid-2001", "uid-2002"}, callers_in(report("history", "bob")))

    def test_a_group_gets_its_own_policies_and_a_users_rule_comes_first(self):
        group = '[callers.interns]\ngroup = "interns"\npolicies = ["strict"]\n'
        configure(group)
        self.assertEqual(report("status", "bob")["policies"], ["strict"])
        refused = outcome("--policy", "standard", "--", "true", user="bob")
        self.assertEqual(refused["error"], "policy `standard` is not available; choose from: strict")
        self.assertEqual(outcome("--policy", "standard", "--", "true", user="alice")["outcome"], "ok")

        self.add_policy("his", 'extends = "strict"\n[env]\nWHOSE = "bob"\n')
        configure(group + '[callers.rob]\nuser = "bob"\ndefault_policy = "his"')
        self.assertEqual(ctl("exec", "--", "printenv", "WHOSE", user="bob"), "bob")
        self.assertEqual(outcome("--policy", "his", "--", "true", user="alice")["outcome"], "refused")

    def test_a_quota_binds_only_its_caller(self):
        quota = '{ concurrent = 1, workspaces = 1, memory = "64MiB", disk = "1MiB" }'
        configure(f'[callers.bob]\nuser = "bob"\nquota = {quota}')
        self.assertEqual(outcome("--", *HOG, user="bob")["outcome"], "memory")
        self.assertEqual(outcome("--", *HOG, user="alice")["outcome"], "ok")

        second = ["--workspace", "second", "--", "true"]
        self.assertEqual(
            outcome(*second, user="bob")["error"],
            "the quota of 1 workspaces is used up; use or delete one that you have",
        )
        self.assertEqual(outcome(*second, user="alice")["outcome"], "ok")

        fill = ["--policy", "strict", "--", "dd", "if=/dev/zero", "of=big", "bs=1M", "count=3"]
        self.assertEqual(outcome(*fill, user="bob")["outcome"], "disk")
        self.assertEqual(outcome(*fill, user="alice")["outcome"], "ok")

        waiting, queued = start_waiting_run("bob"), start("sandboxctl", "exec", "--", "echo", "next", user="bob")
        wait_until(lambda: report("status", "bob")["queued"] == 1)
        self.assertEqual(ctl("exec", "--", "echo", "hers"), "hers")
        self.assertIsNone(queued.poll())
        self.assertEqual((finish(waiting, "\n")[1], finish(queued)[1]), ("finished", "next"))
