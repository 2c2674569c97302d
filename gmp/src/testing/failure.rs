//! How a test failed, and the report of that.

use std::any::Any;
use std::fmt;

use super::schedule::{Seed, VARIABLE};
use super::test::{Limits, Outcome};
use crate::util::ShortLock;

/// The ways in which a run fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// The test's closure panicked.
    Panic,
    /// Another goroutine panicked, and its handle was dropped without a `join`.
    UnjoinedPanic,
    /// Every goroutine waits, and none for a timer.
    Deadlock,
    /// The test's closure has returned, and the others have run until they wait, but not all have
    /// ended. One that sleeps is left over too, since time has stopped.
    Leftover,
    /// It took more than [`max_steps`](super::Builder::max_steps).
    Livelock,
    /// One step took longer than [`stall_limit`](super::Builder::stall_limit) in real time. The
    /// thread of its goroutine is leaked, and so is every other goroutine of the run.
    Stall,
}

impl FailureKind {
    /// Whether it matters what the goroutines were doing at the end.
    pub(super) fn has_dump(self) -> bool {
        !matches!(self, Self::Panic | Self::UnjoinedPanic)
    }
}

/// A run that failed. `{}` and `{:?}` both print its report.
pub struct Failure(Box<Details>);

struct Details {
    kind: FailureKind,
    outcome: Outcome,
    limits: Limits,
    seed: Seed,
    found_by: FoundBy,
    /// That of the test's closure. The lock only makes a `Failure` `Sync`, as errors are.
    payload: ShortLock<Option<Box<dyn Any + Send>>>,
}

/// The function that made the run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FoundBy {
    Run,
    Seed,
    Explore { runs: u64, repeats: bool },
}

impl Failure {
    /// `None` if the run has passed.
    pub(super) fn of(
        outcome: Outcome,
        limits: Limits,
        seed: Seed,
        found_by: FoundBy,
        payload: Option<Box<dyn Any + Send>>,
    ) -> Option<Self> {
        let kind = outcome.fault?;
        let payload = ShortLock::new(payload.filter(|_| kind == FailureKind::Panic));
        Some(Self(Box::new(Details {
            kind,
            outcome,
            limits,
            seed,
            found_by,
            payload,
        })))
    }

    /// What went wrong.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// How many runs it took to find, this one included, and without those that cut it down.
    pub fn runs(&self) -> u64 {
        match self.0.found_by {
            FoundBy::Explore { runs, .. } => runs,
            FoundBy::Run | FoundBy::Seed => 1,
        }
    }

    /// What to give to `GMP_TEST_SEED` or [`replay`](super::replay) for the same run.
    pub fn seed(&self) -> String {
        self.0.seed.to_string()
    }

    /// In how many choices its schedule differs from that of [`run`](super::run).
    pub fn switches(&self) -> usize {
        self.0.outcome.schedule.0.len()
    }

    pub(super) fn take_payload(&mut self) -> Option<Box<dyn Any + Send>> {
        self.0.payload.with(Option::take)
    }

    fn headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Limits {
            max_steps,
            stall_limit,
            ..
        } = self.0.limits;
        match self.0.kind {
            FailureKind::Panic => writeln!(f, "the test panicked"),
            FailureKind::UnjoinedPanic => writeln!(f, "a goroutine panicked, and nobody joined it"),
            FailureKind::Deadlock => writeln!(
                f,
                "deadlock: every goroutine waits, and nothing in the test can wake one\n\
                 (to wait for a plain thread, see `gmp::testing::Builder::outside_wait`)"
            ),
            FailureKind::Leftover => writeln!(
                f,
                "goroutines are left over: the test has returned, and they still wait"
            ),
            FailureKind::Livelock => writeln!(
                f,
                "livelock: the test has not ended after {max_steps} steps\n\
                 (time moves only while every goroutine waits; a test that needs more steps sets \
                 `gmp::testing::Builder::max_steps`)"
            ),
            FailureKind::Stall => writeln!(
                f,
                "stall: a goroutine has not come to a switch point in {stall_limit:?} of real time\n\
                 (no other runs meanwhile, so it must not spin on an atomic or block its thread for \
                 one, as on a std lock; slow code sets `gmp::testing::Builder::stall_limit`)"
            ),
        }
    }

    fn how_to_repeat(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = &self.0.seed;
        let (runs, repeats) = match self.0.found_by {
            FoundBy::Run => return Ok(()),
            FoundBy::Seed => return write!(f, "\nThe seed was {seed}."),
            FoundBy::Explore { runs, repeats } => (runs, repeats),
        };
        if !repeats {
            write!(
                f,
                "\nThe same schedule did not fail in the same way again. Something else varies in \
                 this test, such as a static, a thread, the real clock or the order of a `HashMap`."
            )?;
        }
        let switches = self.switches();
        let plural = if switches == 1 { "" } else { "es" };
        write!(
            f,
            "\nFound in run {runs}, with {switches} switch{plural} from the usual order. To replay \
             it:\n{VARIABLE}={seed}"
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = &self.0.outcome;
        self.headline(f)?;
        // One that was caught, or whose handle is still held, may well be the cause.
        (outcome.panics.iter()).try_for_each(|panic| write!(f, "\n{panic}\n"))?;
        (outcome.dump.iter()).try_for_each(|group| write!(f, "\n{group}"))?;
        write!(f, "\nhistory:\n{}", outcome.history)?;
        if outcome.leaked > 0 {
            let leaked = outcome.leaked;
            writeln!(
                f,
                "\nGoroutines that could not be unwound, and are leaked: {leaked}."
            )?;
        }
        self.how_to_repeat(f)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
