//! Settings out of range are refused, and a limit that is reached is named.

use gmp::{BuildError, Builder, GoroutineBuilder, Mode, SpawnError};
use gmp::{MAX_PROCS, MAX_STACK_SIZE, MIN_STACK_SIZE};

use crate::common::{builder_in, each_mode, each_setup, join_all};
use crate::{MILLISECOND, limit_reached, message, until_parked};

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
