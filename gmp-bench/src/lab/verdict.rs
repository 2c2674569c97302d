//! From the ratios of many rounds to one, with its interval and a verdict.
//!
//! Each round runs both policies back to back, in a random order. If they are
//! the same, each round's log ratio is then as likely to have either sign,
//! whatever else the machine does. That is all that Wilcoxon's signed-rank
//! interval assumes, and a stalled run moves it no more than any slow one.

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
    /// No difference beyond the margin was shown. A wide interval may hide one.
    Same,
}

impl Verdict {
    pub(super) fn of([low, high]: [f64; 2], margin: f64) -> Self {
        if high * (1.0 + margin) < 1.0 {
            Self::Faster
        } else if low > 1.0 + margin {
            Self::Slower
        } else {
            Self::Same
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
        })
    }
}

/// The typical ratio (by Hodges and Lehmann) and its interval. Both are read
/// from the sorted geometric means of all pairs of rounds.
pub(super) fn estimate(ratios: &[f64]) -> (f64, [f64; 2]) {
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
    let deviations = Normal::standard().inverse_cdf(CONFIDENCE.midpoint(1.0));
    let outside = (count / 2.0 - deviations * deviation - 0.5).max(0.0) as usize;
    let interval = [means[outside], means[means.len() - 1 - outside]];
    (median(means), interval)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often 1,000 comparisons of a B that costs `factor` times A get
    /// `wanted`. One run in ten stalls, and all vary by up to `noise`.
    fn count(wanted: Verdict, rounds: usize, factor: f64, noise: f64) -> usize {
        let mut random = fastrand::Rng::with_seed(7);
        let mut run =
            || (1.0 + noise * random.f64()) * if random.u8(..10) == 0 { 5.0 } else { 1.0 };
        let mut compare = || {
            let ratios = Vec::from_iter((0..rounds).map(|_| factor * run() / run()));
            Verdict::of(estimate(&ratios).1, 0.0)
        };
        (0..1_000).filter(|_| compare() == wanted).count()
    }

    #[test]
    fn noise_alone_seldom_makes_a_difference_even_with_no_margin() {
        for rounds in [MIN_ROUNDS, 12, 31] {
            let same = count(Verdict::Same, rounds, 1.0, 2.0);
            assert!(same >= 980, "{same} at {rounds} rounds");
        }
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
        let (ratio, [low, high]) = estimate(&ratios);
        assert_eq!([low, ratio, high].map(f64::log2), [3.0, 11.0, 19.0]);
    }

    #[test]
    fn the_margin_is_the_same_in_both_directions() {
        assert_eq!(Verdict::of([1.02, 1.5], 0.03), Verdict::Same);
        assert_eq!(Verdict::of([1.04, 1.5], 0.03), Verdict::Slower);
        assert_eq!(Verdict::of([0.5, 1.0 / 1.02], 0.03), Verdict::Same);
        assert_eq!(Verdict::of([0.5, 1.0 / 1.04], 0.03), Verdict::Faster);
    }
}
