//! What a G has while it is on a stack, and the reasons for which it stops or is ended.

use std::cell::{Cell, RefCell};
use std::mem;
use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;

use super::future::PollState;
use super::task::Body;
use super::{Account, GRef, Goroutine, Locals};
use crate::machine::MachineShared;

/// Why the runtime ended a goroutine. `join` returns it as the panic's payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Aborted {
    /// Its runtime shut down. It never started, or it was unwound.
    #[error("the goroutine's runtime shut down")]
    Shutdown,
    /// Its runtime shut down without it. Its stack is intact, and it may still be running.
    #[error("the goroutine was leaked when its runtime shut down")]
    Leaked,
    /// It could get no stack or no thread. The text names the limit.
    #[error("the goroutine could not start: {0}")]
    CannotStart(String),
    /// It was [aborted](crate::JoinHandle::abort).
    #[error("the goroutine was aborted")]
    Cancelled,
}

/// Why a G has switched to its M. Go passes a function to `mcall` instead, as named below.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SwitchReason {
    /// It called `yield_now`: `gosched_m`.
    Yield,
    /// At a checkpoint, it found its M's `preempt` flag set: `gopreempt_m`. Either it was asked to
    /// yield, or the monitor has retaken its P, be that for hogging or for blocking unannounced.
    Checkpoint,
    /// It has left an announced call, and its P is gone: `exitsyscallNoP`.
    ExitSyscall,
    /// It waits for a waker: `park_m`.
    Park,
    /// The same, but no longer than [`RunState::deadline`].
    ParkUntil,
    /// Its closure has returned: `goexit0`.
    #[default]
    Exit,
}

impl SwitchReason {
    #[inline(always)]
    pub(crate) fn is_park(self) -> bool {
        matches!(self, Self::Park | Self::ParkUntil)
    }
}

/// What a G has only once it has started. It lives on the G's stack, which keeps the record small.
/// Only the stack's owner touches it: the G itself, or the M that it has switched to.
#[derive(Default)]
pub(crate) struct RunState {
    pub(super) goroutine: Cell<Option<&'static Goroutine>>,
    pub(crate) reason: Cell<SwitchReason>,
    /// Set as it parks in `join`: the G that it waits for, if that has not started. The M may run that
    /// G next.
    pub(crate) child: Cell<Option<GRef>>,
    /// Set as it ends: the G that was waiting for it, which is runnable now but in no queue.
    pub(crate) woken_joiner: Cell<Option<GRef>>,
    /// Why and where it last parked or was preempted, for a dump and for the policy.
    pub(crate) wait: Cell<Option<(&'static str, &'static Location<'static>)>>,
    pub(crate) deadline: Cell<Option<Instant>>,
    /// What its next run calls. It is `None` during a run.
    pub(super) body: Cell<Option<Body>>,
    /// Its handle was dropped before it ended, so it must free its record itself.
    pub(super) handle_dropped: Cell<bool>,
    /// How many guards lock it to its thread.
    pub(crate) thread_locks: Cell<u32>,
    /// The M that it was locked to at its last switch: Go's `g.lockedm`.
    pub(crate) locked_to: RefCell<Option<Arc<MachineShared>>>,
    /// Shutdown may not unwind it: it has done so once, or only destructors are left to run.
    pub(crate) no_unwind: Cell<bool>,
    pub(crate) locals: Locals,
    /// Its times, or an earlier G's. It is boxed, since few programs turn that accounting on.
    pub(crate) account: Cell<Option<Box<Account>>>,
    pub(super) polls: PollState,
}

impl RunState {
    /// Where in it the address of the G's record is, for a dump.
    pub(crate) const GOROUTINE_OFFSET: usize = mem::offset_of!(Self, goroutine);

    pub(crate) fn has_goroutine(&self) -> bool {
        self.goroutine.get().is_some()
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> &'static Goroutine {
        self.goroutine.get().expect("the stack has a G")
    }
}
