//! Runs a test under every policy and mode, or in a child process.
#![allow(dead_code, reason = "each test binary uses a part")]

pub(crate) mod fixtures;
#[cfg(target_os = "linux")]
pub(crate) mod process;

use std::io::Write;
use std::panic::resume_unwind;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use gmp::policy::{GlobalFifo, Go};
use gmp::{Builder, JoinHandle, Mode, Runtime};
use gmp_test_support::ChildTest;

/// Far longer than any test takes on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PolicyName {
    Default,
    Go,
    GlobalFifo,
}

/// One pairing of a policy and a mode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub(crate) policy: PolicyName,
    pub(crate) mode: Mode,
}

impl Setup {
    pub(crate) fn with_procs(self, procs: usize) -> Runtime {
        self.build(|builder| builder.procs(procs))
    }

    /// With no monitor to make up for a lost wake-up or an unfair choice.
    pub(crate) fn unmonitored(self, procs: usize) -> Runtime {
        self.build(|builder| builder.procs(procs).no_monitor())
    }

    pub(crate) fn build(self, adjust: impl FnOnce(Builder) -> Builder) -> Runtime {
        let builder = adjust(builder_in(self.mode));
        let built = match self.policy {
            PolicyName::Default => builder.build(),
            PolicyName::Go => builder.policy(Go::new()).build(),
            PolicyName::GlobalFifo => builder.policy(GlobalFifo::new()).build(),
        };
        built.unwrap()
    }
}

pub(crate) fn builder_in(mode: Mode) -> Builder {
    match mode {
        // SAFETY: the tests that run everywhere keep no thread-local across a wait.
        Mode::Shared => unsafe { Builder::new().share_thread_locals() },
        mode => Builder::new().mode(mode),
    }
}

/// Every mode that this machine has.
pub(crate) fn modes() -> Vec<Mode> {
    let mut modes = vec![Builder::new().build().unwrap().mode()];
    modes.extend([Mode::Threads, Mode::Shared]);
    modes.dedup();
    modes
}

/// Calls `test` on a plain thread, once for each policy in each mode.
pub(crate) fn each_setup(test: impl Fn(Setup)) {
    for mode in modes() {
        for policy in [PolicyName::Default, PolicyName::Go, PolicyName::GlobalFifo] {
            let setup = Setup { policy, mode };
            println!("under {setup:?}");
            watched(&format!("{setup:?}"), || test(setup));
        }
    }
}

/// For what no policy has a say in.
pub(crate) fn each_mode(test: impl Fn(Mode)) {
    for mode in modes() {
        println!("in {mode} mode");
        watched(&mode.to_string(), || test(mode));
    }
}

/// Runs `test` as a goroutine on two Ps, once for each policy in each mode.
pub(crate) fn everywhere(test: fn()) {
    everywhere_on(2, test);
}

pub(crate) fn everywhere_on(procs: usize, test: fn()) {
    each_setup(|setup| setup.with_procs(procs).run(test));
}

/// Runs `test` in virtual time on a few schedules. There a sleep takes no time, and is sure to let
/// the other goroutines run until they wait.
#[track_caller]
pub(crate) fn explored(test: fn()) {
    gmp::testing::explore(10, test);
}

/// Aborts the process if `work` hangs, since its threads could not be stopped.
pub(crate) fn watched<R>(what: &str, work: impl FnOnce() -> R) -> R {
    let name = format!("{} ({what})", thread::current().name().unwrap_or("a test"));
    let (done, finished) = channel::<()>();
    let watchdog = thread::spawn(move || {
        if finished.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            // Past the harness's capture, which an abort would lose.
            let _ = writeln!(std::io::stderr(), "{name} hangs");
            std::process::abort();
        }
    });
    let result = work();
    drop(done);
    watchdog.join().unwrap_or_else(|panic| resume_unwind(panic));
    result
}

/// Waits, on a goroutine or a thread, until `condition` holds.
#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE / 2, "waited in vain");
        gmp::sleep(Duration::from_micros(200));
    }
}

/// A count that goroutines and threads share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Count(Arc<AtomicUsize>);

impl Count {
    /// Returns the count before.
    pub(crate) fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// Waits without telling the runtime, and without starving other threads.
    pub(crate) fn spin_until(&self, count: usize) {
        while self.get() < count {
            thread::yield_now();
        }
    }

    /// `work`, with a reference of its own to this count.
    pub(crate) fn lend<R, F: FnOnce(&Self) -> R>(&self, work: F) -> impl FnOnce() -> R + use<R, F> {
        let count = self.clone();
        move || work(&count)
    }
}

/// Starts them all before it waits for any.
#[track_caller]
pub(crate) fn join_all<T: 'static>(handles: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    let handles: Vec<_> = handles.into_iter().collect();
    handles.into_iter().map(|g| g.join().unwrap()).collect()
}

/// How a child process ended, and all that it wrote.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) output: String,
}

/// Runs the calling test again in a process of its own, where it runs `body`.
/// `case` tells apart several calls in one test. `None` in every child.
pub(crate) fn in_child(case: &str, body: impl FnOnce()) -> Option<Ended> {
    in_child_with(&[], case, body)
}

fn in_child_with(variables: &[(&str, &str)], case: &str, body: impl FnOnce()) -> Option<Ended> {
    let child = ChildTest::new(case, PATIENCE).variables(variables);
    let ended = child.merge_output().run(body)?;
    Some(Ended {
        status: ended.status,
        output: String::from_utf8_lossy(&ended.stdout).into_owned(),
    })
}

/// Runs `body` in a process of its own, which must succeed.
pub(crate) fn alone(body: impl FnOnce()) {
    alone_with(&[], body);
}

/// As [`alone`], with these environment variables.
pub(crate) fn alone_with(variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(Ended { status, output }) = in_child_with(variables, "alone", body) {
        assert!(status.success(), "{status}:\n{output}");
    }
}
