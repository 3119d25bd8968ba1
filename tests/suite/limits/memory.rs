//! The memory limit. Run with `--nocapture` to see how much each hog got.

use crate::support::*;

const LIMIT_MIB: usize = 96;
const MOST_OVER_MIB: usize = 128;

/// No other limit is in a hog's way.
const POLICY: &str = "limits = { memory = '96MiB', disk = '1GiB', open_files = 100000 }";

fn hog(policy: &str, kind: &str, mebibytes: usize) -> (Value, usize) {
    let command = ["python3", "-c", include_str!("hogs.py"), kind, &mebibytes.to_string()];
    let result = Home::new().exec_under(policy, &command);
    let taken = result["stdout"].as_str().unwrap().len() / 8;
    (result, taken)
}

/// A little of this kind of memory is fine, and much is not.
#[track_caller]
fn assert_stopped(kind: &str) {
    let (result, taken) = hog(POLICY, kind, 8);
    assert_eq!((denied(&succeeded(result)), taken >= 7), (vec![], true));

    // A busy machine can keep the watchdog waiting for a core, but not three times running.
    let attempt = || hog(POLICY, kind, LIMIT_MIB + 2 * MOST_OVER_MIB);
    let in_time = (0..2).map(|_| attempt()).find(|(_, taken)| *taken <= LIMIT_MIB + MOST_OVER_MIB);
    let (result, taken) = in_time.unwrap_or_else(attempt);
    println!("{kind}: {taken} MiB of {LIMIT_MIB}, peak {}", result["peak_memory_bytes"]);
    assert!(taken <= LIMIT_MIB + MOST_OVER_MIB, "it got {taken} MiB");
    assert_eq!(result["outcome"], "memory", "{result:#}");
    assert_eq!(line_in(&only_denial(&result, "limit", "memory")), r#"limits.memory = "192MiB""#);
}

macro_rules! stopped {
    ($($kind:ident),*) => {
        $(#[test]
        fn $kind() {
            super::assert_stopped(stringify!($kind));
        })*
    };
}

mod stops {
    stopped!(plain, workers, orphaned_threads, non_dumpable, small_processes, tmpfs, memfd);
    stopped!(shared_anonymous, shared_and_non_dumpable, shared_and_mostly_unmapped);
    stopped!(one_shared_mapping, shared_and_touched_by_children, sealable_memfd, memfds_in_flight);
    stopped!(unix_sockets, closed_senders, tcp_sockets, pipes);
}

mod cgroup {
    stopped!(system_v, dev_zero);
}

mod watchdog {
    use super::*;

    #[test]
    fn system_v_memory_is_refused() {
        let (result, taken) = hog(POLICY, "system_v", 8);
        assert_has(&result["stderr"], "[Errno 38]");
        let hint = only_denial(&result, "syscall", "shmget");
        assert_has(&hint, "cannot be counted");
        assert_eq!((taken, hog(&lifted(POLICY, &hint), "system_v", 8).1), (0, 8));
    }

    #[test]
    fn dev_zero_can_be_read_but_not_shared() {
        let (result, taken) = hog(POLICY, "dev_zero", 8);
        assert_has(&result["stderr"], "[Errno 13]");
        assert_has(&only_denial(&result, "file", "/dev/zero"), "could not be counted");
        assert_eq!(taken, 0);
        assert_eq!(Home::new().bash(&[], "head -c 5 /dev/zero | wc -c").ok(), "5\n");
    }

    #[test]
    fn a_memfd_that_is_hidden_from_the_meter_ends_the_run() {
        let code = "import os, time
fd = os.memfd_create('kept', os.MFD_ALLOW_SEALING)
os.open(f'/proc/self/fd/{fd}', os.O_PATH)
time.sleep(0.4)
print('open', flush=True)
os.close(fd)
time.sleep(170)";
        let result = Home::new().python_under(POLICY, code);
        assert_eq!((&result["outcome"], &result["stdout"]), (&json!("memory"), &json!("open\n")));
    }
}

#[test]
fn a_memfd_takes_seals() {
    let code = "import fcntl, os
sealable, plain = os.memfd_create('a', os.MFD_ALLOW_SEALING), os.memfd_create('b')
seal = lambda fd: attempt(fcntl.fcntl, fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
write = lambda: attempt(os.write, sealable, b'x')
[write(), seal(sealable), write(), seal(plain), attempt(os.memfd_create, 'c', 1 << 20)]";
    assert_eq!(Home::new().probe(&[], code), json!(["ok", "ok", "EPERM", "EPERM", "EINVAL"]));
}

#[test]
fn the_peak_counts_what_forks_share_once() {
    let code = "import os, time
heap = b'x' * (100 << 20)
for _ in range(2): os.fork() or (time.sleep(0.3), os._exit(0))
os.wait(); os.wait()";
    let result = succeeded(Home::new().python_under("", code));
    let peak = result["peak_memory_bytes"].as_u64().unwrap() >> 20;
    assert!((100..160).contains(&peak), "{peak} MiB");
}

#[test]
fn a_run_is_told_its_limit_as_the_size_of_the_machine() {
    for start in [Start::Cold, Start::Forked] {
        let told = Started::new(start, "").python(
            "import os, time
def meminfo(name): return next(int(line.split()[1]) << 10 for line in open('/proc/meminfo') if line.startswith(name))
held = b'x' * (32 << 20)
while meminfo('MemAvailable') > meminfo('MemTotal') - len(held): time.sleep(0.01)
pages = os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')
[size >> 20 for size in (pages, meminfo('MemTotal'), int(open('/sys/fs/cgroup/memory.max').read()))]",
        );
        assert_eq!(told, json!([512, 512, 512]));
    }
}

#[test]
fn the_limit_kills_with_137_and_its_hint_lifts_it() {
    let (home, code) = (Home::new(), "import time; held = b'x' * (128 << 20); time.sleep(0.5)");
    let ran = home.python(&["--policy", &home.policy_file(POLICY)], code).exits(137);
    assert_has(&ran.stderr, "the run reached its limit on memory (96MiB)");
    let result = succeeded(home.python_under(&lifted(POLICY, ran.stderr.trim()), code));
    let peak = result["peak_memory_bytes"].as_u64().unwrap() >> 20;
    assert!((128..192).contains(&peak), "{peak} MiB");
}

/// Each would be over the limit if shared pages counted more than once, or address space counted at all.
mod spares {
    use super::*;

    #[track_caller]
    fn assert_works(code: &str) {
        let code = format!("import mmap, multiprocessing, os, subprocess, time\n{code}");
        assert_eq!(denied(&succeeded(Home::new().python_under(POLICY, &code))), [""; 0]);
    }

    #[test]
    fn a_forking_parent_with_a_large_heap() {
        assert_works(
            "heap = b'x' * (56 << 20)
for _ in range(40):
    children = [os.fork() or (time.sleep(0.01), os._exit(0)) for _ in range(4)]
    assert all(os.waitpid(child, 0)[1] == 0 for child in children)",
        );
    }

    #[test]
    fn subprocesses_of_a_large_process() {
        assert_works("heap = b'x' * (64 << 20)\nfor _ in range(100): subprocess.run('true', check=True)");
    }

    #[test]
    fn multiprocessing() {
        assert_works(
            "heap = b'x' * (32 << 20)
for method, workers in ('fork', 3), ('spawn', 1):
    with multiprocessing.get_context(method).Pool(workers) as pool:
        assert pool.map(time.sleep, [0.1] * 3) == [None] * 3",
        );
    }

    #[test]
    fn a_mapping_shared_with_a_child() {
        assert_works(
            "shared = mmap.mmap(-1, 64 << 20)
if os.fork() == 0:
    for _ in range(64): shared.write(b'x' * (1 << 20))
    time.sleep(0.2)
    os._exit(0)
os.wait()
assert shared[-1:] == b'x'",
        );
    }

    #[test]
    fn shared_mappings_that_were_closed() {
        assert_works(
            "for _ in range(20): mmap.mmap(-1, 64 << 20).close()
small = [mmap.mmap(-1, 4096) for _ in range(20)]
heap = b'x' * (64 << 20)
time.sleep(0.2)",
        );
    }

    #[test]
    fn shared_mappings_that_are_mostly_untouched() {
        assert_works(
            "mappings = [mmap.mmap(-1, 600 << 20) for _ in range(2)]
mappings[0].write(b'x' * (8 << 20))
time.sleep(0.3)",
        );
    }

    #[test]
    fn idle_sockets() {
        assert_works(
            "import socket
server = socket.create_server(('127.0.0.1', 0), backlog=1000)
connect = lambda: socket.create_connection(server.getsockname())
accepted = [(connect(), server.accept()) for _ in range(700)]
waiting = [connect() for _ in range(300)]
pairs = [socket.socketpair() for _ in range(300)]
unconnected = [socket.socket() for _ in range(300)]
time.sleep(0.3)
# This resets those that wait.
server.close()
time.sleep(0.3)",
        );
    }

    #[test]
    fn sealable_memfds_that_were_closed() {
        assert_works(
            "for _ in range(12):
    with open(os.memfd_create('a', os.MFD_ALLOW_SEALING), 'wb') as file: file.write(bytes(16 << 20))
time.sleep(0.4)",
        );
    }

    #[test]
    fn deno_with_webassembly() {
        let code = "const memory = new WebAssembly.Memory({ initial: 256 });
            new Uint8Array(memory.buffer).fill(1);
            await new Promise((done) => setTimeout(done, 200));
            memory.buffer.byteLength";
        let result = Home::new().mcp_under(POLICY).call("run_javascript", json!({ "code": code }));
        assert_eq!(succeeded(result)["result"], 16 << 20);
    }
}

#[test]
fn stops_deno() {
    let code = "const kept = []; for (let i = 0; i < 352; i++) kept.push(new Uint8Array(1 << 20).fill(1)); 0";
    let result = Home::new().mcp_under(POLICY).call("run_javascript", json!({ "code": code }));
    assert_eq!(result["outcome"], "memory", "{result:#}");
}

mod toolchains {
    use super::*;

    /// Its heap may be most of the limit, and its garbage is many times that.
    #[test]
    fn java_sizes_its_heap_by_the_limit() {
        let source = "class Churn { public static void main(String[] args) {
            byte[][] live = new byte[2400][];
            for (int i = 0; i < 30000; i++) live[i % live.length] = new byte[1 << 16];
            var system = java.lang.management.ManagementFactory.getOperatingSystemMXBean();
            System.out.print(((com.sun.management.OperatingSystemMXBean) system).getTotalMemorySize() >> 20);
        } }";
        let script = format!("echo '{source}' >Churn.java && javac Churn.java && java Churn");
        let result = succeeded(Home::new().bash_under("limits.memory = '384MiB'", &script));
        assert_eq!((&result["stdout"], &result["stderr"]), (&json!("384"), &json!("")));
    }

    #[test]
    fn duckdb_spills_in_place_of_passing_the_limit() {
        let tools = places::installed("python");
        let policy = format!(
            "filesystem = {{ read = ['{tools}'], workspace = 'persistent' }}
            limits = {{ memory = '384MiB', disk = '1GiB' }}"
        );
        let code = "import duckdb
duckdb.sql('set enable_progress_bar = false')
print(duckdb.sql('select count(*) from (select distinct i, -i, 2 * i from range(12000000) t(i))').fetchall())";
        let result = Home::new().exec_under(&policy, &[&format!("{tools}/bin/python"), "-c", code]);
        assert_eq!(succeeded(result)["stdout"], "[(12000000,)]\n");
    }

    #[test]
    fn go_runs_within_the_limit_and_is_stopped_past_it() {
        let home = Home::with_go();
        let mut client = home.mcp_under("limits.memory = '192MiB'");
        let mut take = |mebibytes: u32| {
            let code = format!(
                "package main\nimport \"bytes\"\nvar kept [][]byte\nfunc main() {{
                    for range {mebibytes} {{ kept = append(kept, bytes.Repeat([]byte{{1}}, 1<<20)) }} }}"
            );
            client.call("execute_code", json!({ "language": "go", "code": code }))
        };
        succeeded(take(64));
        assert_eq!(take(448)["outcome"], "memory");
    }
}
