//! Runs the parties of a test on goroutines, on plain threads, and on both across two runtimes.

use std::thread;

use gmp::{Builder, GoroutineBuilder, Runtime};

use crate::common::{each_setup, watched};

/// Where the parties run, in turn. `None` is a plain thread.
pub(crate) struct Placement<'a>(&'a [Option<&'a Runtime>]);

impl Placement<'_> {
    /// Runs `party(0)` to `party(count - 1)` at once, and returns their results in that order.
    pub(crate) fn run<T: Send>(&self, count: usize, party: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let mut results = Vec::from_iter((0..count).map(|_| None));
        thread::scope(|threads| {
            let places = results.iter_mut().enumerate().zip(self.0.iter().cycle());
            gmp::scope(|goroutines| {
                for ((index, result), place) in places {
                    let party = &party;
                    let work = move || *result = Some(party(index));
                    match place {
                        None => drop(threads.spawn(work)),
                        Some(runtime) => {
                            let builder = GoroutineBuilder::new();
                            goroutines.spawn_on(runtime, builder, work).unwrap();
                        }
                    }
                }
            });
        });
        results.into_iter().map(Option::unwrap).collect()
    }
}

pub(crate) fn in_every_placement(test: impl Fn(&Placement)) {
    each_setup(|setup| test(&Placement(&[Some(&setup.with_procs(2))])));
    watched("plain threads", || test(&Placement(&[None])));
    let [first, second] = [(); 2].map(|()| Builder::new().procs(1).build().unwrap());
    watched("two runtimes and threads", || {
        test(&Placement(&[Some(&first), Some(&second), None]));
    });
}
