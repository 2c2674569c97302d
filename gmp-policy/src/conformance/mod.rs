//! Puts a policy through random histories, from one test.
//!
//! ```
//! use gmp_policy::GlobalFifo;
//! use gmp_policy::conformance::Conformance;
//!
//! Conformance::new(GlobalFifo::new).starvation_bound(1).cases(20).assert();
//! ```
//!
//! Each case is a [simulation](crate::sim) with random goroutines, groups, costs
//! and resizes on up to eight Ps. [`Check`] lists what must hold. A case that fails
//! is cut down until no one step can be taken out of it, and shown with its seed
//! and its history.
//!
//! Some checks are made only if the policy's author claims them, each in cases of its own:
//! [starvation](Conformance::starvation_bound), [shares](Conformance::shares_within),
//! [caps](Conformance::caps_within), and [an urgent G's wait](Conformance::urgent_wait).
//!
//! The cases run on one thread, so they find mistakes of logic, and not races
//! between two calls into the policy.

mod case;
mod contests;
mod shrink;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use gmp_core::Policy;

use self::case::Case;
use self::contests::{Contest, Rivals};
pub use crate::sim::Check;
use crate::sim::driver::{AuditOptions, Claim, Driver};
use crate::sim::{Fault, VirtualG};

/// The lines that a failure shows from each end of a long history.
const SHOWN_LINES: usize = 30;

/// The checks of one policy.
#[must_use = "it checks nothing until `assert` or `run`"]
pub struct Conformance<Make> {
    make: Make,
    first_seed: u64,
    cases: u64,
    starvation_bound: Option<u32>,
    share_tolerance: Option<f64>,
    cap_tolerance: Option<f64>,
    urgent_wait: Option<Duration>,
    urgent_wait_at_checkpoints: Option<Duration>,
    urgent_percentile: u32,
}

impl<Pol: Policy<VirtualG>, Make: Fn() -> Pol> Conformance<Make> {
    /// `make` gives a new policy with empty queues for each case.
    pub fn new(make: Make) -> Self {
        Self {
            make,
            first_seed: 0,
            cases: 400,
            starvation_bound: None,
            share_tolerance: None,
            cap_tolerance: None,
            urgent_wait: None,
            urgent_wait_at_checkpoints: None,
            urgent_percentile: 100,
        }
    }

    /// Claims that a runnable G waits at most this many time slices for each G
    /// that is alive. One FIFO queue has 1, and Go's order 61. Without a claim,
    /// starvation is not checked.
    ///
    /// A slice counts as at least 1 ms and at most 1 s. The cases run for twice the bound, so a
    /// huge claim takes a long time to check.
    pub fn starvation_bound(mut self, slices_per_g: u32) -> Self {
        self.starvation_bound = Some(slices_per_g);
        self
    }

    /// Claims that groups which always have work for every P share the CPU by their weights, and
    /// leave no P idle. With 0.1, a group that is due 25% must get from 22.5% to 27.5%.
    ///
    /// The groups compute with checkpoints and without, yield, wake each other, spawn, block, and
    /// arrive late. A case lasts for 6 slices over the tolerance and over the least share, so a tight
    /// claim takes longer to check. A slice counts as at least 3 ms.
    ///
    /// # Panics
    /// If the tolerance is not from 0.001 to 0.9.
    #[track_caller]
    pub fn shares_within(mut self, tolerance: f64) -> Self {
        self.share_tolerance = Some(checked(tolerance));
        self
    }

    /// Claims that a group gets no more than its cap, and no less if it has work and Ps are idle.
    /// With 0.1, a cap of 50% must give from 45% to 55%, over a second or more.
    ///
    /// # Panics
    /// If the tolerance is not from 0.001 to 0.9.
    #[track_caller]
    pub fn caps_within(mut self, tolerance: f64) -> Self {
        self.cap_tolerance = Some(checked(tolerance));
        self
    }

