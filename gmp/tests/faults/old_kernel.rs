//! A kernel, or a sandbox, that lacks or forbids some system calls.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use gmp::{Builder, GoroutineBuilder, Runtime};

use crate::common::process::{Call, fail_system_calls, kill_on_system_calls};
use crate::common::{alone, in_child, join_all, modes, until};
use crate::{a_bit_of_everything, a_round_trip, alone_in_each_mode, ends_in_each_mode};

/// `MADV_GUARD_INSTALL`.
pub(crate) const GUARD_ADVICE: Call = (libc::SYS_madvise, Some((2, 102)));
const MEMBARRIER: Call = (libc::SYS_membarrier, None);

#[test]
fn without_guard_regions_a_stack_still_has_its_guard() {
    fn descend(depth: u64) -> u64 {
        match black_box(depth) {
            u64::MAX => 0,
            _ => black_box(descend(depth + 1)),
        }
    }

    let ends = ends_in_each_mode(|builder| {
        fail_system_calls(&[GUARD_ADVICE], libc::EINVAL);
        // A size for which there is no slab yet.
        let runtime = builder.stack_size(200 << 10).build().unwrap();
        runtime.run(a_bit_of_everything);
        let named = GoroutineBuilder::new().name("bottomless");
        let _ = named.spawn_on(&runtime, || descend(0)).unwrap().join();
    });
    for end in ends {
        assert_eq!(end.status.signal(), Some(libc::SIGABRT), "{end:?}");
        assert!(end.output.contains("stack overflow"), "{end:?}");
        assert!(end.output.contains("bottomless"), "{end:?}");
    }
}

#[test]
fn without_epoll_pwait2_timers_and_sockets_work() {
    alone_in_each_mode(|builder| {
        fail_system_calls(&[(libc::SYS_epoll_pwait2, None)], libc::ENOSYS);
        let runtime = builder.build().unwrap();
        runtime.run(|| (a_bit_of_everything(), a_round_trip()));
    });
}

#[test]
fn without_membarrier_or_scheduling_attributes_ps_are_still_taken_back() {
    // Not in each mode: listing those builds a runtime, which would find `membarrier`.
    alone(|| {
        let attributes = [libc::SYS_sched_getattr, libc::SYS_sched_setattr];
        let [get, set] = attributes.map(|call| (call, None));
        fail_system_calls(&[MEMBARRIER, get, set], libc::ENOSYS);
        let runtime = Builder::new().procs(1).build().unwrap();
        runtime.run(a_bit_of_everything);
    });
}

#[test]
fn a_sandbox_that_forbids_membarrier_later_is_named() {
    let outputs = alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        fail_system_calls(&[MEMBARRIER], libc::EPERM);
        // Announced calls and calls into the runtime still give way.
        runtime.run(|| {
            let rival = gmp::spawn(|| ());
            gmp::syscall(|| until(|| rival.is_finished()));
            let rival = gmp::spawn(|| ());
            while !rival.is_finished() {
                gmp::checkpoint();
            }
        });
        // Shutdown needs it too.
        drop(runtime);
    });
    assert!(outputs.iter().all(|text| text.contains("`membarrier`")));
}

/// Has the kernel kill this process as systemd's `SystemCallFilter=~@resources @privileged` does.
/// The list is what those two sets hold in systemd 252 for both x86-64 and aarch64, less the calls
/// that only administer the machine.
fn enter_hardened_service() {
    let others = [
        libc::SYS_setrlimit,
        libc::SYS_bpf,
        libc::SYS_capset,
        libc::SYS_chroot,
        libc::SYS_fchown,
        libc::SYS_fchownat,
        libc::SYS_setfsuid,
        libc::SYS_setgroups,
        libc::SYS_setresuid,
        libc::SYS_setreuid,
        libc::SYS_setuid,
    ];
    let calls = gmp_test_support::RESOURCE_CALLS.into_iter().chain(others);
    kill_on_system_calls(&Vec::from_iter(calls.map(|call| (call, None))));
}

/// Also makes new stacks, since more goroutines are alive at once than ever before.
fn work_and_shut_down(runtime: Runtime) {
    runtime.run(|| {
        a_bit_of_everything();
        a_round_trip();
        let all_started = Arc::new(gmp::sync::Barrier::new(50));
        let barriers = vec![all_started; 50].into_iter();
        join_all(barriers.map(|barrier| gmp::spawn(move || _ = barrier.wait())));
    });
    assert_eq!(runtime.shutdown(), Some(0));
    assert!(gmp::trim_slots() > 0);
}

#[test]
fn a_service_that_is_killed_for_changing_its_resources_runs_in_the_best_mode() {
    // No runtime is built before the filter, so that it covers what is done once per process.
    let ended = in_child("hardened", || {
        nix::sys::prctl::set_dumpable(false).unwrap();
        enter_hardened_service();
        let runtime = Builder::new().procs(2).build().unwrap();
        println!("runs in {} mode", runtime.mode());
        work_and_shut_down(runtime);
    });
    let ended = ended.unwrap();
    assert!(ended.status.success(), "{ended:?}");
    let best = format!("runs in {} mode", modes()[0]);
    assert!(ended.output.contains(&best), "{ended:?}");
}

#[test]
fn a_runtime_carries_on_when_such_a_filter_comes_later() {
    alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        // Then its threads have all set themselves up.
        runtime.run(a_bit_of_everything);
        enter_hardened_service();
        work_and_shut_down(runtime);
    });
}
