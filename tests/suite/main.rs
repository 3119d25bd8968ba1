//! The integration tests. They drive the real programs and runtimes, as whoever starts them.
//!
//! No test skips itself. One with a special need sits in a module named for that need, at any depth, and fails
//! without it; `tests/run-suite` selects by these names:
//!
//! | Module         | Needs                                                             |
//! |----------------|-------------------------------------------------------------------|
//! | `as_root::`    | root                                                              |
//! | `as_user::`    | any user but root                                                 |
//! | `cgroup::`     | a delegated cgroup, named by `SANDBOXD_TEST_CGROUP`               |
//! | `watchdog::`   | no such cgroup                                                    |
//! | `toolchains::` | what the guests lack: Go, gcc, make, git, node and the MCP SDKs   |
//! | `checkout::`   | Cargo and the source tree                                         |
//! | `online::`     | the package registries                                            |

mod support;

#[cfg(feature = "http")]
mod agent;
mod bridge;
#[cfg(feature = "http")]
mod cluster;
mod control;
mod daemon;
#[cfg(feature = "http")]
mod dashboard;
mod denials;
mod dev;
mod docs;
mod doctor;
mod drafts;
#[cfg(feature = "http")]
mod e2b;
mod endings;
mod examples;
mod exec;
mod faults;
mod files;
mod grading;
mod handlers;
mod handover;
mod history;
#[cfg(feature = "http")]
mod http;
mod images;
mod input;
mod install;
mod isolation;
mod layers;
mod learn;
mod library;
mod limits;
mod live_output;
mod network;
mod notebook;
mod packages;
mod parked;
mod policies;
mod programs;
mod protocol;
#[cfg(feature = "http")]
mod released;
mod run;
mod runtimes;
mod scripts;
mod sessions;
mod soak;
mod status;
mod upstream;
mod views;
#[cfg(feature = "http")]
mod wheel;
mod workspaces;
