//! What every run has of the system, and the programs that depend on it.

use crate::support::*;

#[test]
fn there_is_a_terminal_type() {
    assert_eq!(Home::new().bash(&[], "set -e; bold=$(tput bold); echo ${#bold}").ok(), "4\n");
}

mod as_root {
    use super::*;

    /// A package of the test's own, on a layer over `/etc` and dpkg's database that only this command sees.
    const INSTALL: &str = r#"set -e
        mkdir layer; mount -t tmpfs none layer; mkdir layer/{upper,work}
        mount -t overlay none -o lowerdir=/etc,upperdir=layer/upper,workdir=layer/work /etc
        mkdir /etc/sample
        for name in shipped edited locked; do echo $name >/etc/sample/$name; done
        (cd /etc/sample; echo Conffiles:; md5sum * | awk '{print " /etc/sample/" $2, $1}') >layer/status
        mount --bind layer/status /var/lib/dpkg/status
        cd /etc/sample
        echo canary >>edited; chmod 640 locked; echo canary >added; echo canary >../sample.conf
        ln -s shipped enabled; ln -s added pointer
        cd /; exec "$@""#;

    fn with_sample_package(options: &[&str], script: &str) -> String {
        let home = Home::new();
        let mut command = home.command("unshare");
        command.args(["--mount", "bash", "-c", INSTALL, "bash"]).arg(places::program("sandboxctl"));
        command.arg("exec").args(options).args(["--", "bash", "-c", script]).run().ok()
    }

    #[test]
    fn etc_has_what_a_package_shipped_and_nothing_that_the_owner_wrote() {
        let script = "cd /etc/sample; grep '' *; grep -Rls canar[y] /etc/sample* /sandbox/etc; true";
        assert_eq!(with_sample_package(&[], script), "enabled:shipped\nshipped:shipped\n");
    }

    #[test]
    fn an_edited_file_can_be_shown_beside_the_others() {
        let seen =
            with_sample_package(&["--mount", "/etc/sample/edited"], "cat /etc/sample/{shipped,edited}");
        assert_eq!(seen, "shipped\nedited\ncanary\n");
    }
}

mod toolchains {
    use super::*;

    #[test]
    fn chromium_takes_a_screenshot() {
        let script =
            "chromium --headless --no-sandbox --screenshot=page.png 'data:text/html,<h1>Hello' 2>/dev/null
            head -c 4 page.png | tail -c 3";
        let result = Home::new().bash_under("limits = { memory = '1GiB', processes = 256 }", script);
        assert_eq!(succeeded(result)["stdout"], "PNG");
    }

    #[test]
    fn address_sanitizer_finds_a_leak_and_only_a_leak() {
        let source = r#"#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
void *idle(void *none) { pause(); return none; }
int main(int count, char **args) {
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
    for (int i = 0; i < 8; i++) { void *block = malloc(7); if (count == 1) free(block); }
    printf("done ");
}"#;
        let script = format!(
            "echo '{source}' >a.c; gcc -fsanitize=address a.c; ./a.out; echo $?; ./a.out leak >/dev/null; echo $?"
        );
        let result = succeeded(Home::new().bash_under("", &script));
        assert_eq!((&result["stdout"], denied(&result)), (&json!("done 0\n1\n"), vec![]));
        assert_has(&result["stderr"], "LeakSanitizer: detected memory leaks");
    }
}

#[test]
fn another_process_of_the_run_cannot_be_attached_to() {
    let code = format!(
        "import os, time\nchild = os.fork() or time.sleep(170)\nsyscall({}, {}, child, 0, 0)",
        syscalls::Sysno::ptrace.id(),
        libc::PTRACE_ATTACH
    );
    let home = Home::new();
    home.policy("debug", "syscalls.allow = ['ptrace']");
    assert_eq!(home.probe(&["--policy", "strict"], &code), "EPERM");
    assert_eq!(home.probe(&["--policy", "debug"], &code), "ok");
}
