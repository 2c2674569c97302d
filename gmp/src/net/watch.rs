//! Which pollers watch a descriptor.
//!
//! A descriptor is registered at its first wait, with the poller of whoever waits, so a goroutine
//! never depends on another runtime's threads. There is usually one registration. There are more
//! while several runtimes wait at once, and those left unused are dropped at the next look-up.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{io, thread};

use gmp_core::{NoSuspend, Waker};
use gmp_netpoll::{Direction, Poller, Registration};

pub(super) type Watch<T> = Arc<Registration<Waker, Arc<T>>>;

/// A `Watch` is cloned only under this lock, and the list's own is the last to be dropped. So a
/// descriptor has left a poller before it can be added to that poller again.
pub(super) struct Watches<T: AsFd>(Mutex<Vec<Watch<T>>>);

/// Runs `f` under one of our locks, where the monitor must not suspend this thread.
pub(super) fn locked<T, R>(mutex: &Mutex<T>, f: impl FnOnce(&mut T) -> R) -> R {
    let _no_suspend = NoSuspend::new();
    f(&mut mutex.lock().unwrap_or_else(PoisonError::into_inner))
}

impl<T: AsFd + 'static> Watches<T> {
    pub(super) fn new() -> Self {
        Watches(Mutex::new(Vec::new()))
    }

    /// The registration with the caller's poller, if there is one.
    pub(super) fn find(&self) -> Option<Watch<T>> {
        let poller = Poller::current().or_else(|| BACKGROUND.get().cloned())?;
        locked(&self.0, |watches| pick(watches, &poller))
    }

    pub(super) fn find_or_register(&self, io: &Arc<T>) -> io::Result<Watch<T>> {
        let poller = Poller::current().map_or_else(background_poller, Ok)?;
        locked(&self.0, |watches| {
            if let Some(watch) = pick(watches, &poller) {
                return Ok(watch);
            }
            let watch = Arc::new(poller.register(io.clone())?);
            watches.push(watch.clone());
            Ok(watch)
        })
    }

    /// Wakes all who wait in `direction`, in any runtime.
    pub(super) fn wake(&self, direction: Direction) {
        let mut wakers = Vec::new();
        locked(&self.0, |watches| {
            for watch in watches {
                watch.wake(direction, |waker| wakers.push(waker));
            }
        });
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<T: AsFd> Drop for Watches<T> {
    fn drop(&mut self) {
        // Deregistering takes the poller's lock.
        locked(&self.0, Vec::clear);
    }
}

fn pick<T: AsFd>(watches: &mut Vec<Watch<T>>, poller: &Poller<Waker>) -> Option<Watch<T>> {
    // `get_mut` succeeds when nobody else holds the watch.
    watches.retain_mut(|watch| watch.poller() == poller || Arc::get_mut(watch).is_none());
    watches.iter().find(|w| w.poller() == poller).cloned()
}

static BACKGROUND: OnceLock<Poller<Waker>> = OnceLock::new();

/// The poller for callers that have none. With it a thread waits just as a goroutine does, parked
/// on its `Waker`; in poll(2) it would need a descriptor of its own to hear of a new deadline.
fn background_poller() -> io::Result<Poller<Waker>> {
    static STARTING: Mutex<()> = Mutex::new(());
    if let Some(poller) = BACKGROUND.get() {
        return Ok(poller.clone());
    }
    locked(&STARTING, |()| {
        if let Some(poller) = BACKGROUND.get() {
            return Ok(poller.clone());
        }
        let poller = Poller::new()?;
        let polled = poller.clone();
        thread::Builder::new()
            .name("gmp-netpoll".into())
            .spawn(move || {
                loop {
                    polled
                        .wait(None, Waker::wake)
                        .expect("the network poller failed");
                }
            })?;
        Ok(BACKGROUND.get_or_init(|| poller).clone())
    })
}
