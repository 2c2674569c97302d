//! Plugs a [`Poller`] into a gmp scheduler, which decides when to poll and where woken Gs go.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use gmp_core::Waker;

use crate::{Direction, Poller, Registration};

impl Poller<Waker> {
    /// The poller of the calling goroutine's runtime. `None` on a plain thread, and in a runtime
    /// that has no poller or one of another type.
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
        (&*poller as &dyn Any).downcast_ref().cloned()
    }
}

impl<T: AsFd> Registration<Waker, T> {
    /// Repeats a non-blocking `call` until it gets through, and parks the goroutine or thread while
    /// it reports `WouldBlock`. Somebody must poll meanwhile, as a runtime does its poller.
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
            if let Some(_queued) = self.wait(direction, mark, Waker::current())? {
                gmp_core::park("I/O");
            }
        }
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

    fn shutdown(&self) {
        Poller::shutdown(self, Waker::wake);
    }
}
