//! An M's side of the switch: running slots one after another.
//!
//! Writing the thread pointer is the dearest part of a switch in private mode.
//! So when the next G is known at once, the M goes from one block straight to
//! the next, and deals with the G that stopped only after it has left that G's
//! block, when another M may safely take it.

use std::cell::Cell;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::overflow::SignalStack;
use super::private::{Support, ThreadPointer};
use super::stack::Stack;
use super::{CURRENT, Context, Slot};
use crate::goroutine::Nursery;
use crate::host::Host;
use crate::sched::Thread;

/// What follows when a G has left its stack.
pub(crate) enum Baton {
    /// Resume the same slot.
    Again,
    /// Go straight to this one.
    Pass(Slot),
    /// Go back to the M's own thread-locals.
    Home,
}

/// The scheduler's part in [`Home::relay`]. It runs on the M's stack but on
/// some G's thread-locals, so it must call a policy through `at_home`.
pub(crate) trait Relay {
    /// Decides what follows `stopped`, which must not be shared yet.
    fn after(&mut self, stopped: &Slot) -> Baton;

    /// Takes the slot that was left by a [`Baton::Pass`].
    fn put_away(&mut self, stopped: Slot);
}

/// What can fail about a [`Home`], done before its thread exists.
pub(crate) struct HomeKit(Option<Stack>);

impl HomeKit {
    pub(crate) fn new() -> io::Result<Self> {
        SignalStack::reserve().map(|stack| Self(Some(stack)))
    }
}

impl Drop for HomeKit {
    fn drop(&mut self) {
        if let Some(stack) = self.0.take() {
            // SAFETY: it was never installed.
            unsafe { stack.free() };
        }
    }
}

/// An M's own thread-locals and signal stack, and what a G reaches of it. Bound to its thread.
pub(crate) struct Home {
    /// This thread's `CURRENT`, reachable whichever block is installed.
    current: NonNull<Cell<*const Context>>,
    block: Option<(Support, ThreadPointer)>,
    /// Valid during `relay`.
    host: Cell<Option<NonNull<dyn Host>>>,
    pub(super) thread: Arc<Thread>,
    pub(crate) nursery: Nursery,
    _signal_stack: SignalStack,
}

impl Home {
    /// Prepares this thread to run slots: private ones, if given `private`.
    pub(crate) fn new(
        mut kit: HomeKit,
        private: Option<Support>,
        thread: Arc<Thread>,
        nursery: Nursery,
    ) -> Self {
        assert!(super::current().is_null(), "an M began inside a G");
        let stack = kit.0.take().expect("a kit is full until it is used");
        Self {
            // Hidden, or the compiler would work it out again on another block.
            current: std::hint::black_box(CURRENT.with(|current| current.into())),
            block: private.map(|support| (support, support.current())),
            host: Cell::new(None),
            thread,
            nursery,
            _signal_stack: SignalStack::install(stack),
        }
    }

    /// Runs `slot`, and those that `relay` passes on to. Returns the last.
    #[inline(never)]
    pub(crate) fn relay(&self, mut slot: Slot, host: &dyn Host, relay: &mut impl Relay) -> Slot {
        // SAFETY: only the lifetime changes, and no context is current once we return.
        let host = unsafe {
            std::mem::transmute::<NonNull<dyn Host + '_>, NonNull<dyn Host>>(host.into())
        };
        self.host.set(Some(host));
        slot.prefetch_resumption();
        self.enter(&slot, false);
        loop {
            // SAFETY: we entered this slot last.
            unsafe { slot.resume() };
            match after(relay, &slot) {
                Baton::Again => {}
                Baton::Pass(next) => {
                    self.enter(&next, slot.block().is_some());
                    put_away(relay, std::mem::replace(&mut slot, next));
                }
                Baton::Home => break,
            }
        }
        if slot.block().is_some() {
            self.install_own_block();
        }
        self.set_current(ptr::null());
        slot
    }

    /// # Safety
    /// The result is used only inside the current call of `relay`.
    #[inline(always)]
    pub(super) unsafe fn host(&self) -> &dyn Host {
        // SAFETY: `relay` has set it from a reference that outlives that call.
        unsafe { self.host.get().unwrap_unchecked().as_ref() }
    }

    #[inline(always)]
    pub(super) fn own_block(&self) -> Option<ThreadPointer> {
        self.block.map(|(_, pointer)| pointer)
    }

    #[inline(always)]
    fn enter(&self, slot: &Slot, away: bool) {
        slot.context().machine.set(self);
        self.set_current(slot.context());
        match (slot.block(), self.block) {
            // SAFETY: we own the slot, so no other thread has its block, and
            // `relay` touches no thread-local itself.
            (Some(block), Some((support, _))) => unsafe {
                support.install(block.pointer());
                slot.introduce_to_block();
            },
            (Some(_), None) => unreachable!("a private slot in a runtime of another mode"),
            (None, _) if away => self.install_own_block(),
            (None, _) => {}
        }
    }

    #[inline(always)]
    fn install_own_block(&self) {
        if let Some((support, own)) = self.block {
            // SAFETY: `Home` is not `Send`, so this is the block's own thread.
            unsafe { support.install(own) };
        }
    }

    #[inline(always)]
    fn set_current(&self, context: *const Context) {
        // SAFETY: the cell has no destructor, so it lives as long as this thread.
        unsafe { self.current.as_ref() }.set(context);
    }
}

// Out of line, so that `relay` itself touches no thread-local.

#[inline(never)]
fn after(relay: &mut impl Relay, stopped: &Slot) -> Baton {
    relay.after(stopped)
}

#[inline(never)]
fn put_away(relay: &mut impl Relay, stopped: Slot) {
    relay.put_away(stopped);
}
