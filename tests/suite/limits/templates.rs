//! A template's child starts outside its run's cgroup and unseen by its watchdog, and is held to the limits all the same.

use crate::support::*;

const POLICY: &str = "limits.memory = '96MiB'";

fn assert_memory_is_limited(run: &mut Started) {
    let hog = |mebibytes| {
        format!("import time\nheld = [b'x' * (1 << 20) for _ in range({mebibytes})]\ntime.sleep(0.2)")
    };
    run.python(&hog(8));
    let result = run.call("run_python", json!({ "code": hog(256) }));
    assert_eq!(result["outcome"], "memory", "{result:#}");
    only_denial(&result, "limit", "memory");
    assert_eq!(run.python("1 + 1"), 2);
}

mod watchdog {
    use super::*;

    #[test]
    fn a_forked_child_is_held_to_its_memory_limit() {
        assert_memory_is_limited(&mut Started::new(Start::Forked, POLICY));
    }
}

mod cgroup {
    use std::fs;
    use std::path::{Path, PathBuf};

    use nix::sys::signal::Signal;

    use super::*;

    fn cgroup_of(pid: i32) -> PathBuf {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        Path::new("/sys/fs/cgroup")
            .join(membership.lines().find_map(|line| line.strip_prefix("0::/")).unwrap())
    }

    #[test]
    fn a_forked_child_is_in_its_runs_cgroup_which_limits_it_and_is_removed() {
        let mut run = Started::new(Start::Forked, POLICY);
        // The cgroup namespace's root is init's cgroup.
        let own = "[open(f'/proc/{pid}/cgroup').read() for pid in ('self', 1)]";
        assert_eq!(run.python(own), json!(["0::/\n", "0::/\n"]));
        assert_memory_is_limited(&mut run);

        let subtree = cgroup_of(run.daemon.process.pid()).with_file_name("");
        let runs = || {
            let names = fs::read_dir(&subtree)
                .unwrap()
                .map(|entry| entry.unwrap().file_name().into_string().unwrap());
            Vec::from_iter(names.filter(|name| name.starts_with("run-")))
        };
        run.await_parked(1);
        assert!(runs().len() >= 2, "a template and its child: {:?}", runs());
        run.daemon.process.signal(Signal::SIGTERM);
        run.daemon.process.wait().exits(0);
        assert_eq!(runs(), [""; 0]);
    }
}