    /// Claims that a G of a higher priority than all others waits at most this long, while they
    /// compute with checkpoints or without. A goroutine, a thread, a timer, a socket or the end of a
    /// blocking call wakes it, and the wait counts from when that was due.
    ///
    /// The times are those of the default [`Costs`](crate::sim::Costs), where the monitor alone can
    /// take 0.6 ms to see a socket and stop a hog.
    pub fn urgent_wait(mut self, bound: Duration) -> Self {
        self.urgent_wait = Some(bound);
        self
    }

    /// As [`urgent_wait`](Self::urgent_wait), for the cases that need no monitor: a goroutine or a
    /// thread wakes the G, and the others have a checkpoint every 20 µs.
    pub fn urgent_wait_at_checkpoints(mut self, bound: Duration) -> Self {
        self.urgent_wait_at_checkpoints = Some(bound);
        self
    }

    /// Weakens both bounds on an urgent G's wait to this percentile of the waits in each case, for a
    /// policy that now and then lets another G go first. It is 100 by default.
    ///
    /// # Panics
    /// If it is not from 1 to 100.
    #[track_caller]
    pub fn urgent_percentile(mut self, percentile: u32) -> Self {
        assert!(
            (1..=100).contains(&percentile),
            "a percentile must be from 1 to 100, not {percentile}"
        );
        self.urgent_percentile = percentile;
        self
    }

    /// The seed of the first case; 0 by default. The others count up from it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.first_seed = seed;
        self
    }

    /// How many cases to try; 400 by default. A quarter as many more have groups and hogs. A claim
    /// about starvation adds a tenth as many, and each other claim a twentieth.
    ///
    /// # Panics
    /// If it is 0, since that would prove nothing.
    #[track_caller]
    pub fn cases(mut self, cases: u64) -> Self {
        assert!(cases > 0, "`cases` must be 1 or more");
        self.cases = cases;
        self
    }

    /// Runs the cases.
    ///
    /// # Panics
    /// With the [`Failure`], if there is one.
    #[track_caller]
    pub fn assert(&self) {
        if let Err(failure) = self.run() {
            panic!("{failure}");
        }
    }

    /// Runs the cases.
    ///
    /// # Errors
    /// The first that fails, cut down.
    pub fn run(&self) -> Result<(), Failure> {
        let slice = (self.make)().time_slice();
        let slice = slice.clamp(Duration::from_millis(1), Duration::from_secs(1));
        // The longer that a kind of case runs, the fewer there are.
        let check_each = |one_in: u64, make_case: &dyn Fn(u64) -> Case| {
            let cases = 0..self.cases.div_ceil(one_in);
            let mut seeds = cases.map(|case| self.first_seed.wrapping_add(case));
            seeds.try_for_each(|seed| self.check(seed, make_case(seed)))
        };
        // A lost G also starves, so the cases that can tell the two apart go first.
        check_each(1, &|seed| Case::finite(seed, slice))?;
        check_each(4, &|seed| Case::with_groups(seed, slice))?;
        if let Some(bound) = self.starvation_bound {
            check_each(10, &|seed| Case::endless(seed, slice, bound))?;
        }
        let contest = |seed| Contest::new(seed, slice);
        if let Some(tolerance) = self.share_tolerance {
            check_each(20, &|seed| contest(seed).shares(tolerance))?;
        }
        if let Some(tolerance) = self.cap_tolerance {
            check_each(20, &|seed| contest(seed).caps(tolerance))?;
        }
        for (rivals, bound) in [
            (Rivals::AtCheckpoints, self.urgent_wait_at_checkpoints),
            (Rivals::Any, self.urgent_wait),
        ] {
            if let Some(bound) = bound {
                let percentile = self.urgent_percentile;
                let claim = Claim::UrgentWait { bound, percentile };
                check_each(20, &|seed| contest(seed).urgent(rivals, claim))?;
            }
        }
        Ok(())
    }

    fn check(&self, seed: u64, case: Case) -> Result<(), Failure> {
        let Some(mut shortest) = self.play(&case, case.audit_options()) else {
            return Ok(());
        };
        // A case that only just fails would hide how bad the fault is, or show another one.
        let least_excess = shortest.excess / 2.0;
        let case = shrink::shrink(case, |simpler| {
            // A simpler case can run far longer, as an endless loop without its work does.
            let audit_options = AuditOptions {
                max_events: Some(2 * shortest.events + 100),
                ..simpler.audit_options()
            };
            let failed = self.play(simpler, audit_options);
            let alike = failed.filter(|failed| {
                failed.fault.check == shortest.fault.check && failed.excess >= least_excess
            });
            alike.map(|failed| shortest = failed).is_some()
        });
        let recording = AuditOptions {
            keeps_history: true,
            ..case.audit_options()
        };
        // A policy with randomness of its own may pass this time, and leave no history.
        let Failed { fault, history, .. } = self.play(&case, recording).unwrap_or(shortest);
        Err(Failure {
            fault,
            seed,
            case: case.to_string(),
            history,
        })
    }

    fn play(&self, case: &Case, audit_options: AuditOptions) -> Option<Failed> {
        let mut driver = Driver::new((self.make)(), &case.simulation, audit_options);
        let fault = match catch_unwind(AssertUnwindSafe(|| driver.play(&case.whole_scenario()))) {
            Ok(played) => played.err()?,
            Err(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                let text = text.or(payload.downcast_ref::<&str>().copied());
                Fault {
                    check: Check::NoPanic,
                    detail: format!("it panicked: {}", text.unwrap_or("with no message")),
                }
            }
        };
        Some(Failed {
            fault,
            events: driver.events(),
            excess: driver.excess(),
            history: driver.take_history(),
        })
    }
}

