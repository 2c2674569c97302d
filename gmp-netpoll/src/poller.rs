//! The poller: fetches events from the kernel and turns them into released waiters.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};
use std::{fmt, io};

use nix::errno::Errno;

use crate::Registration;
use crate::interrupt::{Entered, Interrupt};
use crate::sync::{ShortGuard, jitter_point, short_lock};
use crate::sys::{Backend, Events};
use crate::table::{PollDesc, Table};

/// The longest single stay in the kernel. Some kqueues refuse or shorten more than a day.
const LONGEST_BLOCK: Duration = Duration::from_secs(60 * 60);

/// Watches descriptors on behalf of waiters of type `W`.
///
/// Clones share one poller. Any number of threads may [`poll`](Self::poll) while one
/// [`wait`](Self::wait)s. Callbacks that are handed a waiter run outside all locks, so they may use the poller; if one
/// panics, the other events of that poll are lost.
pub struct Poller<W>(Arc<Shared<W>>);

struct Shared<W> {
    backend: Backend,
    interrupt: Interrupt,
    table: RwLock<Table<W>>,
    /// Set under the table's write lock, so `shutdown` misses no descriptor that is being added.
    shutdown: AtomicBool,
    waiting: AtomicUsize,
}

impl<W> Poller<W> {
    /// Opens a poller. It takes two descriptors on epoll and three on kqueue.
    ///
    /// Go's twin is `netpollinit`.
    #[doc(alias = "netpollinit")]
    pub fn new() -> io::Result<Self> {
        Ok(Poller(Arc::new(Shared {
            backend: Backend::new()?,
            interrupt: Interrupt::new(),
            table: RwLock::new(Table::new()),
            shutdown: AtomicBool::new(false),
            waiting: AtomicUsize::new(0),
        })))
    }

