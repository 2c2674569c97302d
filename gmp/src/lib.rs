#![doc = include_str!("../README.md")]
//!
//! # Where to look
//!
//! | to | see |
//! |---|---|
//! | start a runtime | [`run`], [`Builder`], [`Runtime`] |
//! | start goroutines | [`spawn`], [`scope()`], [`GoroutineBuilder`] |
//! | pass messages | [`chan`], [`select!`] |
//! | share state | [`sync`] |
//! | keep a value for each goroutine | [`goroutine_local!`] |
//! | cancel | [`context`], [`Group`] |
//! | wait for a time | [`sleep`], [`time`] |
//! | use sockets and pipes | [`net`] |
//! | block or compute | [`syscall`], [`blocking`], [`checkpoint`] |
//! | run async code | [`spawn_async`], [`task`], [`block_on`] |
//! | use a library that cares about threads | [`lock_os_thread`], [`os_thread`], [`Mode`] |
//! | test concurrent code | [`testing`] |
//! | see inside | [`dump`], [`diag`] |
//! | change how it schedules | [`policy`], [`monitor`] |
//! | build a wait of your own | [`wait`] |
#![deny(unsafe_code)]

mod builder;
pub mod chan;
pub mod context;
pub mod diag;
mod future;
mod group;
mod local;
pub mod net;
pub mod os_thread;
pub mod policy;
mod scope;
mod settings;
mod span;
pub mod sync;
pub mod task;
pub mod testing;
pub mod time;
mod util;

pub use builder::{Builder, run};
pub use diag::dump;
pub use future::block_on;
pub use gmp_core::{
    Aborted, BuildError, Counters, GoroutineBuilder, JoinHandle, MAX_PROCS, MAX_RESERVE,
    MAX_SCHED_GROUPS, MAX_STACK_SIZE, MIN_STACK_SIZE, Mode, Runtime, RuntimeHandle, SchedGroup,
    SchedGroupError, SpawnError, State, ThreadLock, blocking, checkpoint, current_id,
    current_priority, in_goroutine, lock_os_thread, set_priority, set_sched_group, sleep,
    sleep_until, spawn, spawn_async, syscall, trim_slots, with_os_thread_locals, yield_now,
};
pub use group::{Group, GroupScope};
#[doc(hidden)]
pub use local::{__AnyValue, __Finder};
pub use local::{AccessError, LocalKey};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use span::in_current_span;

/// The standard monitor, and the trait for writing another.
pub mod monitor {
    pub use gmp_core::monitor::*;
    pub use gmp_sysmon::{Config, RuntimeMonitor};
}

/// What waits of your own are built from.
pub mod wait {
    pub use gmp_core::steplog::Action;
    pub use gmp_core::{
        NoSuspend, Object, Operation, Waker, choose, note_wait, park, park_until, park_with,
        switch_point,
    };
}
