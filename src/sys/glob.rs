//! The shell's patterns for names.

use std::ffi::CStr;

/// See fnmatch(3).
pub fn matches(pattern: &CStr, name: &CStr) -> bool {
    // SAFETY: both strings end in NUL, and fnmatch only reads them.
    unsafe { libc::fnmatch(pattern.as_ptr(), name.as_ptr(), 0) == 0 }
}
