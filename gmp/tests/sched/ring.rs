//! A P's queue, whose Gs lie in the core's ring and overflow from it.

use std::sync::{Arc, Mutex};

use gmp::Mode;
use gmp::policy::Go;

use crate::HOUR;
use crate::common::{builder_in, join_all, watched};

fn unbounded() -> Go {
    let policy = Go::tuned().queue_size(usize::MAX).time_slice(HOUR);
    policy.run_next(false).join_runs_child(false)
}

#[test]
fn goroutines_keep_their_order_within_the_ring_and_beyond_it() {
    for count in [2, 255, 256, 257, 600] {
        let builder = builder_in(Mode::Shared).policy(unbounded());
        let turns = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&turns);
        let take_turns = move |me| {
            let turns = Arc::clone(&noted);
            gmp::spawn(move || {
                for _ in 0..3 {
                    turns.lock().unwrap().push(me);
                    gmp::yield_now();
                }
            })
        };
        let runtime = builder.procs(1).no_monitor().build().unwrap();
        runtime.run(move || join_all(Vec::from_iter((0..count).map(take_turns))));
        let in_order = Vec::from_iter((0..count).cycle().take(3 * count));
        assert_eq!(*turns.lock().unwrap(), in_order);
    }
}

#[test]
fn thieves_take_each_goroutine_once_while_the_ring_wraps() {
    let builder = builder_in(Mode::Shared).policy(unbounded());
    let runtime = builder.procs(4).build().unwrap();
    watched("the batches", || {
        runtime.run(|| {
            for size in (1..400).step_by(3) {
                // A yield makes a token that is not checked, so a G that was taken twice would crash.
                let child = |me: usize| gmp::spawn(move || (gmp::yield_now(), me).1);
                let results = join_all(Vec::from_iter((0..size).map(child)));
                assert_eq!(results, Vec::from_iter(0..size));
            }
        });
    });
}
