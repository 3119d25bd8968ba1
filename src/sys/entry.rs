//! How our programs start: their entry points, and the arguments and environment that they were given.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Defines `start_again()`, a command that starts this program as `$name`. That calls `$entry`, which never
/// returns, in place of `main`.
///
/// Any program that links this crate can then serve as its own launcher, with nothing to call first.
macro_rules! divert_main {
    ($name:expr, $entry:path) => {
        pub(super) fn start_again() -> std::process::Command {
            #[allow(unsafe_code)]
            #[unsafe(link_section = ".init_array")]
            static DIVERT_MAIN: extern "C" fn(std::ffi::c_int, *const *const std::ffi::c_char) = divert;

            #[allow(unsafe_code)]
            extern "C" fn divert(argc: std::ffi::c_int, argv: *const *const std::ffi::c_char) {
                // SAFETY: glibc passes the arguments of `main` to each function in `.init_array`.
                if unsafe { $crate::sys::entry::started_as($name, argc, argv) } {
                    $entry()
                }
            }

            // Unlike `#[used]`, this keeps the entry only in a program that can start it.
            std::hint::black_box(&DIVERT_MAIN);
            $crate::sys::entry::this_program($name)
        }
    };
}
pub(crate) use divert_main;

/// Links the unwinder into a program. Loading it as `libgcc_s` takes a fifth of the start of a small one.
#[doc(hidden)]
#[macro_export]
macro_rules! link_unwinder {
    () => {
        #[allow(unsafe_code)]
        #[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
        unsafe extern "C" {}
    };
}

/// Defines the C `main` of a `no_main` program. Rust's own first reads `/proc/self/maps`, only to name a stack overflow.
#[doc(hidden)]
#[macro_export]
macro_rules! plain_main {
    ($main:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        extern "C" fn main() -> std::ffi::c_int {
            $crate::cli::run_as_main($main)
        }
    };
}

/// Does the rest of what Rust's own `main` does around `main`, and exits.
pub fn run_as_main(main: fn() -> u8) -> ! {
    // SAFETY: these calls take integers and a C string, and SIG_IGN installs no handler.
    unsafe {
        // The next file that is opened must not take the place of a closed standard stream.
        for stream in 0..3 {
            if libc::fcntl(stream, libc::F_GETFD) == -1
                && libc::open(c"/dev/null".as_ptr(), libc::O_RDWR) != stream
            {
                libc::abort();
            }
        }
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
    }
    std::process::exit(std::panic::catch_unwind(main).unwrap_or(101).into())
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
compile_error!("sandboxd needs Linux and glibc");

/// Whether the only argument is `name`. Never true of a setuid program, whose caller picks the arguments.
///
/// # Safety
/// `argv` holds `argc` C strings.
pub unsafe fn started_as(name: &CStr, argc: c_int, argv: *const *const c_char) -> bool {
    // SAFETY: `argv[0]` is read only when `argc` says it exists; getauxval has no preconditions.
    unsafe { argc == 1 && CStr::from_ptr(*argv) == name && libc::getauxval(libc::AT_SECURE) == 0 }
}

/// This program as `name`, in the root folder and with no environment.
pub fn this_program(name: &CStr) -> Command {
    // This link leads to the running program even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(OsStr::from_bytes(name.to_bytes())).env_clear().current_dir("/");
    command
}

/// Where exec put the text of the arguments and, after it, that of the environment.
pub struct StartStrings {
    start: *mut u8,
    arguments_size: usize,
    size: usize,
    name: &'static CStr,
}

impl StartStrings {
    /// `None` if `name` would not fit in place of the arguments, or if the kernel did not lay them out.
    pub fn to_replace_with(name: &'static CStr) -> Option<Self> {
        unsafe extern "C" {
            static program_invocation_name: *mut u8;
        }
        // SAFETY: glibc sets this to `argv[0]` before `main`; getauxval has no preconditions.
        let (start, end) = unsafe { (program_invocation_name, libc::getauxval(libc::AT_EXECFN)) };
        // The program's path is the last string on the stack.
        let size = (end as usize).checked_sub(start.addr())?;
        let arguments_size = std::env::args_os().map(|argument| argument.len() + 1).sum();
        let fits = name.count_bytes() + 1 < arguments_size && arguments_size <= size;
        fits.then_some(Self { start, arguments_size, size, name })
    }

    /// Erases them in a forked child, which then shows only the name in `/proc`.
    pub fn replace_in_child(self) {
        // SAFETY: a forked child has one thread, and std keeps no reference to these strings. All writes are
        // within `size`, which is a part of the stack above every frame.
        unsafe {
            libc::clearenv();
            self.start.write_bytes(0, self.size);
            self.start.copy_from(self.name.as_ptr().cast(), self.name.count_bytes());
            // If the last byte is not NUL, /proc/PID/cmdline ends at the first one, and so hides the old length.
            self.start.add(self.arguments_size - 1).write(b' ');
        }
    }
}
