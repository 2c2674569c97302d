//! Plugs a [`Poller`] into a gmp scheduler, which decides when to poll and where woken Gs go.

use std::any::Any;
use std::time::Duration;

use gmp_core::Waker;

use crate::Poller;

impl Poller<Waker> {
    /// The poller of the calling goroutine's runtime. `None` on a plain thread, and in a runtime
    /// that has no poller or one of another type.
    pub fn current() -> Option<Self> {
        let poller = gmp_core::current_poller()?;
        (&*poller as &dyn Any).downcast_ref().cloned()
    }
}

/// A poll fails only if the poller's descriptor was closed behind its back, or a second thread
/// blocks in it. No G that awaits I/O would wake again, so that is a panic, and the runtime aborts.
impl gmp_core::Poller for Poller<Waker> {
    fn has_waiters(&self) -> bool {
        Poller::has_waiters(self)
    }

    fn poll(&self, ready: &mut dyn FnMut(Waker)) {
        Poller::poll(self, ready).expect("the network poller failed");
    }

    fn wait(&self, timeout: Option<Duration>, ready: &mut dyn FnMut(Waker)) {
        Poller::wait(self, timeout, ready).expect("the network poller failed");
    }

    fn interrupt(&self) {
        Poller::interrupt(self);
    }

    fn shut_down(&self) {
        Poller::shut_down(self, Waker::wake);
    }
}
