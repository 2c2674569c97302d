//! Which pollers a descriptor is registered with.
//!
//! A descriptor is registered at its first wait, with the poller of whoever waits, so a goroutine
//! never depends on another runtime's threads. There is usually one registration. There are more
//! while several runtimes wait at once, and those left unused are dropped at the next look-up.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use gmp_core::{RuntimeHandle, Waker};
use gmp_netpoll::{Direction, Poller};

use crate::util::ShortLock;

pub(super) type Registration<T> = Arc<gmp_netpoll::Registration<Waker, Arc<T>>>;

/// A registration is cloned only under this lock, and the list's own reference is the last to be
/// dropped. So a descriptor has left a poller before it can be added to that poller again.
pub(super) struct Registrations<T: AsFd>(ShortLock<Vec<Registration<T>>>);

impl<T: AsFd + 'static> Registrations<T> {
    pub(super) fn new() -> Self {
        Registrations(ShortLock::new(Vec::new()))
    }

    /// The registration with the caller's poller, if there is one.
    pub(super) fn find(&self) -> Option<Registration<T>> {
        with_caller(|caller| {
            let poller = caller.poller.as_ref().or(BACKGROUND_POLLER.get())?;
            self.0.with(|list| find_and_prune(list, poller))
        })
    }

    pub(super) fn find_or_register(&self, io: &Arc<T>) -> io::Result<Registration<T>> {
        with_caller(|caller| {
            let poller = match &caller.poller {
                Some(poller) => poller,
                None => background_poller()?,
            };
            self.0.with(|list| {
                if let Some(registration) = find_and_prune(list, poller) {
                    return Ok(registration);
                }
                let registration = Arc::new(poller.register(io.clone())?);
                list.push(registration.clone());
                Ok(registration)
            })
        })
    }

    /// Removes the descriptor from every poller in which no call is using it.
    pub(super) fn drop_unused(&self) {
        self.0.with(|list| list.retain_mut(is_in_use));
    }

    /// Wakes all who wait in a poller for `direction`, in any runtime.
    pub(super) fn wake(&self, direction: Direction) {
        let mut wakers = Vec::new();
        self.0.with(|list| {
            for registration in list {
                registration.wake(direction, |waker| wakers.push(waker));
            }
        });
        wakers.into_iter().for_each(Waker::wake);
    }
}

fn find_and_prune<T: AsFd>(
    list: &mut Vec<Registration<T>>,
    poller: &Poller<Waker>,
) -> Option<Registration<T>> {
    list.retain_mut(|registration| registration.poller() == poller || is_in_use(registration));
    list.iter().find(|r| r.poller() == poller).cloned()
}

/// Whether anybody but the list holds a reference, or a poll has left its waker there.
fn is_in_use<T: AsFd>(registration: &mut Registration<T>) -> bool {
    Arc::get_mut(registration).is_none_or(|unshared| unshared.has_waiters())
}

/// Where the code that makes a call runs. A plain thread has neither a runtime nor a poller.
#[derive(Default)]
pub(super) struct Caller {
    pub(super) runtime: Option<RuntimeHandle>,
    poller: Option<Poller<Waker>>,
}

/// Each goroutine looks its runtime and poller up once, because the look-up counts references that
/// all Ps share.
pub(super) fn with_caller<R>(f: impl FnOnce(&Caller) -> R) -> R {
    let look_up = || Caller {
        runtime: RuntimeHandle::current(),
        poller: Poller::current(),
    };
    let goroutine = gmp_core::in_goroutine().then(|| gmp_core::goroutine_local_send(look_up));
    match goroutine.flatten() {
        Some(caller) => f(&caller),
        None => f(&Caller::default()),
    }
}

static BACKGROUND_POLLER: OnceLock<Poller<Waker>> = OnceLock::new();

/// The poller for callers that have none. With it a thread waits just as a goroutine does, parked
/// on its `Waker`; in poll(2) it would need a descriptor of its own to hear of a new deadline.
fn background_poller() -> io::Result<&'static Poller<Waker>> {
    static STARTING: ShortLock<()> = ShortLock::new(());
    if let Some(poller) = BACKGROUND_POLLER.get() {
        return Ok(poller);
    }
    // `OnceLock` cannot be initialised by a function that may fail, so a lock of our own keeps two
    // callers from starting a thread each.
    STARTING.with(|()| {
        if let Some(poller) = BACKGROUND_POLLER.get() {
            return Ok(poller);
        }
        let poller = Poller::new()?;
        let polled = poller.clone();
        let builder = thread::Builder::new().name("gmp-netpoll".into());
        gmp_core::spawn_helper_thread(builder, move || {
            loop {
                polled
                    .wait(None, Waker::wake)
                    .expect("the network poller failed");
            }
        })?;
        Ok(BACKGROUND_POLLER.get_or_init(|| poller))
    })
}
