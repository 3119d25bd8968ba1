//! A run's own time: its wall time, less what it spent waiting for a core.

use std::time::Duration;

use tokio::time::Instant;

use crate::sandbox::Activity;

/// Between samples. Most runs have ended before the first.
const MAX_PAUSE: Duration = Duration::from_millis(50);
const MIN_PAUSE: Duration = Duration::from_millis(5);

pub struct OwnTime {
    pub used: Duration,
    sampled: Instant,
    cpu_time: Duration,
}

impl OwnTime {
    pub fn new(start: Instant) -> Self {
        Self { used: Duration::ZERO, sampled: start, cpu_time: Duration::ZERO }
    }

    /// The wait for the next sample.
    pub fn pause(&self, limit: Duration) -> Duration {
        limit.saturating_sub(self.used).clamp(MIN_PAUSE, MAX_PAUSE)
    }

    /// Counts the time since the last sample: all of it if the run is asleep, and else only what it computed.
    pub fn add(&mut self, activity: Activity, now: Instant) {
        let computed = activity.cpu_time.saturating_sub(self.cpu_time);
        // If we were held up ourselves, the run may have been waiting for us to read its output.
        let slept = if activity.is_runnable { Duration::ZERO } else { 2 * MAX_PAUSE };
        self.used += (computed + slept).min(now - self.sampled);
        self.sampled = now;
        self.cpu_time = activity.cpu_time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of one sample, in milliseconds.
    fn counted(wall: u64, cpu: u64, is_runnable: bool) -> u128 {
        let start = Instant::now();
        let mut time = OwnTime::new(start);
        let activity = Activity { cpu_time: Duration::from_millis(cpu), is_runnable };
        time.add(activity, start + Duration::from_millis(wall));
        time.used.as_millis()
    }

    #[test]
    fn sleep_and_work_count_but_waiting_for_a_core_does_not() {
        assert_eq!(counted(50, 0, false), 50);
        assert_eq!(counted(50, 50, true), 50);
        assert_eq!(counted(50, 10, true), 10);
    }

    #[test]
    fn neither_several_cores_nor_a_late_sample_count_against_the_run() {
        assert_eq!(counted(50, 200, true), 50);
        assert_eq!(counted(5000, 0, false), 100);
    }
}
