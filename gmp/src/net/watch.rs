//! Which pollers watch a descriptor.
//!
//! A descriptor is registered at its first wait, with the poller of whoever waits, so a goroutine
//! never depends on another runtime's threads. There is usually one registration. There are more
//! while several runtimes wait at once, and those left unused are dropped at the next look-up.

use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::{io, thread};

use gmp_core::Waker;
use gmp_netpoll::{Direction, Poller, Registration};

use crate::util::locked;

pub(super) type Watch<T> = Arc<Registration<Waker, Arc<T>>>;

/// A `Watch` is cloned only under this lock, and the list's own is the last to be dropped. So a
/// descriptor has left a poller before it can be added to that poller again.
pub(super) struct Watches<T: AsFd>(Mutex<Vec<Watch<T>>>);

impl<T: AsFd + 'static> Watches<T> {
    pub(super) fn new() -> Self {
        Watches(Mutex::new(Vec::new()))
    }

    /// The registration with the caller's poller, if there is one.
    pub(super) fn find(&self) -> Option<Watch<T>> {
        with_own_poller(|own| {
            let poller = own.or(BACKGROUND.get())?;
            locked(&self.0, |watches| pick(watches, poller))
        })
    }

    pub(super) fn find_or_register(&self, io: &Arc<T>) -> io::Result<Watch<T>> {
        with_own_poller(|own| {
            let poller = match own {
                Some(own) => own,
                None => background_poller()?,
            };
            locked(&self.0, |watches| {
                if let Some(watch) = pick(watches, poller) {
                    return Ok(watch);
                }
                let watch = Arc::new(poller.register(io.clone())?);
                watches.push(watch.clone());
                Ok(watch)
            })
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

/// Calls `f` with the poller of the caller's runtime. Each goroutine looks it up once, because the
/// look-up counts references that all Ps share.
fn with_own_poller<R>(f: impl FnOnce(Option<&Poller<Waker>>) -> R) -> R {
    struct Own(Option<Poller<Waker>>);
    let look_up = || gmp_core::goroutine_local(|| Own(Poller::current()));
    let own = gmp_core::in_goroutine().then(look_up).flatten();
    f(own.as_ref().and_then(|own| own.0.as_ref()))
}

fn pick<T: AsFd>(watches: &mut Vec<Watch<T>>, poller: &Poller<Waker>) -> Option<Watch<T>> {
    // `get_mut` succeeds when nobody else holds the watch.
    watches.retain_mut(|watch| watch.poller() == poller || Arc::get_mut(watch).is_none());
    watches.iter().find(|w| w.poller() == poller).cloned()
}

static BACKGROUND: OnceLock<Poller<Waker>> = OnceLock::new();

/// The poller for callers that have none. With it a thread waits just as a goroutine does, parked
/// on its `Waker`; in poll(2) it would need a descriptor of its own to hear of a new deadline.
fn background_poller() -> io::Result<&'static Poller<Waker>> {
    static STARTING: Mutex<()> = Mutex::new(());
    if let Some(poller) = BACKGROUND.get() {
        return Ok(poller);
    }
    locked(&STARTING, |()| {
        if let Some(poller) = BACKGROUND.get() {
            return Ok(poller);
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
        Ok(BACKGROUND.get_or_init(|| poller))
    })
}
