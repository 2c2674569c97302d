//! Locks that park a goroutine and leave its thread free.
//!
//! | to | use | shaped as in |
//! |---|---|---|
//! | guard a value | [`Mutex`], [`RwLock`], [`FairMutex`], [`ReentrantMutex`] | parking_lot |
//! | wait for it to change | [`Condvar`] | parking_lot |
//! | initialise once | [`Once`] | parking_lot |
//! | wait for work to end | [`WaitGroup`] | Go |
//! | limit concurrency | [`Semaphore`] | tokio |
//! | move in step | [`Barrier`] | std |
//!
//! Each can be shared by goroutines of any runtime and by plain threads, which it blocks, and each
//! can be a `static`. Unlocking and notifying never wait, switch or unwind. A timed call that can
//! have what it waits for takes that, even if it gets to run only after its deadline. A
//! [`Context`](crate::context::Context) has forms of these waits that give up when it ends.
//!
//! A wait that a shutdown unwinds leaves its lock in order for the others. A waiter that a shutdown
//! [leaks](crate::Runtime::shutdown_leaking) takes nothing: the next use of the lock passes over it.
//! But a leaked goroutine keeps what it already had: a lock that it holds, and a lock, permit or
//! wake-up that it was given just before it was leaked. Those who were waiting behind it then go on
//! only when another has to wait for that lock too.
//!
//! std's locks also work in a goroutine, and suit a short stretch with no wait in it. But one that
//! is contended blocks the thread, and holds up its P until the monitor takes that away.

// To read the code, start at `wait_list`, then `raw_mutex`.
#![deny(unsafe_code)]

mod arc_guards;
mod barrier;
mod condvar;
mod forward;
mod limit;
mod mutex;
mod once;
mod platform;
mod raw_mutex;
mod raw_rw_lock;
mod raw_traits;
mod reentrant_mutex;
mod rw_lock;
mod semaphore;
mod unchecked;
mod wait_group;
mod wait_list;

pub use lock_api;

pub use self::arc_guards::{
    ArcMutexGuard, ArcReentrantMutexGuard, ArcRwLockReadGuard, ArcRwLockUpgradableReadGuard,
    ArcRwLockWriteGuard,
};
pub use self::barrier::{Barrier, BarrierWaitResult};
pub use self::condvar::{Condvar, WaitTimeoutResult};
pub(crate) use self::limit::Limit;
pub use self::mutex::{
    FairMutex, FairMutexGuard, MappedFairMutexGuard, MappedMutexGuard, Mutex, MutexGuard,
    const_fair_mutex, const_mutex,
};
pub use self::once::{Once, OnceState};
pub use self::raw_mutex::{RawFairMutex, RawMutex};
pub use self::raw_rw_lock::RawRwLock;
pub use self::reentrant_mutex::{
    MappedReentrantMutexGuard, RawThreadId, ReentrantMutex, ReentrantMutexGuard,
    const_reentrant_mutex,
};
pub use self::rw_lock::{
    MappedRwLockReadGuard, MappedRwLockWriteGuard, RwLock, RwLockReadGuard,
    RwLockUpgradableReadGuard, RwLockWriteGuard, const_rwlock,
};
pub use self::semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub(crate) use self::wait_group::Counted;
pub use self::wait_group::WaitGroup;
pub(crate) use self::wait_list::deadline_after;
