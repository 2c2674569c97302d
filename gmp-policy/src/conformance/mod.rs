//! Puts a policy through random histories, from one test.
//!
//! ```
//! use gmp_policy::GlobalFifo;
//! use gmp_policy::conformance::Conformance;
//!
//! Conformance::new(GlobalFifo::new).starvation_bound(1).cases(20).assert();
//! ```
//!
//! Each case is a [simulation](crate::sim) with random goroutines, costs and
//! resizes on up to eight Ps. [`Check`] lists what must hold. A case that fails
//! is cut down until no one step can be taken out of it, and shown with its seed
//! and its history.
//!
//! The cases run on one thread, so they find mistakes of logic, and not races
//! between two calls into the policy.

mod case;
mod shrink;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use gmp_core::Policy;

use self::case::Case;
pub use crate::sim::Check;
use crate::sim::driver::{AuditOptions, Driver};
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
}

impl<Pol: Policy<VirtualG>, Make: Fn() -> Pol> Conformance<Make> {
    /// `make` gives a new policy with empty queues for each case.
    pub fn new(make: Make) -> Self {
        Self {
            make,
            first_seed: 0,
            cases: 400,
            starvation_bound: None,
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

    /// The seed of the first case; 0 by default. The others count up from it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.first_seed = seed;
        self
    }

    /// How many cases to try; 400 by default.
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
        let seeds = || (0..self.cases).map(|case| self.first_seed.wrapping_add(case));
        // A lost G also starves, so the cases that can tell the two apart go first.
        seeds().try_for_each(|seed| self.check(seed, Case::finite(seed, slice)))?;
        let Some(bound) = self.starvation_bound else {
            return Ok(());
        };
        // Each of these runs for hundreds of slices, so there are fewer.
        let mut seeds = seeds().take(self.cases.div_ceil(10) as usize);
        seeds.try_for_each(|seed| self.check(seed, Case::endless(seed, slice, bound)))
    }

    fn check(&self, seed: u64, case: Case) -> Result<(), Failure> {
        let Some(mut shortest) = self.play(&case, case.audit_options()) else {
            return Ok(());
        };
        let case = shrink::shrink(case, |simpler| {
            // A simpler case can run far longer, as an endless loop without its work does.
            let audit_options = AuditOptions {
                max_events: Some(2 * shortest.events + 100),
                ..simpler.audit_options()
            };
            let failed = self.play(simpler, audit_options);
            let alike = failed.filter(|failed| failed.fault.check == shortest.fault.check);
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
        let fault = match catch_unwind(AssertUnwindSafe(|| driver.play(&case.scenario))) {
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
            history: driver.take_history(),
        })
    }
}

struct Failed {
    fault: Fault,
    events: u64,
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
            .finish_non_exhaustive()
    }
}
