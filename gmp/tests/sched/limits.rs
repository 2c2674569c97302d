//! Settings out of range are refused, and a limit that is reached is named.

use gmp::{Aborted, BuildError, Builder, GoroutineBuilder, JoinHandle, Mode, Runtime, SpawnError};
use gmp::{MAX_PROCS, MAX_STACK_SIZE, MIN_STACK_SIZE};

use crate::common::{Count, builder_in, each_mode, each_setup, join_all, until};
use crate::{MILLISECOND, aborted, counted, message, until_parked};

fn refusal(builder: Builder) -> String {
    builder.build().unwrap_err().to_string()
}

#[test]
fn settings_out_of_range_are_errors_that_name_them() {
    for procs in [0, MAX_PROCS + 1, usize::MAX] {
        let refusal = refusal(Builder::new().procs(procs));
        assert!(refusal.contains("`procs`") && refusal.ends_with(&format!("not {procs}")));
    }
    for size in [0, MIN_STACK_SIZE - 1, MAX_STACK_SIZE + 1, usize::MAX] {
        assert!(refusal(Builder::new().stack_size(size)).contains("`stack_size`"));
        let spawned = gmp::run(move || GoroutineBuilder::new().stack_size(size).spawn(|| ()));
        assert_eq!(spawned.unwrap_err(), SpawnError::StackSize(size));
    }
    for threads in [0, 1] {
        assert!(refusal(Builder::new().max_threads(threads)).contains("`max_threads`"));
    }
}

#[test]
fn shared_mode_cannot_be_had_without_unsafe() {
    let refused = Builder::new().mode(Mode::Shared).build().unwrap_err();
    assert!(matches!(refused, BuildError::Mode { .. }));
    assert!(refused.to_string().contains("share_thread_locals"));
}

#[test]
fn settings_at_the_ends_of_their_range_work() {
    each_mode(|mode| {
        for size in [MIN_STACK_SIZE, MIN_STACK_SIZE + 1, MAX_STACK_SIZE] {
            let runtime = builder_in(mode).stack_size(size).build().unwrap();
            runtime.run(|| gmp::spawn(|| gmp::sleep(MILLISECOND)).join().unwrap());
        }
        let extreme = (builder_in(mode).procs(MAX_PROCS).max_threads(usize::MAX))
            .spare_thread_timeout(std::time::Duration::MAX)
            .shutdown_grace(std::time::Duration::MAX);
        assert_eq!(extreme.build().unwrap().run(|| gmp::blocking(|| 1)), 1);
    });
}

#[test]
fn the_default_number_of_ps_is_the_available_parallelism() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    assert_eq!(Builder::new().build().unwrap().procs(), cpus);
}

#[test]
fn a_thousand_and_twenty_four_ps_start_work_and_stop() {
    crate::common::alone(|| {
        each_setup(|setup| {
            let runtime = setup.with_procs(1024);
            let nap = |index| gmp::spawn(move || (gmp::sleep(MILLISECOND), index).1);
            let indices = runtime.run(move || join_all((0..32).map(nap)));
            assert_eq!(indices, Vec::from_iter(0..32));
            assert_eq!((runtime.procs(), runtime.shutdown()), (1024, Some(0)));
        });
    });
}

/// Parks goroutines until one cannot start, and returns why. The others must be unharmed.
fn limit_reached(runtime: &Runtime, options: &GoroutineBuilder) -> String {
    let (gate, opened) = gmp::chan::bounded::<()>(0);
    let (mut parked, drops) = (Vec::<JoinHandle<()>>::new(), Count::default());
    let failed = loop {
        assert!(parked.len() < 500, "no limit was reached");
        let (opened, guard) = (opened.clone(), counted(&drops));
        let wait = move || drop((opened.recv(), guard));
        let g = options.clone().spawn_on(runtime, wait).unwrap();
        until(|| g.is_finished() || g.state() == gmp::State::Waiting);
        if g.is_finished() {
            break g;
        }
        parked.push(g);
    };
    let Aborted::CannotStart(limit) = aborted(failed) else {
        panic!("ended for another reason");
    };
    assert_eq!(drops.get(), 1, "its closure is dropped");
    drop(gate);
    let any_started = !join_all(parked).is_empty();
    // What they have freed serves again.
    let retry = || options.clone().spawn_on(runtime, || ()).unwrap().join();
    until(|| !any_started || retry().is_ok());
    limit
}

#[test]
fn a_goroutine_that_needs_a_thread_past_max_threads_fails_naming_it() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(2).max_threads(4));
        let options = match setup.mode {
            Mode::Threads => GoroutineBuilder::new(),
            _ => GoroutineBuilder::new().own_thread(),
        };
        assert!(limit_reached(&runtime, &options).contains("`max_threads` is 4"));
    });
}

#[test]
fn a_lock_that_would_take_the_last_thread_panics_naming_the_limit() {
    each_setup(|setup| {
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|builder| builder.procs(1).max_threads(2));
        let lock_and_park = || (gmp::lock_os_thread(), gmp::sleep(crate::HOUR)).1;
        until_parked(&runtime.spawn(lock_and_park));
        let panic = runtime.spawn(lock_and_park).join().unwrap_err();
        assert!(message(&*panic).contains("`max_threads` is 2"));
        runtime.run(|| gmp::sleep(MILLISECOND));
    });
}

/// Each of these lowers a limit for one child process.
#[cfg(target_os = "linux")]
mod of_the_system {
    use nix::sys::resource::{Resource, setrlimit};

    use super::*;
    use crate::common::process::{fail_system_calls, refuse_threads};
    use crate::common::{in_child, modes};

    /// Returns what the children wrote.
    fn alone_in_each_mode(body: impl Fn(Builder)) -> Vec<String> {
        let run = |mode: Mode| in_child(&mode.to_string(), || body(builder_in(mode).procs(1)));
        let ends = modes().into_iter().filter_map(run);
        ends.inspect(|end| assert!(end.status.success(), "{end:?}"))
            .map(|end| end.output)
            .collect()
    }

    #[test]
    fn running_out_of_address_space_names_it() {
        let outputs = alone_in_each_mode(|builder| {
            let runtime = builder.build().unwrap();
            // A few stacks fill it, and so much is left over that nothing else fails.
            let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
            let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
            // SAFETY: it takes no pointer.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
            let limit = pages * page + 7 * MAX_STACK_SIZE as u64 / 2 + (400 << 20);
            setrlimit(Resource::RLIMIT_AS, limit, limit).unwrap();
            let largest = GoroutineBuilder::new().stack_size(MAX_STACK_SIZE);
            assert!(limit_reached(&runtime, &largest).contains("ulimit -v"));
        });
        // Nobody may be there to join such a goroutine.
        assert!(outputs.iter().all(|text| text.contains("could not start")));
    }

    #[test]
    fn running_out_of_mappings_names_the_setting() {
        const MADV_GUARD_INSTALL: libc::c_int = 102;
        alone_in_each_mode(|builder| {
            let runtime = builder.build().unwrap();
            // Enough threads for threads mode, since theirs have guards too.
            runtime.run(|| ());
            let guards = [
                (libc::SYS_madvise, Some(MADV_GUARD_INSTALL)),
                (libc::SYS_mprotect, Some(libc::PROT_NONE)),
            ];
            fail_system_calls(&guards, libc::ENOMEM);
            let new_size = GoroutineBuilder::new().stack_size(4 << 20);
            assert!(limit_reached(&runtime, &new_size).contains("out of mappings (vm.max_map"));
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
}
