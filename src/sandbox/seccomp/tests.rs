//! Runs the compiled programs, for both architectures, against the rules that they came from, and against what
//! seccompiler makes of the same rules.

use nix::errno::Errno;

use seccompiler::{
    SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::arch::Arch;
use super::rule::{SyscallRule, Test};
use super::*;
use crate::sandbox::plan::Metering;

const ARCHES: [Arch; 2] = [Arch::X86_64, Arch::Aarch64];

fn interpret(program: &[libc::sock_filter], arch: u32, number: u32, args: &[u64; 6]) -> u32 {
    let mut next = 0;
    let mut a = 0;
    loop {
        let libc::sock_filter { code, jt, jf, k } = program[next];
        let branch = |taken: bool| usize::from(if taken { jt } else { jf });
        next += 1;
        match (code, k) {
            (0x20, 0) => a = number,
            (0x20, 4) => a = arch,
            (0x20, _) => a = (args[(k as usize - 16) / 8] >> (k % 8 * 8)) as u32,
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

fn default_table(arch: Arch) -> SyscallTable {
    SyscallTable::build(arch, &SyscallOverrides::default(), Metering::Watchdog, false)
}

fn action(table: &SyscallTable, name: &str, args: [u64; 6]) -> Action {
    table.decide(table.arch.number(name).unwrap(), &args).1.action
}

/// Tables that between them have every kind of rule.
fn varied_tables(arch: Arch) -> [SyscallTable; 4] {
    let allow = vec!["ptrace".to_owned()];
    // Denying every third call makes a program long enough to need bridged jumps.
    let deny = (0..460).step_by(3).filter_map(|number| arch.name(number)).map(String::from).collect();
    let mut as_root = default_table(arch);
    as_root.emulate_root(&SyscallOverrides::default());
    [
        default_table(arch),
        as_root,
        SyscallTable::build(arch, &SyscallOverrides { allow: allow.clone(), deny }, Metering::Watchdog, true),
        SyscallTable::build(arch, &SyscallOverrides { allow, deny: Vec::new() }, Metering::Cgroup, false),
    ]
}

/// Arguments whose low halves are values that the call's rules test for. The high halves are random.
fn sample_args(table: &SyscallTable, number: u32, random: &mut fastrand::Rng) -> Vec<[u64; 6]> {
    let mut values = vec![0, 1, u32::MAX];
    for test in table.calls.get(&number).into_iter().flatten().flat_map(|rule| rule.when) {
        match test {
            Test::In(_, _, listed) => values.extend(*listed),
            Test::HasAny(_, bits) => values.push(*bits),
        }
    }
    let mut arg = || u64::from(values[random.usize(..values.len())]) | random.u64(..) << 32;
    (0..values.len().pow(2) * 8).map(|_| std::array::from_fn(|_| arg())).collect()
}

#[test]
fn programs_agree_with_their_rules() {
    let mut random = fastrand::Rng::with_seed(0x5eed);
    for table in ARCHES.into_iter().flat_map(varied_tables) {
        let arch = table.arch;
        let program = table.compile();
        for number in (0..520).filter(|number| arch.name(*number).is_some()) {
            for args in sample_args(&table, number, &mut random) {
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

/// seccompiler's program for one rule of one call. It allows the call if the rule matches.
fn compile_with_seccompiler(arch: Arch, number: u32, rule: &SyscallRule) -> Vec<libc::sock_filter> {
    let equals = |arg: usize, mask: u32, value: u32| {
        let masked = SeccompCmpOp::MaskedEq(mask.into());
        SeccompCondition::new(arg as u8, SeccompCmpArgLen::Dword, masked, value.into()).unwrap()
    };
    // Its rules are alternatives, and all conditions of one must hold. So each choice of values becomes a rule.
    let mut alternatives = vec![Vec::new()];
    for test in rule.when {
        let choices: Vec<_> = match *test {
            Test::In(arg, mask, values) => values.iter().map(|value| equals(arg, mask, *value)).collect(),
            Test::HasAny(arg, bits) => {
                let each_bit = (0..32).map(|shift| 1 << shift).filter(|bit| bits & bit != 0);
                each_bit.map(|bit| equals(arg, bit, bit)).collect()
            }
        };
        alternatives = alternatives
            .iter()
            .flat_map(|earlier| {
                choices.iter().map(move |choice| [earlier.clone(), vec![choice.clone()]].concat())
            })
            .collect();
    }
    // A call with no rules matches always.
    alternatives.retain(|conditions| !conditions.is_empty());
    let rules = alternatives.into_iter().map(|conditions| SeccompRule::new(conditions).unwrap()).collect();
    let calls = [(number.into(), rules)].into();
    let filter =
        SeccompFilter::new(calls, SeccompAction::Trap, SeccompAction::Allow, init_filter::target(arch));
    init_filter::to_program(filter.unwrap())
}

/// Every number in use and some beyond, the same as x32 has them, and the extremes.
fn all_numbers() -> impl Iterator<Item = u32> {
    (0..600).chain((0..600).map(|number| number | 0x4000_0000)).chain([0x7fff_ffff, 0x8000_0000, u32::MAX])
}

/// A seccompiler filter has one action for all matches, so each rule gets a filter, and the first match decides.
#[test]
fn programs_agree_with_seccompiler() {
    let mut random = fastrand::Rng::with_seed(0xc0de);
    for table in ARCHES.into_iter().flat_map(varied_tables).chain([SyscallTable::for_template()]) {
        let arch = table.arch;
        let ours = table.compile();
        for number in all_numbers() {
            let rules = table.calls.get(&number).into_iter().flatten();
            let theirs: Vec<_> =
                rules.map(|rule| (compile_with_seccompiler(arch, number, rule), rule.action)).collect();
            for args in sample_args(&table, number, &mut random) {
                let run = |program: &[libc::sock_filter]| interpret(program, arch.audit_id(), number, &args);
                let matched = theirs.iter().find(|(program, _)| run(program) == libc::SECCOMP_RET_ALLOW);
                let wanted = matched.map_or(table.otherwise.action, |(_, action)| *action);
                assert_eq!(run(&ours), bpf::return_value(wanted), "{arch:?} {number} {args:x?}");
            }
        }
    }
}

#[test]
fn init_may_make_the_calls_on_its_list_and_no_others() {
    for arch in ARCHES {
        let program = init_filter::compile(arch);
        // One instruction a call, three loads, three returns, and the check of the architecture.
        let listed = allowed::INIT.calls.iter().filter_map(|name| arch.number(name)).count();
        assert_eq!(program.len(), listed + 7);
        for number in all_numbers() {
            let is_listed = arch.name(number).is_some_and(|name| allowed::INIT.calls.contains(&name));
            let refused = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
            let wanted = if is_listed { libc::SECCOMP_RET_ALLOW } else { refused };
            assert_eq!(interpret(&program, arch.audit_id(), number, &[0; 6]), wanted, "{arch:?} {number}");
            let i386 = 0x4000_0003;
            assert_eq!(interpret(&program, i386, number, &[0; 6]), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}

#[test]
fn other_abis_get_enosys() {
    let table = default_table(Arch::X86_64);
    let program = table.compile();
    let read = 0;
    let args = [0; 6];
    let native = Arch::X86_64.audit_id();
    let i386 = 0x4000_0003;
    let x32_read = 0x4000_0000;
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
    let table = SyscallTable::build(
        Arch::NATIVE,
        &SyscallOverrides { allow, deny: vec![] },
        Metering::Watchdog,
        false,
    );
    let shared = (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u64;
    assert_eq!(action(&table, "socket", [libc::AF_VSOCK as u64, 0, 0, 0, 0, 0]), Action::Allow);
    assert_eq!(action(&table, "mmap", [0, 4096, 0, shared, 0, 0]), Action::CountMapping);
    assert_eq!(action(&table, "prlimit64", [1, 0, 0, 0, 0, 0]), Action::Return(libc::EPERM));
}
