//! How long runnable Gs wait for a P.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Bucket `n` ends at 2ⁿ µs, so these hold any `u32` of microseconds.
const BUCKETS: usize = 33;

/// Counts of times, in buckets that double from 1 µs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum_micros: u64,
}

impl Histogram {
    pub(crate) const EMPTY: Self = Self {
        counts: [0; BUCKETS],
        sum_micros: 0,
    };

    /// How many times it holds.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_micros)
    }

    /// Each bucket's upper end, and how many times are above the last bucket's
    /// and no greater than that.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + use<> {
        let ends = (0..).map(|bucket| Duration::from_micros(1 << bucket));
        self.counts.into_iter().zip(ends).map(|(n, end)| (end, n))
    }

    /// The end of the first bucket by which this share of the times, from 0 to
    /// 1, has been counted. `None` if there are none, or the share is above 1.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (wanted, mut seen) = (share * self.count() as f64, 0);
        self.buckets().find_map(|(end, count)| {
            seen += count;
            (count > 0 && seen as f64 >= wanted).then_some(end)
        })
    }
}

/// One P's share of a [`Histogram`].
pub(crate) struct AtomicHistogram {
    counts: [AtomicU64; BUCKETS],
    sum_micros: AtomicU64,
}

impl AtomicHistogram {
    pub(crate) fn new() -> Box<Self> {
        Box::new(Self {
            counts: [const { AtomicU64::new(0) }; BUCKETS],
            sum_micros: AtomicU64::new(0),
        })
    }

    pub(super) fn add(&self, micros: u32) {
        let bucket = u64::from(micros).next_power_of_two().trailing_zeros();
        self.counts[bucket as usize].fetch_add(1, Relaxed);
        self.sum_micros.fetch_add(micros.into(), Relaxed);
    }

    pub(crate) fn add_to(&self, total: &mut Histogram) {
        for (total, count) in total.counts.iter_mut().zip(&self.counts) {
            *total += count.load(Relaxed);
        }
        total.sum_micros += self.sum_micros.load(Relaxed);
    }
}
