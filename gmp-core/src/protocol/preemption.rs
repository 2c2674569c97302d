//! A policy's request that a P stop its G and search, which it makes with `Wake::Preempt`.
//!
//! A G watches a flag of its M's, which the M clears at each new slice. So the flag alone could be
//! erased before any G has seen it. The request is therefore made of the P, and stands until that P
//! next begins a search, whichever M holds it by then.
//!
//! # Why no request is lost
//!
//! ```text
//! the requester              an M that begins a slice       an M that takes up the P
//!   set the request            clear its flag, if set         become the holder, under the lock
//!   fence                      fence                          clear its flag
//!   under the lock, set        request? set the flag          request? set the flag
//!     the holder's flag
//! ```
//!
//! An M that erases the requester's flag has read it, and so the two fences make it see the request.
//! The lock orders a new holder and the requester, so one of them sees the other. A search that ends
//! the request reads it first, and so finds the G that the requester had queued.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{Arc, AtomicBool, Mutex, MutexGuard, fence, jitter};

/// What a request needs of an M.
pub(crate) trait Preemptible {
    /// The flag that its G reads at each checkpoint.
    fn flag(&self) -> &AtomicBool;
    /// Sets that flag.
    fn ask_to_yield(&self);
    /// The number of the P that it holds.
    fn processor(&self) -> Option<usize>;
    /// It begins a time slice.
    fn count_slice(&self);
}

/// Each P has one.
pub(crate) struct Preemption<M> {
    is_requested: AtomicBool,
    /// The M that holds the P, or held it last.
    holder: Mutex<Option<Arc<M>>>,
}

impl<M: Preemptible> Preemption<M> {
    pub(crate) fn new() -> Self {
        Self {
            is_requested: AtomicBool::new(false),
            holder: Mutex::new(None),
        }
    }

    /// `processor` is the number of this P.
    pub(crate) fn request(&self, processor: usize) {
        // It is a swap so that `end_request` acquires the writes of every requester.
        self.is_requested.swap(true, Release);
        jitter();
        fence(SeqCst); // Pairs with `clear_flag`.
        // The last holder of an idle P may have gone on to another P, and is then left alone. An M
        // with no P is asked, since it may be a suspended one that is just being given this P.
        if let Some(holder) = &*self.holder()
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
    pub(crate) fn set_holder(&self, machine: &Arc<M>) -> Option<Arc<M>> {
        let before = self.holder().replace(Arc::clone(machine));
        machine.count_slice();
        self.clear_flag(machine);
        before
    }

    /// `machine`, which holds the P, begins a slice.
    #[inline]
    pub(crate) fn begin_slice(&self, machine: &M) {
        machine.count_slice();
        if machine.flag().load(Relaxed) {
            self.clear_flag(machine);
        }
    }

    /// Clears the flag of `machine`, which holds the P, unless a request stands.
    #[cold]
    pub(crate) fn clear_flag(&self, machine: &M) {
        machine.flag().swap(false, Relaxed);
        jitter();
        fence(SeqCst); // Pairs with `request`.
        if self.is_requested() {
            machine.ask_to_yield();
        }
    }

    fn holder(&self) -> MutexGuard<'_, Option<Arc<M>>> {
        self.holder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
