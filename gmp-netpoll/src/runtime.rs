//! Plugs a [`Poller`] into a gmp scheduler, which decides when to poll and where woken Gs go.

use std::any::Any;
use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use gmp_core::Waker;

use crate::{Direction, Poller, Registration};

thread_local! {
    /// True while [`find_wrapped`] has a call in progress on this thread. It is apart from `FOUND`
    /// because it has no destructor, which makes it as cheap to read as a static.
    static IS_SEARCHING: Cell<bool> = const { Cell::new(false) };
    /// The first of our pollers that this call has reached.
    static FOUND: Cell<Option<Poller<Waker>>> = const { Cell::new(None) };
}

/// Finds our poller inside one of another type, by making a call that a wrapper has to forward.
fn find_wrapped(wrapper: &dyn gmp_core::Poller) -> Option<Poller<Waker>> {
    /// Ends the search, even if the wrapper panics.
    struct Search;

    impl Drop for Search {
        fn drop(&mut self) {
            IS_SEARCHING.set(false);
            FOUND.take();
        }
    }

    let _search = Search;
    IS_SEARCHING.set(true);
    let has_waiters = wrapper.has_waiters();
    FOUND.take().or_else(|| {
        // A wrapper with waiters of its own may have said yes without asking ours. It must still
        // forward an interrupt, which does no harm. One that says no without asking would not have
        // ours polled, so we could not use it.
        if has_waiters {
            wrapper.interrupt();
        }
        FOUND.take()
    })
}

impl Poller<Waker> {
    /// The poller of the calling goroutine's runtime. `None` on a plain thread, and in a runtime
    /// that does not poll one of ours.
    ///
    /// The runtime's poller may be of another type that wraps ours, to count or to trace its calls,
    /// say. Ours is found if the wrapper forwards the methods of [`gmp_core::Poller`] to it.
    ///
    /// ```
    /// use gmp_netpoll::Poller;
    ///
    /// let builder = gmp_core::Builder::new(gmp_policy::Go::new()).poller(Poller::new()?);
    /// assert!(builder.build()?.run(|| Poller::current().is_some()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn current() -> Option<Self> {
        let poller = gmp_core::RuntimeHandle::current()?.poller()?;
        if let Some(ours) = (&*poller as &dyn Any).downcast_ref::<Self>() {
            return Some(ours.clone());
        }
        // There is no current goroutine in this call, as when the scheduler calls the wrapper. So
        // nothing can move us to another thread, or suspend us under one of the wrapper's locks.
        gmp_core::with_os_thread_locals(|| find_wrapped(&*poller))
    }

    /// Makes this poller known to [`find_wrapped`], if the call comes from there.
    #[inline]
    fn answer_search(&self) {
        if IS_SEARCHING.get() {
            IS_SEARCHING.set(false);
            FOUND.set(Some(self.clone()));
        }
    }
}

impl<T: AsFd> Registration<Waker, T> {
    /// Repeats a non-blocking `call` until it gets through, and parks the goroutine or thread while
    /// it reports `WouldBlock`. Somebody must poll meanwhile, as a runtime does its poller.
    /// Each edge wakes all who wait here, since their calls may be waiting for different things.
    ///
    /// ```
    /// use std::io::{Read, Write};
    /// use std::os::unix::net::UnixStream;
    ///
    /// use gmp_netpoll::{Direction, Poller};
    ///
    /// let poller = Poller::new()?;
    /// let polled = poller.clone();
    /// std::thread::spawn(move || while polled.wait(None, gmp_core::Waker::wake).is_ok() {});
    ///
    /// let (socket, mut peer) = UnixStream::pair()?;
    /// socket.set_nonblocking(true)?;
    /// let socket = poller.register(socket)?;
    /// std::thread::spawn(move || peer.write_all(b"hello"));
    /// assert_eq!(socket.retry(Direction::Read, |mut s| s.read(&mut [0; 8]))?, 5);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// Any other error of `call` but `Interrupted`, and those of [`wait`](Self::wait).
    #[track_caller]
    pub fn retry<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        gmp_core::checkpoint();
        loop {
            let mark = self.mark(direction);
            match call(self.get_ref()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            let recheck = self.recheck_interval(direction);
            if let Some(_queued) = self.wait(direction, mark, Waker::current())? {
                gmp_core::park_until(
                    "I/O",
                    recheck.map(|interval| gmp_core::time::now() + interval),
                );
            }
        }
    }
}

/// A poll fails only if the poller's descriptor was closed behind its back, or a second thread
/// blocks in it. No G that awaits I/O would wake again, so that is a panic, and the runtime aborts.
impl gmp_core::Poller for Poller<Waker> {
    fn has_waiters(&self) -> bool {
        self.answer_search();
        Poller::has_waiters(self)
    }

    fn poll(&self, ready: &mut dyn FnMut(Waker)) {
        Poller::poll(self, ready).expect("the network poller failed");
    }

    fn wait(&self, timeout: Option<Duration>, ready: &mut dyn FnMut(Waker)) {
        Poller::wait(self, timeout, ready).expect("the network poller failed");
    }

    fn interrupt(&self) {
        self.answer_search();
        Poller::interrupt(self);
    }

    fn shutdown(&self) {
        Poller::shutdown(self, Waker::wake);
    }
}
