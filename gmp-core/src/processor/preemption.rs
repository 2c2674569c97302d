//! A policy's request that a P stop its G and search: [`Wake::Preempt`](crate::policy::Wake).
//!
//! A G watches a flag of its M's, which the M clears at each new slice. The request is made of the
//! P, and stands until that P next begins a search, whichever M holds it by then.
//!
//! # Why no request is lost
//!
//! ```text
//! the requester              an M that begins a slice       an M that takes up the P
//!   set the request            clear its flag, if set         become the holder, under the lock
//!   under the lock, set        fence                          clear its flag
//!     the holder's flag        request? set the flag          request? set the flag
//! ```
//!
//! An M that erases the requester's flag has read it, and so sees the request. The lock orders a new
//! holder and the requester, so one of them sees the other. A search that ends the request reads it
//! first, and so finds the G that the requester had queued.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex};

use crate::machine::MachineShared;
use crate::util::jitter::jitter;
use crate::util::lock;

#[derive(Default)]
pub(crate) struct Preemption {
    is_requested: AtomicBool,
    /// The M that holds the P, or held it last.
    holder: Mutex<Option<Arc<MachineShared>>>,
}

impl Preemption {
    /// `processor` is the number of this P.
    pub(crate) fn request(&self, processor: usize) {
        // It is a swap so that `end_request` acquires the writes of every requester.
        self.is_requested.swap(true, Release);
        jitter();
        fence(SeqCst); // Pairs with `begin_slice`.
        // The last holder of an idle P may have gone on to another. One that is being resumed has
        // none yet.
        if let Some(holder) = &*lock(&self.holder)
            && holder.processor().is_none_or(|held| held == processor)
        {
            holder.ask_to_yield();
        }
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.is_requested.load(Relaxed)
    }

    /// The P is about to search.
    pub(crate) fn end_request(&self) {
        // Pairs with `request`.
        self.is_requested.swap(false, Acquire);
    }

    /// `machine` takes up the P, and begins a slice. Returns the last holder, for the caller to drop
    /// where it may call the allocator.
    pub(crate) fn set_holder(&self, machine: &Arc<MachineShared>) -> Option<Arc<MachineShared>> {
        let before = lock(&self.holder).replace(Arc::clone(machine));
        machine.count_slice();
        self.clear_flag(machine);
        before
    }

    /// `machine`, which holds the P, begins a slice.
    #[inline]
    pub(crate) fn begin_slice(&self, machine: &MachineShared) {
        machine.count_slice();
        if machine.preempt.load(Relaxed) {
            self.clear_flag(machine);
        }
    }

    #[cold]
    fn clear_flag(&self, machine: &MachineShared) {
        machine.preempt.swap(false, Relaxed);
        jitter();
        fence(SeqCst); // Pairs with `request`.
        if self.is_requested() {
            machine.ask_to_yield();
        }
    }
}
