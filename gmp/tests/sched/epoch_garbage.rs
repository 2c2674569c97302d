//! The scheduler never runs a destructor that a user has deferred to crossbeam-epoch.
//!
//! The collector belongs to the whole process, so each test has a process of its own.

use std::panic::catch_unwind;
use std::sync::Arc;

use crossbeam_skiplist::SkipMap;
use gmp::Runtime;
use gmp::chan::bounded;
use gmp::policy::Spec;
use gmp::sync::Mutex;

use crate::common::fixtures::{counted, until_parked};
use crate::common::{Count, alone, builder_in, each_mode, join_all, until};

/// Runs `test` in a child process, on two Ps, in every mode and with both kinds of local queue.
fn on_every_queue(test: fn(&Runtime)) {
    alone(|| {
        each_mode(|mode| {
            for preset in ["tuned", "lifo"] {
                let policy = preset.parse::<Spec>().unwrap().build();
                test(&builder_in(mode).policy(policy).procs(2).build().unwrap());
            }
        });
    });
}

/// Makes a local queue grow, overflow, be stolen from and shrink.
fn spawn_many(count: usize) {
    join_all((0..count).map(|_| gmp::spawn(|| ())));
}

/// Leaves `work` where any thread that pins may run it. One flush moves the epoch by one step at
/// most, and garbage needs two, so this call does not run it.
fn defer(work: impl FnOnce() + Send + 'static) {
    let guard = crossbeam_epoch::pin();
    guard.defer(work);
    guard.flush();
}

/// Collects on the calling thread until `is_done`.
fn collect_until(is_done: impl Fn() -> bool) {
    until(|| {
        crossbeam_epoch::pin().flush();
        is_done()
    });
}

#[test]
fn senders_removed_from_a_skip_map_are_not_dropped_in_the_scheduler() {
    on_every_queue(|runtime| {
        let (senders, drops) = (SkipMap::new(), Count::default());
        let receivers = Vec::from_iter((0..8).map(|key| {
            let (sender, receiver) = bounded::<()>(0);
            senders.insert(key, (sender, counted(&drops)));
            runtime.spawn(move || receiver.recv().is_err())
        }));
        receivers.iter().for_each(until_parked);
        (0..8).for_each(|key| drop(senders.remove(&key)));
        crossbeam_epoch::pin().flush();

        runtime.run(|| spawn_many(600));
        assert_eq!(drops.get(), 0);
        collect_until(|| drops.get() == 8);
        assert_eq!(join_all(receivers), [true; 8]);
    });
}

#[test]
fn a_deferred_closure_may_take_a_lock_whose_holder_spawns() {
    on_every_queue(|runtime| {
        let has_run = Arc::new(Mutex::new(false));
        let (for_closure, for_holder) = (Arc::clone(&has_run), Arc::clone(&has_run));
        defer(move || *for_closure.lock() = true);
        runtime.run(move || {
            let has_run = for_holder.lock();
            spawn_many(1000);
            assert!(!*has_run);
        });
        collect_until(|| *has_run.lock());
    });
}

#[test]
fn a_deferred_closure_that_panics_does_so_in_the_thread_that_collects() {
    on_every_queue(|runtime| {
        defer(|| panic!("deferred"));
        runtime.run(|| spawn_many(1000));
        until(|| catch_unwind(|| crossbeam_epoch::pin().flush()).is_err());
    });
}

#[test]
fn garbage_left_on_the_thread_locals_of_an_m_is_not_run_by_the_scheduler() {
    on_every_queue(|runtime| {
        let runs = Count::default();
        runtime.run(runs.lend(|runs| {
            let garbage = runs.lend(Count::add);
            // With no flush, it stays in the bag of the M's own thread.
            gmp::with_os_thread_locals(|| crossbeam_epoch::pin().defer(garbage));
            spawn_many(1000);
        }));
        assert_eq!(runs.get(), 0);
    });
}
