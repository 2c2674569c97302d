//! A kernel, or a sandbox, that lacks the newer system calls.

use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;

use gmp::{Builder, GoroutineBuilder};

use crate::common::process::{Call, fail_system_calls};
use crate::common::{alone, until};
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
