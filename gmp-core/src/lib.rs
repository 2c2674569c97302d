#![doc = include_str!("../README.md")]

mod barrier;
mod builder;
mod config;
mod context;
mod counters;
pub mod diag;
mod goroutine;
mod host;
mod jitter;
mod join;
mod local;
pub mod monitor;
pub mod policy;
mod poller;
mod protocol;
mod runtime;
mod runtime_handle;
mod sched;
mod spawn;
mod syscall;
mod thread_lock;
mod util;
mod wait;
mod waker;

pub use builder::Builder;
pub use config::{BuildError, MAX_PROCS, MAX_STACK_SIZE, MIN_STACK_SIZE, Mode};
pub use context::{spawn_helper_thread, trim_slots};
pub use counters::Counters;
pub use goroutine::Runnable;
#[cfg(feature = "jitter")]
pub use jitter::{jitter_point, set_jitter};
pub use join::{Aborted, JoinHandle};
pub use local::goroutine_local;
pub use monitor::Monitor;
pub use policy::Policy;
pub use poller::Poller;
pub use protocol::status::State;
pub use runtime::Runtime;
pub use runtime_handle::RuntimeHandle;
pub use spawn::{GoroutineBuilder, SpawnError, current_id, in_goroutine, spawn};
pub use syscall::{blocking, syscall, with_os_thread_locals};
pub use thread_lock::{ThreadLock, lock_os_thread};
pub use wait::{NoSuspend, checkpoint, park, park_until, park_with, sleep, sleep_until, yield_now};
pub use waker::Waker;
