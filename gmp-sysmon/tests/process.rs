//! The monitor thread leaves the rest of the process as it was.
#![cfg(target_os = "linux")]

#[allow(dead_code)]
mod common;

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Instant;

use common::{PATIENCE, run_in_child};
use gmp_sysmon::{Config, Event, Host, Progress, Sample, Sysmon};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Runs one job on the monitor thread.
struct OneJob(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Host for OneJob {
    type Worker = Progress;

    fn sample(&self, worker: &Progress) -> Sample {
        worker.sample(false)
    }

    fn stuck(&self, _: &Arc<Progress>, _: Sample, _: Event) -> bool {
        false
    }

    fn chores(&self, _: Instant) -> Option<Instant> {
        if let Some(job) = self.0.lock().unwrap().take() {
            job();
        }
        None
    }
}

fn on_a_monitor_thread<T: Send + 'static>(job: fn() -> T) -> T {
    let (result, received) = mpsc::channel();
    let job = Box::new(move || result.send(job()).unwrap());
    let sysmon = Sysmon::new(Config::default()).unwrap();
    let host = OneJob(Mutex::new(Some(job)));
    sysmon.start(Arc::new(host)).unwrap();
    received.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_seccomp_filter_that_kills_on_resource_calls_does_not_end_the_process() {
    let outcome = run_in_child(|| {
        let filter = SeccompFilter::new(
            gmp_test_support::RESOURCE_CALLS
                .map(|call| (call, Vec::new()))
                .into(),
            SeccompAction::Allow,
            SeccompAction::KillProcess,
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        // On this thread and its children alone, so that the process's own status shows no filter.
        seccompiler::apply_filter(&program).unwrap();
        on_a_monitor_thread(|| ());
    });
    if let Some((success, stderr)) = outcome {
        assert!(success, "the child was killed: {stderr}");
    }
}

/// The calling thread's timer slack, policy, flags, nice value and kernel time slice.
fn scheduling() -> (i32, u32, u64, i32, u64) {
    // SAFETY: `sched_attr` holds only integers.
    let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&attr);
    // SAFETY: the kernel writes at most `size` bytes to `attr`.
    let read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) };
    assert_eq!(read, 0);
    (
        nix::sys::prctl::get_timerslack().unwrap(),
        attr.sched_policy,
        attr.sched_flags,
        attr.sched_nice,
        attr.sched_runtime,
    )
}

#[test]
fn a_thread_that_the_host_starts_inherits_nothing_from_the_monitor() {
    let from_here = thread::spawn(scheduling).join().unwrap();
    let from_the_monitor = on_a_monitor_thread(|| thread::spawn(scheduling).join().unwrap());
    assert_eq!(from_the_monitor, from_here);
}
