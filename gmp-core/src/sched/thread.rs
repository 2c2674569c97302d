//! The half of an M that other threads see.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::goroutine::Entry;
use crate::protocol::lease::{Grip, Permit};
use crate::util::lock;

/// The atomics are samples for the monitor, and order nothing.
#[repr(align(128))]
pub(crate) struct Thread {
    /// Its G should come to the scheduler: it was asked to, or lost its P.
    pub(crate) attention: AtomicBool,
    pub(crate) runs_goroutine: AtomicBool,
    pub(crate) is_locked: AtomicBool,
    pub(crate) slice: AtomicU64,
    /// The last slice in which the monitor asked its G to yield.
    asked_in_slice: AtomicU64,
    /// Odd inside an announced call.
    syscalls: AtomicU64,
    /// The tenure that it had last. Only the P's lease says whether that still lasts.
    permit: AtomicU64,
    pub(super) grip: Grip,
    pub(crate) id: u64,
    pub(crate) suspension: Suspension,
    /// The P that another M has passed to this locked one.
    mailbox: Mutex<Option<usize>>,
    mail_arrived: Condvar,
}

/// An M's sleep in a signal handler; `monitor::Worker` has the steps.
#[derive(Default)]
pub(crate) struct Suspension {
    pub(crate) ticket: AtomicU64,
    /// Left by the handler, which cannot call a policy, for the monitor.
    pub(crate) unqueued: Mutex<Option<Entry>>,
    pub(crate) resume: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Thread {
    pub(super) fn new(id: u64) -> Self {
        Self {
            attention: AtomicBool::new(false),
            runs_goroutine: AtomicBool::new(false),
            is_locked: AtomicBool::new(false),
            slice: AtomicU64::new(0),
            asked_in_slice: AtomicU64::new(0),
            syscalls: AtomicU64::new(0),
            permit: AtomicU64::new(Permit::NONE.0),
            grip: Grip::default(),
            id,
            suspension: Suspension::default(),
            mailbox: Mutex::new(None),
            mail_arrived: Condvar::new(),
        }
    }

    pub(crate) fn permit(&self) -> Option<Permit> {
        Some(self.permit_or_none()).filter(|&permit| permit != Permit::NONE)
    }

    #[inline]
    pub(super) fn permit_or_none(&self) -> Permit {
        Permit(self.permit.load(Relaxed))
    }

    /// Only for a permit that was given to this M.
    pub(super) fn set_permit(&self, permit: Permit) {
        self.permit.store(permit.0, Relaxed);
    }

    pub(super) fn clear_permit(&self) {
        self.set_permit(Permit::NONE);
    }

    /// Clears a permit that was retaken, unless the M has a new one by now.
    pub(super) fn void_permit(&self, permit: Permit) {
        let _ = (self.permit).compare_exchange(permit.0, Permit::NONE.0, Relaxed, Relaxed);
    }

    #[inline]
    pub(super) fn begin_slice(&self) {
        self.slice.store(self.slice.load(Relaxed) + 1, Relaxed);
        self.attention.store(false, Relaxed);
    }

    pub(crate) fn ask_to_yield(&self) {
        self.asked_in_slice.store(self.slice.load(Relaxed), Relaxed);
        self.attention.store(true, Relaxed);
    }

    /// Whether the monitor found that the current slice had run out.
    pub(super) fn was_asked_to_yield(&self) -> bool {
        self.asked_in_slice.load(Relaxed) == self.slice.load(Relaxed)
    }

    /// The number of the announced call that it is in.
    pub(crate) fn syscall(&self) -> Option<u64> {
        Some(self.syscalls.load(Relaxed)).filter(|count| count % 2 == 1)
    }

    #[inline]
    pub(super) fn cross_syscall_boundary(&self) {
        (self.syscalls).store(self.syscalls.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn post(&self, processor: usize) {
        let before = lock(&self.mailbox).replace(processor);
        assert!(before.is_none(), "a locked M was given two Ps");
        self.mail_arrived.notify_one();
    }

    pub(super) fn await_post(&self) -> usize {
        let mailbox = (self.mail_arrived).wait_while(lock(&self.mailbox), |mail| mail.is_none());
        let processor = mailbox.unwrap_or_else(PoisonError::into_inner).take();
        processor.expect("waited until there was one")
    }
}
