//! A figure of the user's own.

/// A figure by which policies are judged: its unit, and which way is better.
///
/// See [`Lab::measure`](crate::Lab::measure).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measure {
    pub(super) unit: String,
    pub(super) higher_is_better: bool,
}

/// A reading of zero has no ratio to another, so it counts as this many times smaller.
const MAX_RATIO: f64 = 1e4;

impl Measure {
    /// A cost, such as `"ms, p99"`.
    pub fn lower_is_better(unit: impl Into<String>) -> Self {
        Self {
            unit: unit.into(),
            higher_is_better: false,
        }
    }

    /// A gain, such as `"req/s"`. Its cost is its inverse.
    pub fn higher_is_better(unit: impl Into<String>) -> Self {
        Self {
            unit: unit.into(),
            higher_is_better: true,
        }
    }

    /// B's cost over A's, from two readings that are not negative.
    pub(super) fn ratio(&self, a: f64, b: f64) -> f64 {
        if a == b {
            return 1.0;
        }
        let ratio = if self.higher_is_better { a / b } else { b / a };
        ratio.abs().clamp(1.0 / MAX_RATIO, MAX_RATIO)
    }
}

impl From<crate::Metric> for Measure {
    fn from(metric: crate::Metric) -> Self {
        Self {
            unit: metric.to_string(),
            higher_is_better: metric.higher_is_better(),
        }
    }
}
