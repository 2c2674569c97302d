//! A G's closure and its result, with their types erased.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::atomic::Ordering::Release;
use std::{ptr, thread};

use super::{Entry, Goroutine, Options, Sighting, Stack, Tenant};
use crate::context::{Context, with_goroutine};
use crate::join::Aborted;
use crate::protocol::outcome::Delivery;
use crate::protocol::status::Ticket;
use crate::util::drop_despite_panics;
use crate::{State, Waker};

type Room = [usize; 4];

/// Holds one value of any type: in place if it fits, else in a box.
pub(super) struct Payload(UnsafeCell<MaybeUninit<Room>>);

impl Payload {
    const fn fits<V>() -> bool {
        size_of::<V>() <= size_of::<Room>() && align_of::<V>() <= align_of::<Room>()
    }

    /// # Safety
    /// The payload is the caller's.
    #[inline]
    unsafe fn put<V>(&self, value: V) {
        // SAFETY: the caller's promise, and what is written fits.
        unsafe {
            match Self::fits::<V>() {
                true => self.0.get().cast::<V>().write(value),
                false => self.0.get().cast::<Box<V>>().write(Box::new(value)),
            }
        }
    }

    /// # Safety
    /// The payload is the caller's, and a `V` was put there and not taken.
    #[inline]
    unsafe fn take<V>(&self) -> V {
        // SAFETY: the caller's promise.
        unsafe {
            match Self::fits::<V>() {
                true => self.0.get().cast::<V>().read(),
                false => *self.0.get().cast::<Box<V>>().read(),
            }
        }
    }
}

/// What is to become of a G's closure.
#[derive(Clone, Copy)]
pub(super) enum Fate<'a> {
    Run(&'a Tenant),
    Cancel(&'a Aborted),
}

/// [`end`] for the types of one G. Only that G's owner may call it, once.
pub(super) type Body = unsafe fn(&'static Goroutine, Fate<'_>) -> Delivery<Waker>;

/// Runs or drops the closure, and delivers the result. It does not unwind.
///
/// # Safety
/// The caller owns the G, and its payload holds an `F`.
unsafe fn end<F: FnOnce() -> T, T>(g: &'static Goroutine, fate: Fate<'_>) -> Delivery<Waker> {
    let work = || {
        // SAFETY: the caller's promise.
        let closure = unsafe { g.payload.take::<F>() };
        match fate {
            Fate::Run(_) => Ok(closure()),
            Fate::Cancel(why) => Err(Box::new(why.clone()) as _),
        }
    };
    let result: thread::Result<T> = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(Err);
    if let Fate::Run(tenant) = fate {
        // Only destructors are left to run, and shutdown must not unwind out of their waits.
        tenant.unwound.set(true);
        tenant.locals.clear();
    }
    // SAFETY: the joiner reads the payload only after `deliver`.
    unsafe { g.payload.put(result) };
    let delivery = g.outcome.deliver();
    if delivery.unwanted {
        // SAFETY: the joiner has left without it.
        drop_despite_panics(unsafe { g.payload.take::<thread::Result<T>>() });
    }
    delivery
}

/// # Safety
/// The caller owns the G, which has not started, and `body` is its body.
pub(super) unsafe fn cancel(g: &'static Goroutine, body: Body, why: Aborted) {
    // SAFETY: the caller's promise.
    let delivery = unsafe { body(g, Fate::Cancel(&why)) };
    g.status.finish();
    if delivery.unwanted {
        // SAFETY: the joiner left first.
        unsafe { g.recycle(None) };
    }
    if let Some(joiner) = delivery.waiter {
        joiner.wake();
    }
}

/// A free record, and the numbers of the G that will have it.
pub(crate) struct Birth {
    pub(super) record: &'static Goroutine,
    pub(super) id: u64,
    pub(super) runtime_id: u64,
}

/// Makes a G. Its first ticket is in the `Entry`.
#[inline]
pub(crate) fn create<F, T>(
    birth: Birth,
    options: Option<Box<Options>>,
    spawned_at: &'static Location<'static>,
    closure: F,
) -> (Entry, Joiner<T>)
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let goroutine = birth.record;
    let spawned_at = (options.as_ref().and_then(|o| o.spawned_at)).unwrap_or(spawned_at);
    goroutine.hints.begin(options.as_deref());
    // SAFETY: a free record is ours until `begin`, and its cells own nothing.
    unsafe {
        goroutine.outcome.begin(birth.id);
        goroutine.stack.get().write(Stack::Unstarted(end::<F, T>));
        goroutine.payload.put(closure);
    }
    // All three pair with a `Sighting`: who reads this G's sees that the id has changed.
    (goroutine.spawned_at).store(ptr::from_ref(spawned_at).cast_mut(), Release);
    if let Some(options) = options {
        goroutine.options.store(Box::into_raw(options), Release);
    }
    goroutine.runtime_id.store(birth.runtime_id, Release);
    let ticket = goroutine.status.begin();
    let joiner = Joiner {
        goroutine,
        first: ticket,
        taken: false,
        result: PhantomData,
    };
    (Entry { goroutine, ticket }, joiner)
}

/// The one handle through which a G's result is taken. The record is not reused
/// while this lives.
pub(crate) struct Joiner<T> {
    goroutine: &'static Goroutine,
    first: Ticket,
    taken: bool,
    /// Invariant, as the G's own side has fixed the type.
    result: PhantomData<fn(T) -> T>,
}

impl<T> Joiner<T> {
    pub(crate) fn id(&self) -> u64 {
        self.goroutine.id()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: we are the joiner.
        unsafe { self.goroutine.options() }?.name.as_deref()
    }

    pub(crate) fn sighting(&self) -> Sighting {
        Sighting::of(self.goroutine)
    }

    pub(crate) fn state(&self) -> State {
        self.goroutine.status.state()
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.goroutine.outcome.is_settled()
    }

    /// False if there is nothing left to wait for.
    #[inline]
    pub(crate) fn await_with(&mut self, waker: Waker) -> bool {
        // SAFETY: there is one `Joiner`, and we have it mutably.
        unsafe { self.goroutine.outcome.await_with(waker) }
    }

    /// A copy of the first ticket, if the G is still waiting to start.
    #[inline]
    pub(crate) fn unstarted(&self) -> Option<Entry> {
        let (goroutine, ticket) = (self.goroutine, self.first);
        Some(Entry { goroutine, ticket }).filter(|entry| !entry.is_stale())
    }

    /// The result, if the G has ended and it has not been taken.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<thread::Result<T>> {
        let is_there = self.goroutine.outcome.is_done() && !mem::replace(&mut self.taken, true);
        // SAFETY: a result that was delivered is the joiner's.
        is_there.then(|| unsafe { self.goroutine.payload.take() })
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        if self.taken || self.goroutine.outcome.leave() {
            // Dropped last, since its destructor may panic.
            let _unwanted = self.take();
            // SAFETY: the G left the outcome first, and we are done with it.
            with_goroutine(|here| unsafe { self.goroutine.recycle(here.map(Context::nursery)) });
        }
    }
}
