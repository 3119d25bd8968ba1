//! The walls. Each test aims only at canaries of its own, and pairs a refusal with a control that is allowed.

use std::fs;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};

use syscalls::Sysno;

use crate::support::*;

/// Promise 1.
pub mod every_run_is_new {
    use super::*;

    on_any_start!(
        it_has_its_own_namespaces_and_no_privilege,
        a_host_process_is_out_of_reach,
        the_hosts_loopback_server_and_unix_sockets_are_out_of_reach,
        landlock_alone_refuses_a_write,
        seccomp_refuses_each_dangerous_group,
        init_shows_nothing_and_cannot_be_stopped,
    );

    fn it_has_its_own_namespaces_and_no_privilege(run: &mut Started) {
        let seen = run.probe("import os, resource, socket
{
    'namespaces': {name: os.readlink(f'/proc/self/ns/{name}') for name in 'user mnt net pid ipc uts cgroup'.split()},
    'status': status(),
    'leads its session': os.getsid(0) == os.getpid(),
    'host': socket.gethostname(),
    'interfaces': [name for _, name in socket.if_nameindex() if name == 'lo' or name.startswith('e')],
    'devices': sorted(os.listdir('/dev')),
    'open files': resource.getrlimit(resource.RLIMIT_NOFILE),
}",
        );
        for (name, inside) in seen["namespaces"].as_object().unwrap() {
            assert_ne!(inside, fs::read_link(format!("/proc/self/ns/{name}")).unwrap().to_str().unwrap());
        }
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_eq!(seen["status"][set], "0000000000000000", "{set}");
        }
        assert_eq!([&seen["status"]["NoNewPrivs"], &seen["status"]["Seccomp"]], ["1", "2"]);
        assert_eq!(seen["leads its session"], true);
        assert_eq!((&seen["host"], &seen["interfaces"]), (&json!("sandbox"), &json!(["lo"])));
        let devices = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero";
        assert_eq!(seen["devices"], json!(Vec::from_iter(devices.split(' '))));
        assert_eq!(seen["open files"], json!([4096, 4096]));
    }

    #[test]
    fn host_files_are_out_of_reach() {
        let home = Home::new();
        let (canary, shown) = (home.write("private/canary", "secret"), home.write("shown/file", "public"));
        symlink(&canary, home.path("shown/link")).unwrap();
        let folder = home.path("shown");
        let seen = home.probe(&["--mount", &folder], &format!(
            "[attempt(open, path) for path in ['{shown}', '{canary}', '{folder}/link', '{folder}/../private/canary',
                '/proc/self/root{canary}', '/proc/1/root{canary}', '/etc/shadow']] + [attempt(open, '{shown}', 'w')]"
        ));
        assert_eq!(seen, json!(["ok", "ENOENT", "ENOENT", "ENOENT", "ENOENT", "EACCES", "ENOENT", "EROFS"]));
    }

    #[test]
    fn the_hosts_environment_and_descriptors_are_not_inherited() {
        let home = Home::new().env("CANARY", "secret");
        let (canary, program) = (home.write("canary", "secret"), places::program("sandboxctl"));
        let look = "echo ${CANARY-unset} $GIVEN; cat /proc/*/environ 2>&- | grep -c secret
            cd /proc/$$/fd; for fd in *; do [[ -e $fd ]] && echo $fd $(stat -Lc %F $fd); done; true";
        let mut command = home.command("/bin/bash");
        command.args(["-c", r#""$1" exec --env GIVEN=given -- bash -c "$2" <"$0" 7<"$0""#, &canary]);
        assert_eq!(command.arg(program).arg(look).run().ok(), "unset given\n0\n0 fifo\n1 fifo\n2 fifo\n");
    }

    fn a_host_process_is_out_of_reach(run: &mut Started) {
        let home = Home::new();
        let mut canary = home.command("/bin/sleep").arg("600").start();
        let seen = run.probe(&format!(
            "import os
[attempt(os.kill, os.getpid(), 0), attempt(os.kill, {}, 15), sorted(filter(str.isdigit, os.listdir('/proc')))]",
            canary.pid()
        ));
        let pids = [1].into_iter().chain(run.session.map(|_| 2)).chain([run.python_pid()]);
        assert_eq!(seen, json!(["ok", "ESRCH", Vec::from_iter(pids.map(|pid| pid.to_string()))]));
        assert!(!canary.has_ended());
    }

    fn the_hosts_loopback_server_and_unix_sockets_are_out_of_reach(run: &mut Started) {
        let home = Home::new();
        let (path, name) = (home.path("canary.sock"), format!("canary-{}", unique()));
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let _by_path = UnixListener::bind(&path).unwrap();
        let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let seen = run.probe(&format!(
            "import os
from socket import socket, AF_INET, AF_UNIX
os.makedirs(os.path.dirname('{path}'))
def before_and_after_listening(family, address):
    before = attempt(socket(family).connect, address)
    own = socket(family); own.bind(address); own.listen()
    return [before, attempt(socket(family).connect, address)]
[before_and_after_listening(*target) for target in [(AF_INET, ('127.0.0.1', {})), (AF_UNIX, '{path}'), (AF_UNIX, '\\0{name}')]]",
            server.local_addr().unwrap().port()
        ));
        assert_eq!(seen, json!([["ECONNREFUSED", "ok"], ["ENOENT", "ok"], ["ECONNREFUSED", "ok"]]));
    }

    /// The mounts, the file's mode and seccomp all allow this write, which would rename only the run's own process.
    fn landlock_alone_refuses_a_write(run: &mut Started) {
        let seen = run.probe(
            "import os
path = '/proc/self/comm'
[os.access(path, os.W_OK), attempt(os.open, path, os.O_RDONLY), attempt(os.open, path, os.O_WRONLY)]",
        );
        assert_eq!(seen, json!([true, "ok", "EACCES"]));
    }

    #[test]
    fn seccomp_alone_refuses_a_call() {
        let home = Home::new();
        home.policy("debug", "[syscalls]\nallow = [\"ptrace\"]");
        let trace_me = format!("syscall({}, 0, 0, 0, 0)", Sysno::ptrace.id());
        // In a child, which its own parent then traces.
        let code = format!("import os\nif not os.fork(): os._exit({trace_me} == 'EPERM')\nos.wait()[1] >> 8");
        assert_eq!(home.probe(&["--policy", "strict"], &code), 1);
        assert_eq!(home.probe(&["--policy", "debug"], &code), 0);
    }

    /// The arguments are harmless, and mostly such that the kernel itself would answer with another errno.
    fn seccomp_refuses_each_dangerous_group(run: &mut Started) {
        use Sysno::*;
        let (new_user, no_file) = (libc::CLONE_NEWUSER.into(), -1);
        let stream = |family: i32| [family.into(), libc::SOCK_STREAM.into()];
        let cases: &[(Sysno, &[i64], &str)] = &[
            (unshare, &[libc::CLONE_FS.into()], "ok"),
            (unshare, &[new_user], "EPERM"),
            (clone, &[new_user | i64::from(libc::CLONE_FS)], "EPERM"),
            (clone3, &[], "ENOSYS"),
            (setns, &[no_file], "EPERM"),
            (mount, &[], "EPERM"),
            (chroot, &[], "EPERM"),
            (open_tree, &[no_file], "EPERM"),
            (ptrace, &[libc::PTRACE_CONT as i64, 9999], "EPERM"),
            (process_vm_readv, &[], "EPERM"),
            (bpf, &[-1], "EPERM"),
            (io_uring_setup, &[], "ENOSYS"),
            (add_key, &[], "EPERM"),
            (keyctl, &[-1], "EPERM"),
            (userfaultfd, &[1], "EPERM"),
            (perf_event_open, &[], "EPERM"),
            (ioctl, &[no_file, libc::TCGETS as i64], "EBADF"),
            (ioctl, &[no_file, libc::TIOCSTI as i64], "EPERM"),
            // The kernel reads only the lower half.
            (ioctl, &[no_file, 1 << 32 | libc::TIOCSTI as i64], "EPERM"),
            (ioctl, &[no_file, libc::TIOCLINUX as i64], "EPERM"),
            (socket, &stream(libc::AF_INET), "ok"),
            (socket, &stream(libc::AF_PACKET), "EAFNOSUPPORT"),
            (socket, &stream(libc::AF_VSOCK), "EAFNOSUPPORT"),
            (socket, &stream(libc::AF_ALG), "EAFNOSUPPORT"),
            (fchmod, &[no_file, 0o755], "EBADF"),
            (fchmod, &[no_file, 0o4755], "EPERM"),
        ];
        let calls = json!(Vec::from_iter(cases.iter().map(|(call, args, _)| (call.id(), args))));
        let code = format!("[syscall(call, *(args + [0] * 6)[:6]) for call, args in {calls}]");
        let seen = run.probe(&code);
        for (place, (call, args, expected)) in cases.iter().enumerate() {
            assert_eq!(seen[place], *expected, "{call}{args:?}");
        }
    }

    fn init_shows_nothing_and_cannot_be_stopped(run: &mut Started) {
        let seen = run.probe(
            "import os
def look(pid):
    files = [attempt(lambda: open(f'/proc/{pid}/{name}', 'rb').read()) for name in ['environ', 'maps']]
    return files + [attempt(os.readlink, f'/proc/{pid}/{name}') for name in ['exe', 'cwd', 'fd/0']]
attempt(os.kill, 1, 9)
init = status(1)
[look('self'), look(1), open('/proc/1/cmdline').read().strip('\\0'), init['CapPrm'], init['Seccomp']]",
        );
        let [allowed, refused] = ["ok", "EACCES"].map(|answer| [answer; 5]);
        assert_eq!(seen, json!([allowed, refused, "sandboxd-init", "0000000000000000", "2"]));
    }
}

/// Promise 2.
mod fail_closed {
    use super::*;

    #[test]
    fn no_code_runs_when_a_layer_cannot_be_applied() {
        let home = Home::new();
        let ran = home.workspace("default").join("ran");
        let run_without = |call: Sysno| {
            home.ctl_staged(
                &format!("refuse({}, {})", call.id(), libc::ENOSYS),
                &["exec", "--", "touch", "ran"],
            )
        };
        for (call, layer) in [
            (Sysno::sethostname, "namespace"),
            (Sysno::pivot_root, "root"),
            (Sysno::landlock_create_ruleset, "Landlock"),
            (Sysno::landlock_restrict_self, "Landlock"),
            (Sysno::seccomp, "seccomp"),
        ] {
            run_without(call).fails(125, layer).fails(125, "hint: ");
            assert!(!ran.exists(), "it ran without {call}");
        }
        run_without(Sysno::acct).ok();
        assert!(ran.exists());
    }
}

/// Promise 3.
mod the_policy_is_a_ceiling {
    use super::*;

    #[test]
    fn a_call_can_only_pick_among_the_operators_policies_and_tighten_one() {
        let home = Home::new();
        let unlisted = home.policy("unlisted", "extends = \"standard\"");
        let daemon = home.daemon();
        let mut client = daemon.client();
        for (key, value, error) in [
            ("policy", json!("unlisted"), "policy `unlisted` is not available"),
            ("policy", json!(unlisted), "is not available"),
            ("timeout", json!(301), "over the limit of 300s"),
        ] {
            assert_failed(
                &client.call("shell", json!({ "command": "touch ran", key: value })),
                "refused",
                error,
            );
        }
        home.ctl(&["exec", "--memory", "2GiB", "--", "touch", "ran"]).fails(125, "over the limit of 1GiB");
        assert_eq!(home.ctl(&["exec", "--memory", "64MiB", "--timeout", "300s", "--", "ls"]).ok(), "");
        succeeded(client.call("shell", json!({ "command": "true", "policy": "strict", "timeout": 120 })));
    }

    #[test]
    fn a_view_never_shows_our_state_config_or_socket() {
        let home = Home::new();
        let config = home.config("");
        let _daemon = home.daemon();
        let (beside, socket) = (home.write(".config/other", ""), home.socket().display().to_string());
        let seen = home.probe(&["--mount", &home.path(".config"), "--mount", &home.path(".local")], &format!(
            "import socket
[attempt(open, '{beside}'), attempt(open, '{config}'), attempt(socket.socket(socket.AF_UNIX).connect, '{socket}')]"
        ));
        assert_eq!(seen, json!(["ok", "ENOENT", "ENOENT"]));
        home.bash(&["--mount", home.state().to_str().unwrap()], "true")
            .fails(125, "keeps its state, config or socket");
    }

    #[test]
    fn no_policy_config_or_runtime_comes_from_where_a_run_can_write() {
        let home = Home::new().env("PATH", format!(":.:{}", std::env::var("PATH").unwrap()));
        home.write("project/sandboxd.toml", "not a config");
        home.write("project/strict.toml", "not a policy");
        home.script("project/python3", &format!("#!/bin/sh\ntouch {}", home.path("obeyed")));
        home.write("project/own.toml", "");
        let script = "echo >other; echo >own.toml";
        let ran = home.bash(&["--policy", "./own.toml", "--here", "--write"], script);
        ran.fails(1, "own.toml: Read-only file system");
        assert_eq!((&*home.read("project/other"), &*home.read("project/own.toml")), ("\n", ""));
        assert_eq!(home.python(&["--policy", "strict"], "print(1)").ok(), "1\n");
        assert!(!fs::exists(home.path("obeyed")).unwrap());
    }
}

/// Promise 4.
mod never_host_root {
    use super::*;

    #[test]
    fn the_host_sees_the_payload_as_an_unprivileged_user() {
        let (home, sleeper) = (Home::new(), Sleeper::new());
        let _running = home.sandboxctl(&["exec", "--", "sh", "-c", &sleeper.command()]).start();
        let seen = procfs::process::Process::new(sleeper.await_start()).unwrap().status().unwrap();
        let expected = if is_root() { 65521 } else { nix::unistd::geteuid().as_raw() };
        assert_eq!([seen.ruid, seen.euid, seen.suid, seen.fuid], [expected; 4]);
        assert_ne!(seen.egid, 0);
    }

    mod as_root {
        use super::*;

        #[test]
        fn roots_groups_are_dropped_and_its_uid_is_configurable() {
            let (home, sleeper) = (Home::new(), Sleeper::new());
            home.config("payload_uid = 61003");
            let mut command = home.command("setpriv");
            command.args(["--groups", "0,4"]).arg(places::program("sandboxctl"));
            let _running = command.args(["exec", "--", "sh", "-c", &sleeper.command()]).start();
            let seen = procfs::process::Process::new(sleeper.await_start()).unwrap().status().unwrap();
            assert_eq!((seen.euid, seen.egid, seen.groups), (61003, 61003, vec![]));
        }

        #[test]
        fn a_writable_folder_of_roots_gets_no_setuid_file() {
            let home = Home::new();
            let ran = home.bash(&["--here", "--write"], "touch made && chmod 755 made && chmod 4755 made");
            ran.fails(1, "Operation not permitted");
            let made = fs::metadata(home.path("project/made")).unwrap();
            assert_eq!((made.uid(), made.mode() & 0o7777), (0, 0o755));
        }
    }
}

/// Promise 5.
mod the_host_trusts_nothing_a_run_made {
    use super::*;

    #[test]
    fn links_fifos_and_locked_folders_in_a_workspace_mislead_nothing() {
        let home = Home::new();
        let canary = home.write("private/canary", vec![b'x'; 2 << 20]);
        fs::set_permissions(home.path("private"), fs::Permissions::from_mode(0o500)).unwrap();
        home.policy("small", "extends = \"standard\"\n[limits]\ndisk = \"1MiB\"");
        let mut client = home.mcp(&["--policy", "small"]);
        client.shell(&format!(
            "ln -s {canary} file; ln -s {} folder; ln -s loop loop; mkfifo fifo; mkdir -m 0 locked; chmod 0 .",
            home.path("private")
        ));
        let usage = home.workspace("default").with_file_name("usage");
        eventually("the workspace is measured", || usage.exists());
        // Had the measure followed a link, the workspace would be over its limit and take no new file.
        assert_eq!(client.shell("echo new >new && cat new && rmdir locked"), "new\n");
        assert_eq!(fs::metadata(home.path("private")).unwrap().mode() & 0o777, 0o500);
        fs::set_permissions(home.path("private"), fs::Permissions::from_mode(0o700)).unwrap();
    }

    #[test]
    fn a_symlink_left_by_a_run_does_not_redirect_a_later_view() {
        let home = Home::new();
        home.write("private/canary", "secret");
        home.write("project/data/canary", "public");
        let options = ["--here", "--write", "--mount", "data:/data"];
        assert_eq!(home.bash(&options, "cat /data/canary").ok(), "public");
        home.bash(&["--here", "--write"], "rm -r data && ln -s ../private data").ok();
        assert_eq!(home.bash(&options, "cat /data/canary").fails(125, "symlink").stdout, "");
    }

    #[test]
    fn a_forged_or_oversized_reply_is_only_an_error() {
        let home = Home::new();
        let mut client = home.mcp(&[]);
        for (reply, error) in [
            ("b'not json'", "the result cannot be read"),
            (
                "b'{\"result\":' + b'[' * 100_000 + b']' * 100_000 + b'}'",
                "the result is nested more than 100 deep",
            ),
            ("b'x' * (5 << 20)", "the result is larger than 4MiB"),
        ] {
            let code = format!("import os\nwith open(4, 'wb') as pipe: pipe.write({reply})\nos._exit(0)");
            assert_failed(&client.call("run_python", json!({ "code": code })), "error", error);
        }
        assert_eq!(client.python("1 + 1"), 2);
    }
}

/// Promise 6.
mod runs_share_nothing_writable {
    use super::*;

    #[test]
    fn but_the_workspace_that_their_caller_chose() {
        let (home, sleeper) = (Home::new(), Sleeper::new());
        let mut client = home.mcp(&[]);
        let places = "$(cut -d' ' -f2 /proc/mounts | sort -u)";
        let marking = format!("for place in {places}; do : >$place/mark; done 2>&-");
        let looking = format!("for place in {places}; do [[ ! -e $place/mark ]] || echo $place; done");
        let everywhere = "/code\n/dev/shm\n/home/sandbox\n/tmp\n/workspace\n";
        assert_eq!(client.shell(&format!("{marking}; {looking}; rm mark")), everywhere);

        client.begin("shell", json!({ "command": format!("{marking}; {}", sleeper.command()) }));
        sleeper.await_start();
        assert_eq!(client.shell(&looking), "/workspace\n");
        assert_eq!(client.call("shell", json!({ "command": looking, "workspace": "other" }))["stdout"], "");
    }

    mod toolchains {
        use super::*;

        #[test]
        fn gos_build_cache_is_read_only() {
            let seen = Home::with_go().probe(
                &[],
                "import os
cache = os.environ['GOCACHE']
[attempt(open, f'{cache}/importcfg'), attempt(open, f'{cache}/new', 'w')]",
            );
            assert_eq!(seen, json!(["ok", "EROFS"]));
        }
    }
}
