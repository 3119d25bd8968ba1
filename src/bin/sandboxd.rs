//! The `sandboxd` program.

sandboxd::link_unwinder!();

fn main() -> std::process::ExitCode {
    sandboxd::cli::daemon_main().into()
}
