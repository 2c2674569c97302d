//! The default number of Ps follows the CPUs that the process may use.

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;
use std::time::Duration;

use gmp::{Builder, Runtime};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, unshare};
use nix::unistd::Pid;

use crate::common::{alone_with, until};

/// As `taskset --all-tasks` does, or a change of the container's cpuset.
fn confine_every_thread(cpus: &CpuSet) {
    for task in fs::read_dir("/proc/self/task").unwrap() {
        let id = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // It may have ended since.
        let _ = sched_setaffinity(Pid::from_raw(id), cpus);
    }
}

/// The monitor of an idle runtime sleeps, so this keeps them all in use.
fn until_procs(following: &Runtime, expected: usize, others: &[&Runtime]) {
    until(|| {
        for runtime in others.iter().chain([&following]) {
            runtime.run(|| gmp::blocking(|| std::thread::sleep(Duration::from_millis(1))));
        }
        following.procs() == expected
    });
}

#[test]
fn the_default_follows_affinity_and_a_number_that_was_set_stays() {
    alone_with(&[("GMP_PROCS", "")], || {
        let all = sched_getaffinity(Pid::from_raw(0)).unwrap();
        let cpus = available_parallelism().unwrap().get();
        let mut one = CpuSet::new();
        one.set((0..).find(|&cpu| all.is_set(cpu).unwrap()).unwrap())
            .unwrap();

        let (built, resized) = (
            Builder::new().procs(3).build().unwrap(),
            Builder::new().build().unwrap(),
        );
        resized.set_procs(cpus + 1).unwrap();
        let following = Builder::new().build().unwrap();
        for (allowed, expected) in [(one, 1), (all, cpus)] {
            confine_every_thread(&allowed);
            until_procs(&following, expected, &[&built, &resized]);
            assert_eq!((built.procs(), resized.procs()), (3, cpus + 1));
        }
    });
}

/// Puts this process in a cgroup v2 that is only files, as this thread and those that it starts
/// see it. Returns the file that holds the quota.
fn mock_cgroup() -> &'static str {
    // Its first command keeps the others from reaching any other mount namespace.
    const SCRIPT: &str = "set -e
        mount --make-rprivate /
        mount -n -t tmpfs mock /sys/fs/cgroup
        cd /sys/fs/cgroup
        echo cpu >cgroup.controllers
        echo 0::/ >membership
        mount -n --bind membership /proc/$PPID/cgroup";
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    let status = Command::new("sh").args(["-c", SCRIPT]).status();
    assert!(status.unwrap().success());
    "/sys/fs/cgroup/cpu.max"
}

#[test]
#[ignore = "needs two CPUs, and the right to make a mount namespace"]
fn the_default_follows_the_container_s_quota() {
    alone_with(&[("GMP_PROCS", "")], || {
        let quota = mock_cgroup();
        let runtime = Builder::new().build().unwrap();
        let cpus = runtime.procs();
        assert!(cpus >= 2);
        for (limit, expected) in [("50000 100000", 1), ("max 100000", cpus)] {
            fs::write(quota, limit).unwrap();
            until_procs(&runtime, expected, &[]);
        }
    });
}
