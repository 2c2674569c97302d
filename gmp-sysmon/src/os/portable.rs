//! Platforms other than Linux. Overruns and announced calls are found as usual. Nothing tells
//! whether a thread is asleep, and no thread is suspended.

use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::retake::ThreadStats;
use crate::suspend::HandlerState;
use crate::util::lock;

/// A word that one thread can sleep on.
#[derive(Debug)]
pub(crate) struct Futex {
    word: AtomicU32,
    /// Held from the sleeper's check to its sleep, so that no wake-up falls between them.
    mutex: Mutex<()>,
    changed: Condvar,
}

impl Futex {
    pub(crate) fn new(value: u32) -> Self {
        Self {
            word: value.into(),
            mutex: Mutex::new(()),
            changed: Condvar::new(),
        }
    }

    /// Sleeps if the word is `expected`, and returns whether that timed out. May end early.
    pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) -> bool {
        let guard = lock(&self.mutex);
        if self.word.load(Ordering::Relaxed) != expected {
            return false;
        }
        match timeout {
            Some(timeout) => self
                .changed
                .wait_timeout(guard, timeout)
                .is_ok_and(|(_, wait)| wait.timed_out()),
            None => {
                drop(self.changed.wait(guard));
                false
            }
        }
    }

    pub(crate) fn wake(&self) {
        drop(lock(&self.mutex));
        self.changed.notify_one();
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        &self.word
    }
}

#[derive(Debug)]
pub(crate) struct Thread;

impl Thread {
    pub(crate) fn current() -> Self {
        Self
    }
}

impl ThreadStats for Thread {
    fn cpu_time(&self) -> Option<Duration> {
        None
    }

    fn is_asleep(&self) -> Option<bool> {
        None
    }
}

pub(crate) fn request_short_kernel_slice() {}

pub(crate) fn request_precise_timers() {}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Signal {}

impl Signal {
    pub(crate) fn install(_: Option<i32>) -> io::Result<Self> {
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "suspension needs Linux",
        ))
    }

    pub(crate) fn unblock(self) {
        match self {}
    }

    pub(crate) fn send(self, _: &Thread) -> bool {
        match self {}
    }
}

/// Never made, since no [`Signal`] is.
pub(crate) struct TableEntry;

impl TableEntry {
    pub(crate) fn new(_: HandlerState) -> Self {
        Self
    }
}
