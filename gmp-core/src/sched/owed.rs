//! Wake-ups that an M puts off.
//!
//! An M that queues Gs in the scheduler is about to pick one itself. If that is
//! the only one, nobody else is needed. Every way out of the scheduler settles
//! the debt or gives up the P, which looks for work anyway.

use super::machine::Machine;
use crate::barrier;
use crate::goroutine::{Goroutine, Runnable};
use crate::policy::{Policy, Wake};

/// Nothing, the address of one G, or several.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Owed(usize);

impl Owed {
    pub(super) const NOTHING: Self = Self(0);
    pub(super) const SEVERAL: Self = Self(1);

    #[inline]
    fn one(g: &Goroutine) -> Self {
        Self(std::ptr::from_ref(g).addr())
    }
}

impl<Pol: Policy<Runnable>> Machine<'_, Pol> {
    #[inline(always)]
    pub(super) fn owe(&self, g: &Goroutine, wake: Wake) {
        match (wake, self.owed.get()) {
            (Wake::Any, Owed::NOTHING) => self.owed.set(Owed::one(g)),
            (Wake::Any, _) => self.owed.set(Owed::SEVERAL),
            _ => self.scheduler.wake(wake),
        }
    }

    /// Wakes whom it must before this M stops looking and runs `picked`.
    #[inline(always)]
    pub(super) fn settle(&self, picked: Option<&Goroutine>) {
        let owed = self.owed.take();
        if self.spinning.get() {
            self.stop_spinning();
        } else if owed != Owed::NOTHING && Some(owed) != picked.map(Owed::one) {
            self.wake_peer();
        }
    }

    /// Wakes a P for a G that is queued on ours. A lone P has none to wake, and
    /// spares itself the fence.
    #[inline(always)]
    pub(super) fn wake_peer(&self) {
        barrier::light(); // Pairs with `resize`.
        if self.scheduler.visible() > 1 {
            self.scheduler.idle.wake_any();
        }
    }

    #[cold]
    fn stop_spinning(&self) {
        self.spinning.set(false);
        self.scheduler.idle.stop_spinning();
    }
}
