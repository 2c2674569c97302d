//! Small things that tests of the scheduler are made of.

use std::any::Any;
use std::fmt::Debug;
use std::time::Duration;

use gmp::{Aborted, GoroutineBuilder, JoinHandle, Runtime, State};

use super::{Count, join_all, until};

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
/// No test lasts this long.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
pub(crate) fn until_parked<T>(g: &JoinHandle<T>) {
    until(|| g.state() == State::Waiting);
}

/// Why the runtime ended `g`.
#[track_caller]
pub(crate) fn aborted<T: Debug + 'static>(g: JoinHandle<T>) -> Aborted {
    *g.join().unwrap_err().downcast().unwrap()
}

pub(crate) fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap())
}

/// Runs its closure when it is dropped.
pub(crate) struct OnDrop<F: FnOnce()>(Option<F>);

pub(crate) fn on_drop<F: FnOnce()>(work: F) -> OnDrop<F> {
    OnDrop(Some(work))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Adds to `drops` when it is dropped.
pub(crate) fn counted(drops: &Count) -> OnDrop<impl FnOnce() + use<>> {
    on_drop(drops.lend(|drops| _ = drops.add()))
}

/// Parks goroutines until one cannot start, and returns why. The others must be unharmed.
pub(crate) fn limit_reached(runtime: &Runtime, options: &GoroutineBuilder) -> String {
    let (gate, opened) = gmp::chan::bounded::<()>(0);
    let (mut parked, drops) = (Vec::<JoinHandle<()>>::new(), Count::default());
    let failed = loop {
        assert!(parked.len() < 500, "no limit was reached");
        let (opened, guard) = (opened.clone(), counted(&drops));
        let wait = move || drop((opened.recv(), guard));
        let g = options.clone().spawn_on(runtime, wait).unwrap();
        until(|| g.is_finished() || g.state() == State::Waiting);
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
