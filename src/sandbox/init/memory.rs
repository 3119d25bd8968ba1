//! What a run's memory comes to without a cgroup.
//!
//! Each sample adds up the most that the run can be holding, which is quick. Only when that passes the limit are the
//! slow, true figures read. Memory that can be neither measured nor bounded is refused by the seccomp filter.
//! File-backed pages are left out, as the kernel can drop them.

use std::io;
use std::time::{Duration, Instant};

use super::mappings::Mappings;
use super::memfds::Memfds;
use super::processes::{MAX_EXIT_TIME, Member};
use super::root::scratch_usage;
use super::sockets::{self, Census};
use crate::sys::process::share_memory;

const KIB: u64 = 1024;

/// What a pipe holds, and what it holds once the user's shared allowance is spent.
const PIPE: u64 = 64 * KIB;
const SMALL_PIPE: u64 = 8 * KIB;

/// Descriptors that are not counted as full pipes, since most are not.
const FREE_PIPES: u64 = 512;

const INODE: u64 = KIB;

/// Reading true figures only for the report takes one part of the time in so many, while sizes change and while not.
const BUSY_SHARE: u32 = 10;
const IDLE_SHARE: u32 = 100;

#[derive(Default)]
pub struct Gauge {
    pub mappings: Mappings,
    pub memfds: Memfds,
    last_exact: Option<Exact>,
    /// Since when each sample that was near the limit has found a process exiting.
    exiting_since: Option<Instant>,
}

pub struct Reading {
    /// What is held against the limit: the most that the run can have.
    pub charged: u64,
    /// What it is known to have.
    pub used: u64,
}

/// Resident bytes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Pages {
    private: u64,
    shared: u64,
}

struct Exact {
    pages: Pages,
    /// The quick figures of the same sample.
    quick: Pages,
    ended: Instant,
    took: Duration,
}

impl Gauge {
    pub fn measure(&mut self, members: &[Member], open_files: u64, limit: u64) -> io::Result<Reading> {
        let scratch = scratch_usage()?;
        let in_scratch = (scratch.blocks() - scratch.blocks_free()) * scratch.fragment_size();
        let inodes = (scratch.files() - scratch.files_free()) * INODE;
        let files = in_scratch + inodes + self.memfds.measure()?.unwrap_or(limit);
        let mapped = self.mappings.measure(members);
        let socket_count = sockets::count()?;
        let quick = Pages::sum(members.iter().map(resident));

        let charged = files + quick.private + mapped + sockets::at_most(socket_count) + pipes(open_files);
        if charged <= limit {
            self.exiting_since = None;
            let pages = self.pages_for_report(members, quick);
            return Ok(Reading { charged, used: files + pages.private + pages.shared.min(mapped) });
        }

        let mapped = self.mappings.touched_at_most(mapped, in_scratch)?;
        let sockets = Census::take(members, socket_count, limit.saturating_sub(files + mapped))?;
        let descriptors = open_files.min(sockets.other_descriptors.unwrap_or(open_files));
        let unseen = if self.excuses_exit(members) { 0 } else { sockets.unseen + pipes(descriptors) };
        let fixed = files + mapped + sockets.bytes + unseen;
        let pages = self.read_exact(members, quick, limit.saturating_sub(fixed));
        let used = files + sockets.bytes + pages.private + pages.shared.min(mapped);
        Ok(Reading { charged: fixed + pages.private, used })
    }

    /// An exiting process hides its descriptors while it closes them, so they would all count as full.
    fn excuses_exit(&mut self, members: &[Member]) -> bool {
        let is_exiting = |member: &Member| !member.status.state.starts_with('Z') && member.has_exited();
        if !members.iter().any(is_exiting) {
            self.exiting_since = None;
            return false;
        }
        self.exiting_since.get_or_insert_with(Instant::now).elapsed() < MAX_EXIT_TIME
    }

    /// Never more than the run has had, as the sum of a parent's and its forks' quick figures would be.
    fn pages_for_report(&mut self, members: &[Member], quick: Pages) -> Pages {
        if members.len() < 2 {
            return quick;
        }
        let is_recent = |last: &&Exact| {
            last.ended.elapsed() < last.took * if last.quick == quick { IDLE_SHARE } else { BUSY_SHARE }
        };
        match self.last_exact.as_ref().filter(is_recent) {
            None => self.read_exact(members, quick, u64::MAX),
            Some(last) => Pages {
                private: last.pages.private.min(quick.private).max(largest(members)),
                shared: last.pages.shared.min(quick.shared),
            },
        }
    }

    /// Stops once the private pages pass `enough`, since the run goes on growing while the rest are read.
    fn read_exact(&mut self, members: &[Member], quick: Pages, enough: u64) -> Pages {
        let started = Instant::now();
        let total = |shares: &[(&Member, Pages)]| Pages::sum(shares.iter().map(|(_, pages)| *pages));
        // The share of one that exits meanwhile passes to those read after it, and would count twice.
        let is_live = |(member, _): &(&Member, Pages)| !member.has_exited();
        let mut shares = Vec::new();
        // A fork shows its parent's pages again, and a vfork child has the very same ones.
        for member in members.iter().filter(|member| !share_memory(member.status.pid, member.status.ppid)) {
            shares.push((member, proportional(member)));
            if total(&shares).private > enough {
                shares.retain(is_live);
                if total(&shares).private > enough {
                    return total(&shares);
                }
            }
        }
        shares.retain(is_live);
        let pages = total(&shares);
        self.last_exact = Some(Exact { pages, quick, ended: Instant::now(), took: started.elapsed() });
        pages
    }
}

impl Pages {
    fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            private: sum.private + one.private,
            shared: sum.shared + one.shared,
        })
    }
}

/// The private memory of the process that has most.
pub fn largest(members: &[Member]) -> u64 {
    members.iter().map(|member| resident(member).private).max().unwrap_or(0)
}

fn resident(Member { status, .. }: &Member) -> Pages {
    Pages {
        private: [status.rssanon, status.vmswap, status.vmpte].into_iter().flatten().sum::<u64>() * KIB,
        shared: status.rssshmem.unwrap_or(0) * KIB,
    }
}

fn proportional(member: &Member) -> Pages {
    // It has made itself non-dumpable, or has exited.
    let Ok(rollup) = member.process.smaps_rollup() else { return resident(member) };
    let field =
        |name| rollup.memory_map_rollup.iter().filter_map(|map| map.extension.map.get(name)).sum::<u64>();
    Pages {
        private: field("Pss_Anon") + field("SwapPss") + member.status.vmpte.unwrap_or(0) * KIB,
        shared: field("Pss_Shmem"),
    }
}

/// The most that the run's pipes can hold, if so many descriptors are pipes.
fn pipes(descriptors: u64) -> u64 {
    let small = descriptors * SMALL_PIPE;
    if descriptors <= FREE_PIPES {
        return small;
    }
    let setting = std::fs::read_to_string("/proc/sys/fs/pipe-user-pages-soft").unwrap_or_default();
    // 0 means that there is no bound.
    let pages = setting.trim().parse::<u64>().ok().filter(|pages| *pages > 0).unwrap_or(u64::MAX);
    small + descriptors.min(pages / 16).saturating_sub(FREE_PIPES) * (PIPE - SMALL_PIPE)
}
