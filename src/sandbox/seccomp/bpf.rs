//! Compiles a [`SyscallTable`] to classic BPF: a binary search over ranges of call numbers, then argument tests.
//!
//! Installing a filter costs by the instruction, and every run installs one, so the program is kept short.

use std::collections::HashMap;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};

use super::rule::{Action, SyscallRule, Test};
use super::table::SyscallTable;

// Offsets in `seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

pub fn return_value(action: Action) -> u32 {
    match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Return(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        _ => libc::SECCOMP_RET_USER_NOTIF,
    }
}

impl SyscallTable {
    pub fn compile(&self) -> Vec<sock_filter> {
        compile(self)
    }
}

fn compile(table: &SyscallTable) -> Vec<sock_filter> {
    let mut program = Assembler::default();
    let otherwise = program.finish_with(table.otherwise.action);

    // Where each range of numbers starts, and its code. The last takes in x32's numbers.
    let mut ranges = vec![(0, otherwise)];
    for (&number, rules) in &table.calls {
        let code = rules.iter().rev().fold(otherwise, |next, rule| program.rule(rule, next));
        ranges.pop_if(|(start, _)| *start == number);
        ranges.extend([(number, code), (number + 1, otherwise)]);
    }
    ranges.dedup_by_key(|(_, code)| *code);

    let search = program.search(&ranges);
    let native = program.load(NUMBER, search);
    // Another architecture's numbers mean other calls.
    let foreign = program.finish_with(Action::Return(libc::ENOSYS));
    let check = program.jump(BPF_JEQ, table.arch.audit_id(), native, foreign);
    program.load(ARCH, check);
    program.reversed.into_iter().rev().collect()
}

/// The same verdicts as `source`, in a form that is quicker to install. For a process that makes few calls.
///
/// Jumps to jumps and repeated returns are merged. The result also starts by loading an argument that it does not use.
/// The kernel then gives up on caching verdicts, for which it would run the filter on every call number as it installs
/// it. See `seccomp_is_const_allow` in kernel/seccomp.c.
pub fn shorten(source: &[sock_filter]) -> Vec<sock_filter> {
    const CLASS: u32 = 0x07;
    let mut program = Assembler::default();
    let mut labels = vec![0; source.len()];
    for (at, op) in source.iter().enumerate().rev() {
        let after = |skipped: u32| labels[at + 1 + skipped as usize];
        let code = u32::from(op.code);
        labels[at] = if code == BPF_RET {
            program.return_with(op.k)
        } else if code == BPF_JMP | BPF_JA {
            after(op.k)
        } else if code & CLASS == BPF_JMP {
            program.jump(code, op.k, after(op.jt.into()), after(op.jf.into()))
        } else {
            program.before(after(0), code, op.k)
        };
    }
    program.load(ARGS, labels[0]);
    program.reversed.into_iter().rev().collect()
}

/// An instruction's place, counted from the end.
type Label = usize;

/// Built from the end, since BPF only jumps forward: every target exists before the jump to it.
#[derive(Default)]
struct Assembler {
    reversed: Vec<sock_filter>,
    returns: HashMap<u32, Label>,
}

impl Assembler {
    fn search(&mut self, ranges: &[(u32, Label)]) -> Label {
        if let [(_, code)] = ranges {
            return *code;
        }
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let above = self.search(high);
        let below = self.search(low);
        self.jump(BPF_JGE, high[0].0, above, below)
    }

    fn rule(&mut self, rule: &SyscallRule, unmatched: Label) -> Label {
        let matched = self.finish_with(rule.action);
        // A test that cannot change the answer is init's to make.
        if matched == unmatched {
            return matched;
        }
        rule.when.iter().rev().fold(matched, |passed, test| {
            let (arg, code) = match *test {
                Test::HasAny(arg, bits) => (arg, self.jump(BPF_JSET, bits, passed, unmatched)),
                Test::In(arg, mask, values) => {
                    let compare =
                        values.iter().fold(unmatched, |next, value| self.jump(BPF_JEQ, *value, passed, next));
                    (
                        arg,
                        if mask == u32::MAX {
                            compare
                        } else {
                            self.before(compare, BPF_ALU | BPF_AND, mask)
                        },
                    )
                }
            };
            self.load(ARGS + 8 * arg as u32, code)
        })
    }

    fn finish_with(&mut self, action: Action) -> Label {
        self.return_with(return_value(action))
    }

    fn return_with(&mut self, value: u32) -> Label {
        let label = self.returns.get(&value).copied().unwrap_or_else(|| self.emit(BPF_RET, value, 0, 0));
        self.returns.insert(value, label);
        label
    }

    fn load(&mut self, offset: u32, next: Label) -> Label {
        self.before(next, BPF_LD | BPF_W | BPF_ABS, offset)
    }

    /// An instruction that continues at `next`.
    fn before(&mut self, next: Label, code: u32, k: u32) -> Label {
        self.within(0, next);
        self.emit(code, k, 0, 0)
    }

    fn jump(&mut self, test: u32, k: u32, yes: Label, no: Label) -> Label {
        // One short of the longest jump, as bridging `no` moves `yes` further away.
        let yes = self.within(254, yes);
        let no = self.within(254, no);
        self.emit(BPF_JMP | test, k, self.distance(yes) as u8, self.distance(no) as u8)
    }

    /// `target`, or a long jump to it if it is further than `reach` from the next instruction.
    fn within(&mut self, reach: usize, target: Label) -> Label {
        match self.distance(target) {
            near if near <= reach => target,
            far => self.emit(BPF_JMP | BPF_JA, far as u32, 0, 0),
        }
    }

    fn distance(&self, target: Label) -> usize {
        self.reversed.len() - target - 1
    }

    fn emit(&mut self, code: u32, k: u32, jt: u8, jf: u8) -> Label {
        self.reversed.push(sock_filter { code: code as u16, jt, jf, k });
        self.reversed.len() - 1
    }
}
