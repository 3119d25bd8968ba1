//! Runs the compiled programs, for both architectures, against the rules that they came from.

use nix::errno::Errno;

use super::arch::Arch;
use super::rule::Test;
use super::*;
use crate::sandbox::plan::Metering;

const ARCHES: [Arch; 2] = [Arch::X86_64, Arch::Aarch64];

fn interpret(program: &[libc::sock_filter], arch: u32, number: u32, args: &[u64; 6]) -> u32 {
    let (mut next, mut a) = (0, 0);
    loop {
        let libc::sock_filter { code, jt, jf, k } = program[next];
        let branch = |taken: bool| usize::from(if taken { jt } else { jf });
        next += 1;
        match (code, k) {
            (0x20, 0) => a = number,
            (0x20, 4) => a = arch,
            (0x20, _) => a = args[(k as usize - 16) / 8] as u32,
            (0x54, _) => a &= k,
            (0x05, _) => next += k as usize,
            (0x15, _) => next += branch(a == k),
            (0x35, _) => next += branch(a >= k),
            (0x45, _) => next += branch(a & k != 0),
            (0x06, _) => return k,
            _ => panic!("unexpected instruction {code:#x}"),
        }
    }
}

fn default_table(arch: Arch) -> Table {
    Table::build(arch, &Overrides::default(), Metering::Watchdog, false)
}

fn action(table: &Table, name: &str, args: [u64; 6]) -> Action {
    table.decide(table.arch.number(name).unwrap(), &args).1.action
}

#[test]
fn programs_agree_with_their_rules() {
    let mut seed = 0x5eed_u64;
    let mut random = move || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        seed >> 24
    };
    for (arch, metering, busy) in ARCHES
        .into_iter()
        .flat_map(|arch| [(arch, Metering::Watchdog, true), (arch, Metering::Cgroup, false)])
    {
        // Denying every third call makes a program long enough to need bridged jumps.
        let deny =
            (0..460).step_by(3).filter_map(|number| arch.name(number)).filter(|_| busy).map(String::from);
        let table = Table::build(
            arch,
            &Overrides { allow: vec!["ptrace".into()], deny: deny.collect() },
            metering,
            busy,
        );
        let program = table.compile();
        for number in (0..520).filter(|number| arch.name(*number).is_some()) {
            let mut telling = vec![0, 1, u32::MAX];
            for test in table.calls.get(&number).into_iter().flatten().flat_map(|rule| rule.when) {
                match test {
                    Test::In(_, _, values) => telling.extend(*values),
                    Test::HasAny(_, bits) => telling.push(*bits),
                }
            }
            for _ in 0..telling.len().pow(2) * 8 {
                let args =
                    [(); 6].map(|()| u64::from(telling[random() as usize % telling.len()]) | random() << 32);
                let wanted = bpf::return_value(table.decide(number, &args).1.action);
                assert_eq!(
                    interpret(&program, arch.audit_id(), number, &args),
                    wanted,
                    "{arch:?} {number} {args:x?}"
                );
            }
        }
    }
}

#[test]
fn other_abis_get_enosys() {
    let table = default_table(Arch::X86_64);
    let (program, read, args) = (table.compile(), 0, [0; 6]);
    let (native, i386, x32_read) = (Arch::X86_64.audit_id(), 0x4000_0003, 0x4000_0000);
    assert_eq!(interpret(&program, native, read, &args), libc::SECCOMP_RET_ALLOW);
    assert_eq!(interpret(&program, i386, read, &args), libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    assert_eq!(interpret(&program, native, x32_read, &args), libc::SECCOMP_RET_USER_NOTIF);
    assert_eq!(table.decide(x32_read, &args).1.action, Action::Return(libc::ENOSYS));
}

#[test]
fn every_name_is_a_call_on_some_architecture() {
    let lists =
        [allowed::GROUPS, rules::GUARDS, rules::PROTECT_INIT, rules::COUNT_MEMORY, rules::UNCOUNTABLE];
    let rules = lists.into_iter().flatten().chain([&allowed::INIT]).map(|rule| rule.calls);
    for name in rules.chain(PATH_CALLS.iter().map(|(names, _)| *names)).flatten() {
        assert!(ARCHES.iter().any(|arch| arch.number(name).is_some()), "{name}");
    }
}

#[test]
fn both_architectures_refuse_the_dangerous_calls() {
    for table in ARCHES.map(default_table) {
        for name in
            ["mount", "ptrace", "bpf", "keyctl", "userfaultfd", "perf_event_open", "setns", "init_module"]
        {
            assert_eq!(action(&table, name, [0; 6]), Action::Refuse(Errno::EPERM), "{name}");
        }
        assert_eq!(
            action(&table, "clone", [libc::CLONE_NEWUSER as u64, 0, 0, 0, 0, 0]),
            Action::Refuse(Errno::EPERM)
        );
        assert_eq!(action(&table, "clone", [libc::SIGCHLD as u64, 0, 0, 0, 0, 0]), Action::Allow);
    }
}

#[test]
fn a_policy_cannot_lift_what_the_limits_rest_on() {
    let allow = ["mmap", "prlimit64", "socket"].map(String::from).into();
    let table = Table::build(Arch::NATIVE, &Overrides { allow, deny: vec![] }, Metering::Watchdog, false);
    let shared = (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u64;
    assert_eq!(action(&table, "socket", [libc::AF_VSOCK as u64, 0, 0, 0, 0, 0]), Action::Allow);
    assert_eq!(action(&table, "mmap", [0, 4096, 0, shared, 0, 0]), Action::CountMapping);
    assert_eq!(action(&table, "prlimit64", [1, 0, 0, 0, 0, 0]), Action::Return(libc::EPERM));
}