    /// Starts to watch `io`, which the caller has made non-blocking, in both directions.
    ///
    /// Go's twin is `netpollopen`.
    ///
    /// The registration owns `io`, so the descriptor cannot be closed while it is watched. To share
    /// it, or to keep it if this fails, pass an `Arc`; register each descriptor only once with one
    /// poller. A borrow will not do, since a leaked registration would outlive it:
    ///
    /// ```compile_fail,E0597
    /// let poller = gmp_netpoll::Poller::<()>::new().unwrap();
    /// let (reader, _writer) = std::io::pipe().unwrap();
    /// std::mem::forget(poller.register(&reader));
    /// ```
    ///
    /// # Errors
    /// If the poller has been shut down, or the kernel refuses, as epoll does a regular file.
    #[doc(alias = "netpollopen")]
    pub fn register<T: AsFd + 'static>(&self, io: T) -> io::Result<Registration<W, T>> {
        let desc = {
            let mut table = self.table_mut();
            if self.is_shutdown() {
                return Err(self.closed_error());
            }
            table.insert(io.as_fd().as_raw_fd())
        };
        jitter_point();
        // The table comes first, because the kernel reports present readiness at once. Another thread
        // may fetch that event, and would drop it for good if it did not find the token.
        let added = self.0.backend.add(io.as_fd(), desc.token);
        #[cfg(target_os = "linux")]
        let added = added.or_else(|errno| self.take_from_watch(io.as_fd(), desc.token, errno));
        if let Err(errno) = added {
            self.table_mut().remove(&desc);
            return Err(errno.into());
        }
        Ok(Registration::new(self.clone(), desc, io))
    }

    /// Hands the waiters of one batch of events to `ready`, and returns how many there were.
    /// Never blocks, and leaves an interrupt in place.
    ///
    /// Go's twin is `netpoll`.
    #[doc(alias = "netpoll")]
    pub fn poll(&self, ready: impl FnMut(W)) -> io::Result<usize> {
        let mut events = Events::new();
        self.fetch(&mut events, Some(Duration::ZERO))?;
        Ok(self.dispatch(&events, ready))
    }

    /// As [`poll`](Self::poll), but goes on until the kernel has no more events. Call it when an
    /// edge-triggered poller reports [this one's descriptor](Self::as_fd).
    pub fn poll_all(&self, mut ready: impl FnMut(W)) -> io::Result<usize> {
        let (mut events, mut released) = (Events::new(), 0);
        loop {
            self.fetch(&mut events, Some(Duration::ZERO))?;
            released += self.dispatch(&events, &mut ready);
            if !events.is_full() {
                return Ok(released);
            }
        }
    }

    /// As [`poll`](Self::poll), but blocks until a waiter is ready, the poller is interrupted or
    /// `timeout` has passed. Signals, and edges that nobody waits for, do not end it.
    ///
    /// Go's twin is `netpoll` with a delay.
    ///
    /// # Errors
    /// [`ResourceBusy`](io::ErrorKind::ResourceBusy) if another thread is blocked here.
    #[doc(alias = "netpoll")]
    pub fn wait(&self, timeout: Option<Duration>, mut ready: impl FnMut(W)) -> io::Result<usize> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut remaining = deadline.and(timeout);
        let mut events = Events::new();
        loop {
            let interrupted = self.block(&mut events, remaining)?;
            let released = self.dispatch(&events, &mut ready);
            if interrupted || released > 0 {
                return Ok(released);
            }
            // A signal, or an edge that nobody waited for. Block again for the time that is left.
            remaining = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if remaining == Some(Duration::ZERO) {
                return Ok(0);
            }
        }
    }

    /// Ends the current [`wait`](Self::wait), or else the next one. Repeats merge, and only the
    /// first to find a thread blocked makes a system call.
    ///
    /// Go's twin is `netpollBreak`.
    #[doc(alias = "netpollBreak")]
    pub fn interrupt(&self) {
        if self.0.interrupt.raise() {
            jitter_point();
            self.0.backend.write_interrupt();
        }
    }

    /// Closes every registration, hands all waiters to `ready`, and interrupts the poller. From now
    /// on, [`register`](Self::register) and [`Registration::wait`] fail.
    pub fn shutdown(&self, mut ready: impl FnMut(W)) {
        let descs = {
            let table = self.table_mut();
            self.0.shutdown.store(true, Ordering::Relaxed);
            table.all()
        };
        tracing::debug!(registered = descs.len(), "poller shut down");
        for desc in descs {
            jitter_point();
            self.close(&desc, &mut ready);
        }
        self.interrupt();
    }

    /// Whether [`shutdown`](Self::shutdown) has been called.
    pub fn is_shutdown(&self) -> bool {
        self.0.shutdown.load(Ordering::Relaxed)
    }

    /// Whether any waiter is queued. One relaxed load.
    ///
    /// Go's twin is `netpollAnyWaiters`.
    #[doc(alias = "netpollAnyWaiters")]
    pub fn has_waiters(&self) -> bool {
        self.0.waiting.load(Ordering::Relaxed) > 0
    }

    /// Shows `visit` each descriptor that has a waiter. That of a [`Registration`] stays open
    /// meanwhile, since `visit` runs under the poller's lock. So it must not use the poller.
    ///
    /// It is for `gmp::testing`, and is not part of the API.
    #[doc(hidden)]
    pub fn for_each_awaited(&self, visit: impl FnMut(RawFd)) {
        self.table().awaited().for_each(visit);
    }

    /// One stay in the kernel. Returns whether it consumed an interrupt.
    fn block(&self, events: &mut Events, timeout: Option<Duration>) -> io::Result<bool> {
        // Say that we are about to block, so that an interrupt from now on makes a system call. If
        // one has come already we still fetch, so that frequent interrupts cannot starve the events.
        let timeout = match self.0.interrupt.enter() {
            Entered::MayBlock => timeout.map(|timeout| timeout.min(LONGEST_BLOCK)),
            Entered::AlreadyRaised => Some(Duration::ZERO),
            Entered::Occupied => {
                let cause = "another thread is already blocked in this poller";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
            }
        };
        jitter_point();
        let fetched = self.fetch(events, timeout);
        jitter_point();
        // Drain before `leave`, while the flags still say that an interrupt is pending. Left
        // readable, the descriptor would end every later fetch at once.
        if events.has_interrupt() {
            self.0.backend.drain_interrupt();
        }
        jitter_point();
        let interrupted = self.0.interrupt.leave();
        fetched.map(|()| interrupted)
    }

    fn fetch(&self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        match self.0.backend.fetch(events, timeout) {
            Ok(()) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Counts each event as an edge, and releases its waiters. Go's twin is `netpollready`.
    fn dispatch(&self, events: &Events, mut ready: impl FnMut(W)) -> usize {
        let mut released = 0;
        let mut ready = |waiter| {
            released += 1;
            ready(waiter);
        };
        let waiting = self.waiting();
        for event in events.iter() {
            jitter_point();
            // The descriptor may have been deregistered since the fetch. The table's lock is free
            // again after this line, since `ready` may register or drop descriptors.
            let descs = self.table().get(event.token);
            for desc in descs.iter().flatten() {
                if let Some(edge) = event.read {
                    desc.read.edge(edge, waiting, &mut ready);
                }
                if let Some(edge) = event.write {
                    desc.write.edge(edge, waiting, &mut ready);
                }
            }
        }
        released
    }

    pub(crate) fn close(&self, desc: &PollDesc<W>, mut ready: impl FnMut(W)) {
        desc.read.close(self.waiting(), &mut ready);
        desc.write.close(self.waiting(), &mut ready);
    }

    /// Go's twin is `netpollclose`.
    pub(crate) fn deregister(&self, desc: &PollDesc<W>, fd: BorrowedFd<'_>) {
        // Closing is not enough: epoll keeps watching for as long as a duplicate is open.
        if let Err(errno) = self.0.backend.delete(fd) {
            tracing::warn!(?fd, %errno, "could not stop watching a descriptor");
        }
        jitter_point();
        #[cfg(target_os = "linux")]
        self.return_to_watch(fd);
        self.table_mut().remove(desc);
        // Only `poll_edge` or a leaked `Wait` can have left a waiter behind.
        self.close(desc, drop);
    }

    pub(crate) fn waiting(&self) -> &AtomicUsize {
        &self.0.waiting
    }

    pub(crate) fn closed_error(&self) -> io::Error {
        if self.is_shutdown() {
            io::Error::other("the poller has been shut down")
        } else {
            io::Error::other("the registration has been closed")
        }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    pub(crate) fn table(&self) -> ShortGuard<RwLockReadGuard<'_, Table<W>>> {
        short_lock(|| self.0.table.read())
    }

    pub(crate) fn table_mut(&self) -> ShortGuard<RwLockWriteGuard<'_, Table<W>>> {
        short_lock(|| self.0.table.write())
    }
}

impl<W> AsFd for Poller<W> {
    /// The descriptor of the epoll or the kqueue. It is readable while there are events, so another
    /// event loop can wait on it, in place of a thread that calls [`wait`](Self::wait), and then
    /// call [`poll_all`](Self::poll_all). An [`interrupt`](Self::interrupt) reaches only `wait`.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.backend.fd()
    }
}

impl<W> AsRawFd for Poller<W> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<W> Clone for Poller<W> {
    fn clone(&self) -> Self {
        Poller(self.0.clone())
    }
}

/// Clones are equal to each other, and to no other poller.
impl<W> PartialEq for Poller<W> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<W> Eq for Poller<W> {}

impl<W> fmt::Debug for Poller<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Poller")
            .field("waiting", &self.0.waiting)
            .field("shutdown", &self.0.shutdown)
            .finish()
    }
}
