//! Each limit holds over the whole process tree, and says which policy line raises it.

mod admission;
#[cfg(feature = "http")]
mod callers;
mod cpu;
mod disk;
mod memory;
mod processes;
mod templates;
