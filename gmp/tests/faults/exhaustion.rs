//! No more address space, mappings, threads or descriptors.

use std::fs;

use gmp::{Aborted, BuildError, Builder, GoroutineBuilder, MAX_STACK_SIZE, Mode};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, sysconf};

use crate::common::join_all;
use crate::common::process::{fail_system_calls, refuse_threads};
use crate::old_kernel::GUARD_ADVICE;
use crate::{
    MILLISECOND, a_bit_of_everything, alone_in_each_mode, ends_in_each_mode, limit_reached,
};

fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as u64
}

fn leave_address_space(bytes: u64) {
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    let limit = pages * page_size() + bytes;
    setrlimit(Resource::RLIMIT_AS, limit, limit).unwrap();
}

#[test]
fn a_goroutine_that_gets_no_address_space_for_its_stack_names_it() {
    let outputs = alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        // A few stacks fill it, and so much is left over that nothing else fails.
        leave_address_space(15 * MAX_STACK_SIZE as u64 / 4);
        let largest = GoroutineBuilder::new().stack_size(MAX_STACK_SIZE);
        assert!(limit_reached(&runtime, &largest).contains("ulimit -v"));
    });
    // Nobody may be there to join such a goroutine.
    assert!(outputs.iter().all(|text| text.contains("could not start")));
}

#[test]
fn a_crowd_that_takes_all_address_space_is_refused_or_ends_the_process_saying_why() {
    let ends = ends_in_each_mode(|builder| {
        let runtime = builder.procs(2).build().unwrap();
        runtime.run(|| ());
        leave_address_space(64 << 20);
        let (gate, opened) = gmp::chan::bounded::<()>(0);
        let wait = |opened: gmp::chan::Receiver<()>| runtime.spawn(move || _ = opened.recv());
        let crowd = Vec::from_iter(vec![opened; 600].into_iter().map(wait));
        crate::common::until(|| crowd.iter().any(gmp::JoinHandle::is_finished));
        drop(gate);
        for failure in crowd.into_iter().filter_map(|g| g.join().err()) {
            assert!(matches!(
                failure.downcast_ref(),
                Some(Aborted::CannotStart(_))
            ));
        }
    });
    for end in ends {
        let causes: &[&str] = if end.status.success() {
            &["ulimit -v"]
        } else {
            &[
                "memory allocation of",
                "Cannot allocate memory",
                "out of memory",
            ]
        };
        assert!(
            causes.iter().any(|cause| end.output.contains(cause)),
            "{end:?}"
        );
    }
}

#[test]
fn running_out_of_mappings_names_the_setting() {
    alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        runtime.run(|| ());
        let guard_length = (68_u64 << 10).next_multiple_of(page_size()) as u32;
        let guard_mapping = (libc::SYS_mprotect, Some((1, guard_length)));
        fail_system_calls(&[GUARD_ADVICE, guard_mapping], libc::ENOMEM);
        let new_size = GoroutineBuilder::new().stack_size(4 << 20);
        assert!(limit_reached(&runtime, &new_size).contains("out of mappings (vm.max_map"));
        runtime.run(|| gmp::sleep(MILLISECOND));
    });
}

#[test]
fn a_refused_thread_is_named_by_spawn_and_by_build() {
    alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        runtime.run(|| ());
        refuse_threads();
        let own_thread = GoroutineBuilder::new().own_thread();
        assert!(limit_reached(&runtime, &own_thread).contains("ulimit -u"));
        if runtime.mode() != Mode::Shared {
            assert!(limit_reached(&runtime, &GoroutineBuilder::new()).contains("ulimit -u"));
        }
        for builder in [Builder::new(), Builder::new().no_monitor()] {
            assert!(matches!(builder.build(), Err(BuildError::System(_))));
        }
        assert_eq!(runtime.shutdown(), Some(0));
    });
}

#[test]
fn work_waits_when_the_system_refuses_a_thread() {
    let outputs = alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        // A stack for each, since private mode needs a thread to make one.
        let naps = || (0..8).map(|_| runtime.spawn(|| gmp::sleep(20 * MILLISECOND)));
        join_all(naps());
        refuse_threads();
        let block = || gmp::blocking(|| std::thread::sleep(5 * MILLISECOND));
        join_all((0..4).map(|_| runtime.spawn(block)));
        println!("in {} mode", runtime.mode());
    });
    for output in outputs.iter().filter(|text| !text.contains("threads mode")) {
        assert!(output.contains("work is waiting"), "{output}");
    }
}

#[test]
fn with_no_descriptor_left_a_runtime_carries_on_and_a_new_one_is_refused() {
    alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 0, hard).unwrap();
        runtime.run(a_bit_of_everything);
        let refusal = Builder::new().build().unwrap_err().to_string();
        assert!(refusal.contains("Too many open files"), "{refusal}");
        assert_eq!(runtime.shutdown(), Some(0));
    });
}
