//! Stands in for `src/sync/platform.rs`.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

// No model is recorded.
pub use gmp::wait::{Action, Object, Operation};
pub use loom::sync::MutexGuard as ShortGuard;
use loom::sync::{Mutex, Notify};

pub struct ShortLock<T>(Mutex<T>);

impl<T> ShortLock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> ShortGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// loom's, made at its first use so that `new` can be `const`. To loom that is a write, so a model
/// uses each lock once before it starts a thread.
pub struct AtomicU64(u64, OnceLock<loom::sync::atomic::AtomicU64>);

impl AtomicU64 {
    pub const fn new(value: u64) -> Self {
        Self(value, OnceLock::new())
    }
}

impl Deref for AtomicU64 {
    type Target = loom::sync::atomic::AtomicU64;

    fn deref(&self) -> &Self::Target {
        self.1.get_or_init(|| self.0.into())
    }
}

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

// All the threads of a model run on one real thread, and so share these.
thread_local! {
    static CLOCK: Cell<Instant> = Cell::new(*START);
    static TICK: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

loom::thread_local! {
    static NOTIFIED: Arc<Notify> = Arc::default();
    static IS_LEAKED: Cell<bool> = Cell::new(false);
}

/// The caller stands for a leaked goroutine from now on.
pub fn leak_this_thread() {
    IS_LEAKED.with(|is_leaked| is_leaked.set(true));
}

/// A model's threads must all end, so this unwinds.
pub fn park_for_ever() -> ! {
    std::panic::resume_unwind(Box::new("parked for ever"))
}

/// From now on, each look at the clock moves it on by `tick`.
pub fn reset_clock(tick: Duration) {
    CLOCK.set(*START);
    TICK.set(tick);
}

pub fn now() -> Instant {
    CLOCK.replace(CLOCK.get() + TICK.get())
}

#[derive(Clone)]
pub struct Waker {
    notified: Arc<Notify>,
    is_leaked: bool,
}

impl Waker {
    pub fn current() -> Self {
        Self {
            notified: NOTIFIED.with(Arc::clone),
            is_leaked: IS_LEAKED.with(Cell::get),
        }
    }

    pub fn is_leaked(&self) -> bool {
        self.is_leaked
    }

    pub fn wake(self) {
        self.notified.notify();
    }
}

/// A deadline passes at once; loom moves the other threads' steps before and after it. A wait
/// without one may return spuriously.
pub fn park_until(_reason: &'static str, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => CLOCK.set(deadline.max(CLOCK.get())),
        None => NOTIFIED.with(Arc::clone).wait(),
    }
}

pub struct NoSuspend;

impl NoSuspend {
    pub fn new() -> Self {
        Self
    }
}

pub fn checkpoint() {}

// No model runs under a test's policy, so these do nothing.
pub use gmp_core::{switch_point, with_switch_points};

/// A spin only repeats the first try.
pub const SPINS: u32 = 0;

pub fn pause() {}
