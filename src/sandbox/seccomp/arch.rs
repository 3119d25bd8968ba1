//! The architectures, and their numbers for system calls.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// AUDIT_ARCH_* of linux/audit.h.
    pub fn audit_id(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }

    /// `None` for a call that only the other architecture has.
    pub fn number(self, name: &str) -> Option<u32> {
        match self {
            Self::X86_64 => name.parse().ok().map(|call: syscalls::x86_64::Sysno| call.id() as u32),
            Self::Aarch64 => name.parse().ok().map(|call: syscalls::aarch64::Sysno| call.id() as u32),
        }
    }

    pub fn name(self, number: u32) -> Option<&'static str> {
        match self {
            Self::X86_64 => syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name()),
            Self::Aarch64 => syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name()),
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("sandboxd has seccomp tables for x86_64 and aarch64 only");
