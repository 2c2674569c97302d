//! From the ratios of many rounds to one, with its interval and a verdict.
//!
//! Each round runs both policies back to back, in a random order. If they are
//! the same, each round's log ratio is then as likely to have either sign,
//! whatever else the machine does. That is all that Wilcoxon's signed-rank
//! interval assumes, and a stalled run moves it no more than any slow one.
//!
//! A comparison that runs until it is settled looks at its intervals several times, and each look is
//! one more chance to be misled. [`Looks`] divides the one error rate among them.

use std::fmt;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::median;

pub(super) const CONFIDENCE: f64 = 0.99;

/// The fewest rounds that can show a difference: 8 fall on the same side by
/// chance 0.8% of the time.
pub const MIN_ROUNDS: usize = 8;
/// The most rounds of a comparison.
pub const MAX_ROUNDS: usize = 1_000;

/// How B did against A.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// The whole interval is below 1, by more than the margin.
    Faster,
    /// The whole interval is above 1, by more than the margin.
    Slower,
    /// The whole interval is within the margin, on both sides of 1.
    Same,
    /// The interval reaches across an end of the margin, or there were fewer than [`MIN_ROUNDS`].
    /// See [`Row::rounds_to_settle`](crate::Row::rounds_to_settle).
    Inconclusive,
}

impl Verdict {
    pub(super) fn of([low, high]: [f64; 2], margin: f64) -> Self {
        let limit = 1.0 + margin;
        if high * limit < 1.0 {
            Self::Faster
        } else if low > limit {
            Self::Slower
        } else if low * limit >= 1.0 && high <= limit {
            Self::Same
        } else {
            Self::Inconclusive
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
            Self::Inconclusive => "inconclusive",
        })
    }
}

/// The looks that a comparison has had at its intervals, before its last.
///
/// The chance that any of several intervals misses is at most the sum of their error rates. The early
/// looks share half of the whole rate, and the last gets all that they have not used. So the interval
/// at which a comparison ends has [`CONFIDENCE`], wherever it ends.
#[derive(Default)]
pub(super) struct Looks {
    taken: usize,
}

impl Looks {
    /// The rounds after which there is a look. An interval narrows with the root of the rounds, so
    /// looks that came closer together would show little that is new. Before 12 rounds, even ratios
    /// that are all on one side are likelier by chance than an early look's error rate.
    const AFTER: [usize; 9] = [12, 20, 32, 50, 80, 128, 200, 320, 500];
    const EARLY_RATE: f64 = (1.0 - CONFIDENCE) / 2.0 / Self::AFTER.len() as f64;

    /// Takes a look, if one is due after this many rounds, and returns its error rate.
    pub(super) fn after(&mut self, rounds: usize) -> Option<f64> {
        Self::AFTER.contains(&rounds).then(|| {
            self.taken += 1;
            Self::EARLY_RATE
        })
    }

    /// The error rate of the last look.
    pub(super) fn last(&self) -> f64 {
        1.0 - CONFIDENCE - self.taken as f64 * Self::EARLY_RATE
    }
}

/// About how many rounds in all would settle an inconclusive verdict, if the ratio stays where it is
/// and the interval narrows with the root of the rounds. `None` if the ratio is on the margin itself.
pub(super) fn rounds_to_settle(
    ratio: f64,
    [low, high]: [f64; 2],
    rounds: usize,
    margin: f64,
) -> Option<u64> {
    let room = (ratio.ln().abs() - margin.ln_1p()).abs();
    let half_width = (high / low).ln() / 2.0;
    let needed = rounds as f64 * (half_width / room).powi(2);
    let least = MIN_ROUNDS.max(rounds.saturating_add(1)) as u64;
    needed.is_finite().then(|| least.max(needed.ceil() as u64))
}

