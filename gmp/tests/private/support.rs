//! Child processes in either mode, and a sure way to change kernel thread.
//!
//! `tests/common` will not do here: it chooses shared mode, which is `unsafe`.
#![allow(dead_code, reason = "each of the two test binaries uses a part")]

use std::process::Output;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use gmp::chan::{Receiver, Sender, bounded, unbounded};
use gmp::{Builder, JoinHandle, Mode, Runtime};
use gmp_test_support::{ChildTest, current_case};
use nix::unistd::{Pid, gettid};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// Set under qemu, which has no seccomp to make the self-check fail with.
const NO_SECCOMP: &str = "GMP_TEST_NO_SECCOMP";
const FALLBACK: &str = "fallback";
/// Far longer than any test takes on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(150);

/// Runs the calling test again in a child, where it runs `body`. `None` in every child.
pub(crate) fn child(case: &str, body: impl FnOnce()) -> Option<Output> {
    ChildTest::new(case, PATIENCE).run(body)
}

/// As [`child`], which must succeed. Returns all that it wrote.
pub(crate) fn passes(case: &str, body: impl FnOnce()) -> Option<String> {
    ChildTest::new(case, PATIENCE).passes(body)
}

pub(crate) fn in_private_mode(body: impl FnOnce()) -> Option<String> {
    passes("private", body)
}

/// The self-check really fails here, as on a kernel without `CONFIG_CHECKPOINT_RESTORE`.
pub(crate) fn in_the_fallback(body: impl FnOnce()) -> Option<String> {
    passes(FALLBACK, || {
        refuse(libc::SYS_prctl, SeccompCmpOp::Eq, libc::PR_GET_TID_ADDRESS);
        body();
    })
}

/// Returns what each of the two children wrote.
pub(crate) fn both_ways(body: impl Fn()) -> Vec<String> {
    let mut outputs = Vec::from_iter(in_private_mode(&body));
    if env::var_os(NO_SECCOMP).is_none() {
        outputs.extend(in_the_fallback(&body));
    }
    outputs
}

/// Runs `body` as a goroutine, [`both_ways`].
pub(crate) fn as_goroutine(body: fn()) -> Vec<String> {
    both_ways(|| runtime().run(body))
}

/// Fails a system call, on this thread and those it starts, if its first argument matches.
pub(crate) fn refuse(call: i64, comparison: SeccompCmpOp, argument: i32) {
    let first = SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, argument as u64);
    let rules = [(call, vec![SeccompRule::new(vec![first.unwrap()]).unwrap()])];
    let refusal = SeccompAction::Errno(libc::EINVAL as u32);
    let filter = SeccompFilter::new(
        rules.into(),
        SeccompAction::Allow,
        refusal,
        TargetArch::try_from(env::consts::ARCH).unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

pub(crate) fn falls_back() -> bool {
    current_case().is_some_and(|case| case == FALLBACK)
}

pub(crate) fn runtime() -> Runtime {
    build(Builder::new())
}

/// A runtime with two Ps, which has chosen the mode that this process expects.
pub(crate) fn build(builder: Builder) -> Runtime {
    let runtime = builder.procs(2).build().unwrap();
    let expected = [Mode::Private, Mode::Threads][usize::from(falls_back())];
    assert_eq!(runtime.mode(), expected, "{:?}", runtime.fallback_reason());
    runtime
}

/// Waits until this goroutine has been seen on another kernel thread. In the
/// fallback it tries as hard, and checks that it has stayed.
pub(crate) fn change_thread() {
    leave(gettid());
}

/// As [`change_thread`], from a thread that it may have left already.
pub(crate) fn leave(thread: Pid) {
    if falls_back() {
        return assert_eq!(resume_beside_a_locked_goroutine(), thread);
    }
    let mut now = gettid();
    while now == thread {
        now = resume_beside_a_locked_goroutine();
    }
}

/// The new goroutine nearly always starts on our thread and locks it, so we resume on another.
fn resume_beside_a_locked_goroutine() -> Pid {
    let (locked, has_locked) = bounded(1);
    let (_keep_locked, unlock) = bounded::<()>(0);
    gmp::spawn(move || {
        let _thread = gmp::lock_os_thread();
        locked.send(()).unwrap();
        unlock.recv().unwrap_err();
    });
    has_locked.recv().unwrap();
    gettid()
}

/// Spawns `count` goroutines, each of which is told its number.
fn spawn_each<T: Send + 'static>(
    count: usize,
    work: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Vec<JoinHandle<T>> {
    let work = Arc::new(work);
    let spawn = |number| {
        let work = Arc::clone(&work);
        gmp::spawn(move || work(number))
    };
    (0..count).map(spawn).collect()
}

/// Runs `count` goroutines that are all alive together, and returns their results.
pub(crate) fn together<T: Send + 'static>(
    count: usize,
    work: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Vec<T> {
    let work = move |number, gate: &Gate| {
        gate.wait();
        work(number)
    };
    Crowd::gather(count, work).release()
}

/// Goroutines that are parked at a gate.
pub(crate) struct Crowd<T> {
    members: Vec<JoinHandle<T>>,
    latch: Sender<()>,
}

pub(crate) struct Gate {
    arrivals: Sender<()>,
    latch: Receiver<()>,
}

impl Gate {
    pub(crate) fn wait(&self) {
        self.arrivals.send(()).unwrap();
        self.latch.recv().unwrap_err();
    }
}

impl<T: Send + 'static> Crowd<T> {
    /// Returns once `work` has come to the gate in each goroutine.
    pub(crate) fn gather(
        count: usize,
        work: impl Fn(usize, &Gate) -> T + Send + Sync + 'static,
    ) -> Self {
        let ((arrivals, arrived), (latch, held)) = (unbounded(), bounded(0));
        let gate = Gate {
            arrivals,
            latch: held,
        };
        let members = spawn_each(count, move |number| work(number, &gate));
        for _ in 0..count {
            while arrived.recv_timeout(Duration::from_secs(1)).is_err() {
                assert!(!members.iter().any(JoinHandle::is_finished), "one has died");
            }
        }
        Self { members, latch }
    }

    /// Lets them go on, and does not wait for them.
    pub(crate) fn open(self) {
        drop(self.latch);
    }

    pub(crate) fn release(self) -> Vec<T> {
        drop(self.latch);
        let results = self.members.into_iter().map(JoinHandle::join);
        results.map(Result::unwrap).collect()
    }
}

/// `wanted`, or fewer where each goroutine takes a thread or two mappings.
pub(crate) fn crowd_size(wanted: usize) -> usize {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(['.', '-']).take(2);
    let version: Vec<u32> = numbers.map(|number| number.parse().unwrap()).collect();
    match (falls_back(), version < vec![6, 13]) {
        (true, _) => wanted.min(200),
        (_, true) => wanted.min(25_000),
        _ => wanted,
    }
}

/// Waits for `condition`, until the child's timeout at most.
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    println!("waiting until {what}");
    while !condition() {
        gmp::sleep(Duration::from_millis(2));
    }
}

/// The first number on a line of a `status` file under `/proc`.
pub(crate) fn status_of(task: &str, field: &str) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{task}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    value.split_whitespace().next()?.parse().ok()
}

pub(crate) fn kernel_threads() -> usize {
    status_of("self", "Threads:").unwrap()
}

/// The bytes of anonymous memory and page tables that the process holds.
pub(crate) fn memory() -> usize {
    let kibibytes = ["RssAnon:", "VmPTE:"].map(|field| status_of("self", field).unwrap());
    kibibytes.iter().sum::<usize>() << 10
}
