//! Testing concurrent code as it is: in virtual time, and on schedules that come from a seed.
//!
//! | to | call |
//! |---|---|
//! | test a timeout or a back-off without waiting for it | [`run`] |
//! | look at the state once every other goroutine waits | [`settle`] |
//! | search for a schedule on which the code fails | [`explore`] |
//! | run one schedule again | [`run_seeded`], [`replay`] |
//! | change a limit, or get the failure as a value | [`Builder`] |
//!
//! Each test has a runtime of its own, whose goroutines run one at a time. A goroutine runs from one
//! *switch point* to the next, and that is one *step*. There is a switch point at each wait, yield
//! and spawn, and at each call on a channel, lock, wait group or context. A call that lets others go
//! on, such as a send or an unlock, has a second one after its work.
//!
//! # Time
//!
//! Time stands still until every goroutine waits, and then jumps to the next timer. Sleeps, timers,
//! tickers, timeouts, deadlines and contexts follow it. [`time::now`](crate::time::now) reads it, so
//! make deadlines from that and not from `Instant::now`. It stops for good when the test's closure
//! returns.
//!
//! # What fails a test
//!
//! Each [`FailureKind`] does: a panic of the test's closure, a panic that nobody joins, a deadlock,
//! a goroutine that is left over, too many steps, and a step that does not end. The goroutines are
//! then unwound, as at any shutdown.
//!
//! The test harness captures what goroutines print. Thread-locals start fresh in each test, and in
//! each run of [`explore`]. Within a run a goroutine may get those of one that has ended, as it may
//! anywhere, and their destructors are no part of the schedule.
//! `GMP_PROCS`, `GMP_POLICY` and `GMP_DEBUG` have no effect.
//!
//! # What is outside the schedule
//!
//! | this | in a test |
//! |---|---|
//! | [`syscall`](crate::syscall), [`blocking`](crate::blocking), another runtime's `run` | It is part of one step, however long it takes. No other goroutine runs meanwhile, so it must not wait for one. The clock inside it is the real one. |
//! | std's locks, channels and `thread::sleep` | The same, unless `gmp-intercept` makes them waits. Without that, a goroutine that blocks on a std lock which another holds across a switch point [stalls](FailureKind::Stall). |
//! | [`lock_os_thread`](crate::lock_os_thread), a thread of a goroutine's own | It works, and changes no history. |
//! | a plain thread or another runtime that wakes a goroutine | The test does not wait for it: time moves, or it is a deadlock. Wait for it inside `blocking`, or set [`Builder::outside_wait`]. |
//! | real sockets | While a goroutine waits for one, the test waits 1 ms of real time before the clock moves. For a peer [outside the test](adopt) it waits as long as the jump is, up to 1 s. A deadlock is reported after [`Builder::stall_limit`], or after 1 s if each peer is a socket of the test's own. [`MemoryStream`](crate::net::MemoryStream) needs none of that. |
//! | atomics | They are not switch points. A race on them is found only if a switch point lies within it, and weak orderings never show. Those are loom's. |
//!
//! One seed gives one history as long as the test's own code does the same each time. Outside
//! threads, real sockets, the real clock, statics, random numbers and the order of a `HashMap` can
//! each break that, and [`explore`] says so if a failure does not repeat.

mod builder;
mod clock;
mod failure;
mod history;
mod panics;
mod policy;
mod schedule;
mod shrink;
mod sockets;
mod strategy;
mod test;

use std::panic::resume_unwind;

pub use self::builder::Builder;
pub use self::clock::settle;
pub use self::failure::{Failure, FailureKind};
pub use self::sockets::adopt;
pub(crate) use self::test::{is_in_test, mark_as_background};