/// The typical ratio (by Hodges and Lehmann) and an interval that misses as often as `error_rate`.
/// Both are read from the sorted geometric means of all pairs of rounds.
pub(super) fn estimate(ratios: &[f64], error_rate: f64) -> (f64, [f64; 2]) {
    let pairs = |first: usize| {
        ratios[first..]
            .iter()
            .map(move |b| (ratios[first] * b).sqrt())
    };
    let mut means = Vec::from_iter((0..ratios.len()).flat_map(pairs));
    means.sort_by(f64::total_cmp);

    // If there is no difference, the number of means below 1 is about normal, around half of them
    // and with this deviation. The interval leaves out as many at each end as chance could put there.
    let (rounds, count) = (ratios.len() as f64, means.len() as f64);
    let deviation = (count * (2.0 * rounds + 1.0) / 12.0).sqrt();
    let deviations = Normal::standard().inverse_cdf(1.0 - error_rate / 2.0);
    let outside = (count / 2.0 - deviations * deviation - 0.5).max(0.0) as usize;
    let interval = [means[outside], means[means.len() - 1 - outside]];
    (median(means), interval)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ERROR_RATE: f64 = 1.0 - CONFIDENCE;

    /// The ratios of a B that costs `factor` times A. One run in ten stalls, and all vary by up to
    /// `noise`.
    fn ratios(factor: f64, noise: f64) -> impl Iterator<Item = f64> {
        let mut random = fastrand::Rng::with_seed(7);
        let mut run =
            move || (1.0 + noise * random.f64()) * if random.u8(..10) == 0 { 5.0 } else { 1.0 };
        std::iter::repeat_with(move || factor * run() / run())
    }

    /// How often 1,000 comparisons with no margin get `wanted`.
    fn count(wanted: Verdict, rounds: usize, factor: f64, noise: f64) -> usize {
        let mut ratios = ratios(factor, noise);
        let mut compare = || {
            let ratios = Vec::from_iter(ratios.by_ref().take(rounds));
            Verdict::of(estimate(&ratios, ERROR_RATE).1, 0.0)
        };
        (0..1_000).filter(|_| compare() == wanted).count()
    }

    #[test]
    fn noise_alone_seldom_makes_a_difference_even_with_no_margin() {
        for rounds in [MIN_ROUNDS, 12, 31] {
            let open = count(Verdict::Inconclusive, rounds, 1.0, 2.0);
            assert!(open >= 980, "{open} at {rounds} rounds");
        }
    }

    #[test]
    fn the_looks_together_keep_to_the_error_rate() {
        for last_round in MIN_ROUNDS..=MAX_ROUNDS {
            let mut looks = Looks::default();
            let early: f64 = (1..last_round).filter_map(|n| looks.after(n)).sum();
            assert!((early + looks.last() - ERROR_RATE).abs() < 1e-12);
            // The widest interval misses when all rounds fall on one side.
            assert!(0.5_f64.powi(last_round as i32 - 1) <= looks.last());
        }
        assert!(0.5_f64.powi(Looks::AFTER[0] as i32 - 1) <= Looks::EARLY_RATE);
    }

    #[test]
    #[ignore = "a long simulation, for the figures in docs/benchmarks.md"]
    fn simulated_comparisons_keep_to_the_error_rate_only_with_few_looks() {
        let mut ratios = ratios(1.0, 0.2);
        let (mut with_looks, mut with_every_round) = (0, 0);
        for _ in 0..5_000 {
            let ratios = Vec::from_iter(ratios.by_ref().take(100));
            let misleads = |rounds: usize, error_rate| {
                Verdict::of(estimate(&ratios[..rounds], error_rate).1, 0.0) != Verdict::Inconclusive
            };
            let mut looks = Looks::default();
            let early = (1..100).any(|n| looks.after(n).is_some_and(|rate| misleads(n, rate)));
            with_looks += u32::from(early || misleads(100, looks.last()));
            with_every_round += u32::from((MIN_ROUNDS..=100).any(|n| misleads(n, ERROR_RATE)));
        }
        println!("false verdicts in 5,000: {with_looks}, or {with_every_round} with every round");
        assert!(with_looks <= 50 && with_every_round > 50);
    }

    #[test]
    #[ignore = "a long simulation, for the figures in docs/benchmarks.md"]
    fn the_rounds_to_settle_are_enough_more_often_than_not() {
        let (mut open, mut settled) = (0, 0);
        for factor in [1.0, 1.08, 1.15] {
            let mut ratios = ratios(factor, 0.2);
            let mut compare = |n| estimate(&Vec::from_iter(ratios.by_ref().take(n)), ERROR_RATE);
            let is_open = |interval| Verdict::of(interval, 0.03) == Verdict::Inconclusive;
            for rounds in [8, 12, 31].repeat(400) {
                let (ratio, interval) = compare(rounds);
                let needed = rounds_to_settle(ratio, interval, rounds, 0.03);
                if let Some(needed @ ..=1_000) = needed.filter(|_| is_open(interval)) {
                    open += 1;
                    settled += u32::from(!is_open(compare(needed as usize).1));
                }
            }
        }
        println!("settled at the second try: {settled} of {open}");
        assert!(2 * settled > open);
    }

    #[test]
    fn the_rounds_to_settle_go_with_the_square_of_the_width() {
        let around = |ratio: f64, width: f64| {
            rounds_to_settle(ratio, [ratio / width, ratio * width], 10, 0.03).unwrap()
        };
        // The interval is 2.5 times too wide: for the margin, then for the room beyond it.
        assert_eq!(around(1.0, 1.03_f64.powf(2.5)), 63);
        assert_eq!(around(1.03 * 1.1, 1.1_f64.powf(2.5)), 63);
        assert_eq!(around(1.0 / 1.03 / 1.1, 1.1_f64.powf(2.5)), 63);
        assert_eq!(rounds_to_settle(1.0, [0.9, 1.1], 10, 0.0), None);
    }

    #[test]
    fn a_difference_is_found_in_its_direction() {
        assert!(count(Verdict::Slower, 31, 1.2, 0.1) > 600);
        assert!(count(Verdict::Faster, 31, 0.8, 0.1) > 600);
        assert_eq!(count(Verdict::Faster, 31, 1.2, 0.1), 0);
    }

    #[test]
    fn the_interval_matches_the_signed_rank_table() {
        // At 12 rounds and 99%, the table leaves 7 of the 78 means out on each
        // side. The normal curve is a little more careful, and leaves out 5.
        let ratios = Vec::from_iter((0..12).map(|power| f64::from(1 << power).powi(2)));
        let (ratio, [low, high]) = estimate(&ratios, ERROR_RATE);
        assert_eq!([low, ratio, high].map(f64::log2), [3.0, 11.0, 19.0]);
    }

    #[test]
    fn the_margin_is_the_same_in_both_directions() {
        assert_eq!(Verdict::of([1.02, 1.5], 0.03), Verdict::Inconclusive);
        assert_eq!(Verdict::of([1.04, 1.5], 0.03), Verdict::Slower);
        assert_eq!(Verdict::of([0.5, 1.0 / 1.02], 0.03), Verdict::Inconclusive);
        assert_eq!(Verdict::of([0.5, 1.0 / 1.04], 0.03), Verdict::Faster);
    }

    #[test]
    fn same_needs_the_whole_interval_within_the_margin() {
        assert_eq!(Verdict::of([1.0 / 1.02, 1.02], 0.03), Verdict::Same);
        assert_eq!(Verdict::of([1.01, 1.02], 0.03), Verdict::Same);
        for interval in [[1.0 / 1.04, 1.0], [1.0, 1.04], [0.05, 11.8]] {
            assert_eq!(Verdict::of(interval, 0.03), Verdict::Inconclusive);
        }
    }
}
