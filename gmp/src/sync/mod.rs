//! Locks that park a goroutine and leave its thread free.
//!
//! | to | use | shaped as in |
//! |---|---|---|
//! | guard a value | [`Mutex`], [`RwLock`] | parking_lot |
//! | wait for it to change | [`Condvar`] | parking_lot |
//! | initialise once | [`Once`] | parking_lot |
//! | wait for work to end | [`WaitGroup`] | Go |
//! | limit concurrency | [`Semaphore`] | tokio |
//! | move in step | [`Barrier`] | std |
//!
//! Each can be shared by goroutines of any runtime and by plain threads, which it blocks, and each
//! can be a `static`. A wait that a shutdown unwinds leaves its lock in order for the others.
//! A goroutine that a shutdown [leaks](crate::Runtime::shutdown_leaking) does not.
//! Unlocking and notifying never wait, switch or unwind.
//!
//! std's locks also work in a goroutine, and suit a short stretch with no wait in it. But one that
//! is contended blocks the thread, and holds up its P until the monitor takes that away.

// To read the code, start at `wait_list`, then `raw_mutex`.
#![deny(unsafe_code)]

mod barrier;
#[allow(unsafe_code)]
mod condvar;
mod guards;
#[allow(unsafe_code)]
mod mutex;
mod once;
mod platform;
mod raw_mutex;
mod raw_rw_lock;
#[allow(unsafe_code)]
mod raw_traits;
#[allow(unsafe_code)]
mod rw_lock;
mod semaphore;
mod wait_group;
mod wait_list;

pub use self::barrier::{Barrier, BarrierWaitResult};
pub use self::condvar::{Condvar, WaitTimeoutResult};
pub use self::guards::{
    MappedMutexGuard, MappedRwLockReadGuard, MappedRwLockWriteGuard, MutexGuard, RwLockReadGuard,
    RwLockUpgradableReadGuard, RwLockWriteGuard,
};
pub use self::mutex::Mutex;
pub use self::once::{Once, OnceState};
pub use self::rw_lock::RwLock;
pub use self::semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub(crate) use self::wait_group::Counted;
pub use self::wait_group::WaitGroup;