/// Runs `work` and its goroutines one at a time, in virtual time, and returns its result.
///
/// They take turns in the order in which they became runnable. Each runs until it waits or yields,
/// or for some two hundred steps.
///
/// ```
/// use std::time::Duration;
///
/// gmp::testing::run(|| {
///     let start = gmp::time::now();
///     let (_sender, receiver) = gmp::chan::bounded::<()>(0);
///     assert!(receiver.recv_timeout(Duration::from_secs(30)).is_err());
///     assert_eq!(gmp::time::now() - start, Duration::from_secs(30));
/// });
/// ```
///
/// # Panics
/// With the payload of `work`'s own panic, or with the report of any other [`Failure`]. Also inside
/// another test, as all of these functions do. From a goroutine of an ordinary runtime they work,
/// as [`blocking`](crate::blocking) calls.
#[doc(alias = "synctest")]
#[track_caller]
pub fn run<F, T>(work: F) -> T
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Builder::new().run(work)
}

/// As [`run`], but `seed` decides who runs after each step, and which case a `select!` picks.
///
/// ```
/// let winner = || {
///     let (sender, receiver) = gmp::chan::bounded(3);
///     for (number, sender) in vec![sender; 3].into_iter().enumerate() {
///         gmp::spawn(move || sender.send(number));
///     }
///     receiver.recv()
/// };
/// assert_eq!(gmp::testing::run_seeded(7, winner), gmp::testing::run_seeded(7, winner));
/// ```
///
/// # Panics
/// With the report of a [`Failure`].
#[track_caller]
pub fn run_seeded<F, T>(seed: u64, work: F) -> T
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Builder::new().run_seeded(seed, work)
}

/// Runs `work` on up to `runs` schedules, and stops at the first that fails.
///
/// The first is that of [`run`]. The others are by turns random ones and those of PCT (Burckhardt
/// et al., ASPLOS 2010), which runs goroutines by random priorities and changes those in a few
/// places. They are the same each time, unless [`Builder::seed`] is changed.
///
/// A schedule that fails is cut down to the few switches that matter, and run once more for the
/// report. Only that run's panics are printed. What `work` itself prints is kept from every run.
///
/// ```should_panic
/// use gmp::sync::Mutex;
///
/// gmp::testing::explore(100, || {
///     let balance = Mutex::new(100);
///     let withdraw = || {
///         if *balance.lock() >= 100 {
///             *balance.lock() -= 100;
///         }
///     };
///     gmp::scope(|scope| {
///         scope.spawn(withdraw);
///         scope.spawn(withdraw);
///     });
///     assert_eq!(*balance.lock(), 0);
/// });
/// ```
///
/// The report ends with a line `GMP_TEST_SEED=..`. With that in the environment, this runs that
/// schedule first, and explores as usual if it passes. The value may also be a number, which is then
/// tried as [`run_seeded`] would, and replaces [`Builder::seed`].
///
/// # Panics
/// With the report of a [`Failure`]. Also if `runs` is 0, or `GMP_TEST_SEED` means nothing.
#[track_caller]
pub fn explore(runs: u64, work: impl Fn() + Send + Sync + 'static) {
    Builder::new().explore(runs, work);
}

/// Runs `work` on the schedule that a report gave as `GMP_TEST_SEED`, to keep it in a test.
///
/// That names steps by their numbers, so it may become another schedule when the code changes.
///
/// # Panics
/// With the report of a [`Failure`]. Also if `seed` means nothing.
#[track_caller]
pub fn replay<F, T>(seed: &str, work: F) -> T
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    or_panic(Builder::new().try_replay(seed, work))
}

#[track_caller]
fn or_panic<T>(result: Result<T, Failure>) -> T {
    match result {
        Ok(value) => value,
        Err(failure) => panic!("{failure}"),
    }
}

/// As `or_panic`, but a panic of the test's own closure just goes on, as it does from `gmp::run`.
#[track_caller]
fn or_resume<T>(mut result: Result<T, Failure>) -> T {
    match result.as_mut().err().and_then(Failure::take_payload) {
        Some(payload) => resume_unwind(payload),
        None => or_panic(result),
    }
}
