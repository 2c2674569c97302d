//! A list of steps, laid out so that walking it costs next to nothing.
//!
//! A loop over a list pays for a jump table at each step, which adds a tenth to
//! a yield. But nearly every order opens with some of the same steps in the same
//! sequence, and nearly every search ends among them. So the opening is straight
//! code with a flag for each step, and only the rest is a loop.

use gmp_core::policy::G;

use crate::Step::{GlobalBatch, GlobalCheck, Local, PollCheck, RunNext, Timers};
use crate::{Search, Step};

/// The steps that an opening can have, in the sequence in which it can have them. `RunNext` is here
/// twice since `tuned` has it before `GlobalCheck`, and `go` after.
const USUAL: [Step; 7] = [
    Timers,
    PollCheck,
    RunNext,
    GlobalCheck,
    RunNext,
    Local,
    GlobalBatch,
];

/// One step of an order. A custom one is known by the number of those inserted before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AnyStep {
    BuiltIn(Step),
    Custom(u8),
}

pub(crate) struct Order {
    steps: Vec<AnyStep>,
    /// Which of the usual steps it opens with.
    opening: [bool; USUAL.len()],
}

impl Order {
    pub(crate) fn new(steps: Vec<AnyStep>) -> Self {
        let mut rest = steps.iter().peekable();
        let opening = USUAL.map(|step| rest.next_if_eq(&&AnyStep::BuiltIn(step)).is_some());
        Self { steps, opening }
    }

    pub(crate) fn steps(&self) -> &[AnyStep] {
        &self.steps
    }

    /// The first G that a step of the opening finds.
    #[inline(always)]
    pub(crate) fn open<T: G>(&self, search: &impl Search<T>) -> Option<T> {
        // The compiler declines to unroll a loop with so large a body.
        macro_rules! attempt {
            ($($index:literal)*) => {$(
                if self.opening[$index] && let Some(g) = search.run(USUAL[$index]) {
                    return Some(g);
                }
            )*};
        }
        attempt!(0 1 2 3 4 5 6);
        None
    }

    /// The steps after the opening.
    pub(crate) fn rest(&self) -> &[AnyStep] {
        &self.steps[self.opening.iter().filter(|&&has| has).count()..]
    }
}
