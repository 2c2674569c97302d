//! Whether any G hogs its P, for a policy that preempts nothing but hogs.
//!
//! That a slice lasts long proves little. On an overloaded machine the kernel keeps taking cores from
//! Ms, for milliseconds at a time. Preempting their Gs then gains nothing, and stops handlers that are
//! nearly done or hold locks. So a hog is known by the CPU time that it uses in one slice.
//!
//! Hogs that are preempted often have short slices, and so cannot be told from other Gs. They are
//! therefore remembered for a while, and for longer each time that one is found again at once.

use std::time::{Duration, Instant};

/// A slice is a hog's if it uses this much CPU time after it was first found to be long. As a rule it
/// has used as much again by then.
const HOG_CPU: Duration = Duration::from_micros(500);
const SHORTEST_MEMORY: Duration = Duration::from_millis(3);
const LONGEST_MEMORY: Duration = Duration::from_millis(100);

/// What is known of the CPU time of one M's slice.
#[derive(Default)]
pub(super) struct SliceCpu {
    at_first_look: Option<Duration>,
}

impl SliceCpu {
    /// Call it each time that the slice is found to be long, with the CPU time of the M's thread. Where
    /// the system does not tell that, every long slice is a hog's.
    pub(super) fn shows_hog(&mut self, cpu: Option<Duration>) -> bool {
        cpu.is_none_or(|cpu| cpu.saturating_sub(*self.at_first_look.get_or_insert(cpu)) >= HOG_CPU)
    }
}

/// When a hog was last seen, and for how long that counts.
#[derive(Default)]
pub(super) struct HogMemory(Option<(Instant, Duration)>);

impl HogMemory {
    pub(super) fn note_hog(&mut self, now: Instant) {
        let span = match self.0 {
            Some((seen, span)) if now - seen < span => span,
            Some((seen, span)) if now - seen < span + SHORTEST_MEMORY => {
                LONGEST_MEMORY.min(2 * span)
            }
            _ => SHORTEST_MEMORY,
        };
        self.0 = Some((now, span));
    }

    pub(super) fn has_hogs(&self, now: Instant) -> bool {
        self.0.is_some_and(|(seen, span)| now - seen < span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_thread_that_waits_for_a_core_is_no_hog() {
        let mut slice = SliceCpu::default();
        let readings = [7 * MS, 7 * MS, 7 * MS + MS / 10, 8 * MS];
        let verdicts = readings.map(|cpu| slice.shows_hog(Some(cpu)));
        assert_eq!(verdicts, [false, false, false, true]);
        assert!(SliceCpu::default().shows_hog(None));
    }

    /// The share of ten seconds, in percent, for which hogs are remembered, if one is found `after`
    /// this many milliseconds whenever none is.
    fn share_remembered(after: u32) -> usize {
        let (start, mut memory, mut without) = (Instant::now(), HogMemory::default(), 0);
        let is_remembered = |&now: &Instant| {
            without += u32::from(!memory.has_hogs(now));
            if without > after {
                memory.note_hog(now);
                without = 0;
            }
            memory.has_hogs(now)
        };
        let times = (0..10_000).map(|millis| start + millis * MS);
        times.filter(is_remembered).count() / 100
    }

    #[test]
    fn hogs_that_stay_are_remembered_for_long_and_a_rare_one_is_not() {
        assert!(share_remembered(2) >= 97);
        assert!(share_remembered(30) <= 10);
    }
}
