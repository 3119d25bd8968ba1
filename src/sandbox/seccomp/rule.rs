//! What a rule says: which calls it matches, and what happens to them.

use nix::errno::Errno;

/// What happens to a call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Allow,
    /// The kernel returns this errno, or success for 0, and nothing is reported.
    Return(i32),
    Refuse(Errno),
    /// As `Refuse`, for a call that runtimes try and do without.
    RefuseProbe(Errno),
    /// Init counts the mapping's size as memory, then lets the call go on.
    CountMapping,
    /// Init supplies a file that it can measure.
    GiveMemfd,
    /// Init gives the run's own figures.
    AnswerSysinfo,
    /// Init lets the call go on if its second argument is a thread with the caller's own memory, and else refuses it.
    AllowWithinProcess,
    /// Init looks at the path, then lets the call go on.
    TracePath,
    /// Init renames a folder that an overlay would refuse to, and lets any other call go on.
    RenameFolder,
    /// Init changes the file's mode, less the setuid and setgid bits.
    DropSetId,
    /// Init asks the engine about the destination.
    AskEngine,
}

/// A test on the low 32 bits of an argument, which is all that the kernel reads of those we test.
#[derive(Debug, Clone, Copy)]
pub enum Test {
    /// The argument, under a mask, is one of these values.
    In(usize, u32, &'static [u32]),
    /// The argument has any of these bits.
    HasAny(usize, u32),
}

#[derive(Debug, Clone, Copy)]
pub struct SyscallRule {
    pub calls: &'static [&'static str],
    /// All must hold.
    pub when: &'static [Test],
    pub action: Action,
    pub why: &'static str,
}
