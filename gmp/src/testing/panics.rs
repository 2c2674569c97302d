//! The panics of a test's goroutines: noting each, and keeping those of a search from being printed.

use std::any::Any;
use std::fmt;
use std::sync::Once;

use gmp_core::Aborted;

use super::FailureKind;
use super::history::Action;
use super::schedule::Number;
use super::test::{Phase, State, Telling, Test};
use crate::util::wrap_panic_hook;

/// A test that catches panics in a loop must not fill the memory with them.
const MOST_KEPT: usize = 16;

pub(super) struct Panic {
    pub(super) goroutine: Number,
    /// It is missing if the hook did not see the panic.
    pub(super) place: Option<String>,
    message: String,
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "G{} panicked", self.goroutine)?;
        (self.place.iter()).try_for_each(|place| write!(f, " at {place}"))?;
        write!(f, ":\n{}", self.message)
    }
}

/// Puts a hook in front of the process's own, once. It passes on every panic but those of a run that
/// is not to be printed.
pub(super) fn install_hook() {
    static INSTALLED: Once = Once::new();
    wrap_panic_hook(&INSTALLED, |panic| {
        let Some(test) = Test::current() else {
            return true;
        };
        let place = panic.location().map(ToString::to_string);
        let mut state = test.state.lock();
        state.note_panic(place, panic.payload());
        state.telling == Telling::All
    });
}

impl State {
    fn note_panic(&mut self, place: Option<String>, payload: &dyn Any) {
        if self.phase != Phase::Running {
            return;
        }
        if self.panics.len() >= MOST_KEPT {
            self.panics.remove(0);
        }
        let goroutine = self.queue.current;
        self.queue.history.add(goroutine, Action::Panics, None);
        self.panics.push(Panic {
            goroutine,
            place,
            message: message_of(payload),
        });
    }

    /// The goroutine with this `id` has ended with `payload`, and its handle is gone.
    pub(super) fn note_unjoined(&mut self, id: u64, payload: &dyn Any) {
        // One that was told to end has not failed.
        let aborted = payload.downcast_ref::<Aborted>();
        if aborted.is_some_and(|aborted| !matches!(aborted, Aborted::CannotStart(_))) {
            return;
        }
        if let Some(index) = self.queue.goroutines.iter().rposition(|g| g.id == id) {
            self.fail_by_panic(FailureKind::UnjoinedPanic, index as Number + 1, payload);
        }
    }

    /// Ends the run because `goroutine` has ended with `payload`.
    pub(super) fn fail_by_panic(
        &mut self,
        kind: FailureKind,
        goroutine: Number,
        payload: &dyn Any,
    ) {
        if self.phase != Phase::Running {
            return;
        }
        self.fail(kind);
        let message = message_of(payload);
        // A payload may have been passed on from another goroutine, which the hook does not see.
        let noted = self.panics.iter().rposition(|p| p.message == message);
        self.fatal_panic = Some(noted.unwrap_or(self.panics.len()));
        if noted.is_none() {
            let place = None;
            self.panics.push(Panic {
                goroutine,
                place,
                message,
            });
        }
    }
}

fn message_of(payload: &dyn Any) -> String {
    let text = || Some(payload.downcast_ref::<&str>()?.to_string());
    let aborted = || Some(payload.downcast_ref::<Aborted>()?.to_string());
    let message = payload.downcast_ref::<String>().cloned().or_else(text);
    (message.or_else(aborted)).unwrap_or_else(|| "(its payload is not text)".into())
}