#[track_caller]
fn checked(tolerance: f64) -> f64 {
    assert!(
        (0.001..=0.9).contains(&tolerance),
        "a tolerance is a fraction from 0.001 to 0.9, such as 0.1 for 10%, not {tolerance}"
    );
    tolerance
}

struct Failed {
    fault: Fault,
    events: u64,
    excess: f64,
    history: Vec<String>,
}

/// A broken promise, with the shortest case found that shows it. `Debug` prints
/// what `Display` does, so that `unwrap` and `?` show it well.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure {
    fault: Fault,
    seed: u64,
    case: String,
    history: Vec<String>,
}

impl Failure {
    /// The promise that was broken.
    pub fn check(&self) -> Check {
        self.fault.check
    }

    /// With this [`seed`](Conformance::seed) the first case fails in the same way.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// All that happened, a line for each event.
    pub fn history(&self) -> &[String] {
        &self.history
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, seed, .. } = self;
        writeln!(f, "{fault}")?;
        writeln!(
            f,
            "seed {seed}; `.seed({seed}).cases(1)` runs this case alone"
        )?;
        write!(f, "\n{}\nhistory:", self.case)?;
        let hidden = SHOWN_LINES..self.history.len().saturating_sub(SHOWN_LINES);
        for (index, line) in self.history.iter().enumerate() {
            if !hidden.contains(&index) {
                write!(f, "\n{line}")?;
            } else if index == hidden.start {
                write!(f, "\n{:>12}     {} more events", "...", hidden.len())?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

impl<Make> fmt::Debug for Conformance<Make> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conformance")
            .field("seed", &self.first_seed)
            .field("cases", &self.cases)
            .field("starvation_bound", &self.starvation_bound)
            .field("shares_within", &self.share_tolerance)
            .field("caps_within", &self.cap_tolerance)
            .field("urgent_wait", &self.urgent_wait)
            .field(
                "urgent_wait_at_checkpoints",
                &self.urgent_wait_at_checkpoints,
            )
            .field("urgent_percentile", &self.urgent_percentile)
            .finish_non_exhaustive()
    }
}
