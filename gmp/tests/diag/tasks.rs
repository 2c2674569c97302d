//! A task that has no stack is seen as any goroutine is.

use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use gmp::diag::{Diagnostics, times};
use gmp::task::sleep;
use gmp::{GoroutineBuilder, State};

use crate::common::fixtures::{HOUR, until_parked};
use crate::common::{each_setup, join_all};
use crate::{assert_has, runtime};

#[test]
fn a_dump_says_what_each_task_waits_for() {
    gmp::goroutine_local!(static NOT_SEND: Rc<()> = Rc::new(()));
    let runtime = runtime(2);
    let named = GoroutineBuilder::new().name("sleeper");
    let (sleeper, line) = (named.spawn_async_on(&runtime, sleep(HOUR)), line!());
    let unknown = runtime.spawn_async(pending());
    let with_stack = runtime.spawn_async(async {
        NOT_SEND.with(|_| ());
        sleep(HOUR).await;
    });
    let in_poll = runtime.spawn_async(async { gmp::sleep(HOUR) });
    let tasks = [sleeper.unwrap(), unknown, with_stack, in_poll];
    tasks.iter().for_each(until_parked);

    let dump = runtime.dump();
    let groups = tasks.each_ref().map(|task| {
        let mut groups = dump.groups.iter();
        groups.find(|g| g.members[0].id == task.id()).unwrap()
    });
    assert!(groups.iter().all(|g| g.state == State::Waiting));
    assert!(groups.iter().all(|g| g.members[0].waited.is_some()));
    let reasons = groups.map(|g| g.wait.unwrap().reason);
    assert_eq!(reasons, ["sleep", "future", "sleep", "sleep"]);
    assert_eq!(groups[0].wait.unwrap().place.line(), line);
    assert!(groups[0].has_started && groups[0].backtrace.is_empty());
    assert!(!groups[3].backtrace.is_empty());
    assert_has(&dump.to_string(), &["\"sleeper\"", "waiting [future]"]);
    assert_eq!(runtime.metrics().goroutines.total(), 4);
}

#[test]
fn the_times_of_a_task_add_up_over_its_polls() {
    const SPAN: Duration = Duration::from_millis(5);
    let measure = || async {
        let (before, start) = (times().unwrap(), Instant::now());
        for _ in 0..3 {
            sleep(SPAN).await;
        }
        let (least, spent) = (start.elapsed(), times().unwrap() - before);
        assert!(
            spent.total() >= least && !spent.waiting.is_zero(),
            "{spent}"
        );
    };
    each_setup(|setup| {
        let runtime = setup.build(|b| b.diagnostics(Diagnostics::new().times(true)).procs(2));
        join_all((0..8).map(|_| runtime.spawn_async(measure())));
    });
}
