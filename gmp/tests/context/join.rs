//! Joins that give up, at a deadline or with a context, and keep their handle.

use std::panic::{catch_unwind, resume_unwind};
use std::time::{Duration, Instant};
use std::{io, thread};

use gmp::chan::bounded;
use gmp::context::Context;
use gmp::{Aborted, JoinHandle, ScopedJoinHandle};

use crate::common::{each_setup, everywhere, until};
use crate::{AGES, BRIEF, waiting};

type Joined<H> = Result<thread::Result<u8>, H>;
type Join<H> = fn(H, Duration) -> Joined<H>;

fn after(timeout: Duration) -> Context {
    Context::background().with_timeout(timeout)
}

const JOINS: [Join<JoinHandle<u8>>; 3] = [
    JoinHandle::try_join_for,
    |g, timeout| g.try_join_until(Instant::now() + timeout),
    |g, timeout| after(timeout).join(g).map_err(|error| error.into_inner()),
];

fn scoped_joins<'scope>() -> [Join<ScopedJoinHandle<'scope, u8>>; 3] {
    [
        ScopedJoinHandle::try_join_for,
        |g, timeout| g.try_join_until(Instant::now() + timeout),
        |g, timeout| (after(timeout).join_scoped(g)).map_err(|error| error.into_inner()),
    ]
}

/// Times out, and not early; then has the goroutine `finish`, and joins it.
fn time_out_and_join<H>(join: Join<H>, handle: H, finish: impl FnOnce()) {
    let start = Instant::now();
    let handle = join(handle, BRIEF).err().unwrap();
    assert!(start.elapsed() >= BRIEF);
    let handle = join(handle, Duration::ZERO).err().unwrap();
    finish();
    assert_eq!(join(handle, AGES).ok().unwrap().unwrap(), 7);
}

#[test]
fn a_join_that_gives_up_returns_a_handle_that_still_works() {
    everywhere(|| {
        for join in JOINS {
            let (order, orders) = bounded(1);
            let clerk = gmp::spawn(move || orders.recv().unwrap());
            time_out_and_join(join, clerk, || order.send(7).unwrap());
        }
        let (order, orders) = bounded(1);
        gmp::scope(|scope| {
            for join in scoped_joins() {
                let clerk = scope.spawn(|| orders.recv().unwrap());
                time_out_and_join(join, clerk, || order.send(7).unwrap());
            }
        });
    });
}

#[test]
fn a_handle_that_timed_out_wakes_whoever_joins_it_next() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        for join in JOINS {
            let (order, orders) = bounded(1);
            let clerk = runtime.spawn(move || orders.recv().unwrap());
            // This thread's waker stays behind in the goroutine's record.
            let clerk = join(clerk, BRIEF).unwrap_err();
            let heir = runtime.run(|| waiting(|| clerk.join().unwrap()));
            order.send(7).unwrap();
            assert_eq!(join(heir, AGES).unwrap().unwrap(), 7);
        }
    });
}

#[test]
fn the_result_counts_before_the_clock() {
    each_setup(|setup| {
        setup.unmonitored(1).run(|| {
            for join in JOINS {
                let done = gmp::spawn(|| 7);
                until(|| done.is_finished());
                assert_eq!(join(done, Duration::ZERO).unwrap().unwrap(), 7);
            }
            // The goroutine ends, and then the context, before the joiner gets to run again.
            let (context, canceller) = Context::background().with_cancel();
            let worker = gmp::spawn(move || canceller.cancel());
            context.join(worker).unwrap().unwrap();
        });
    });
}

#[test]
fn a_panic_is_a_result_and_a_timeout_too_long_for_the_clock_never_passes() {
    gmp::run(|| {
        let failing: JoinHandle<()> = gmp::spawn(|| resume_unwind(Box::new(7)));
        let payload = failing.try_join_for(Duration::MAX).unwrap().unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7));
    });
}

#[test]
fn cancelling_ends_a_join_with_the_cause() {
    everywhere(|| {
        let (context, canceller) = Context::background().with_cancel();
        let sleeper = gmp::spawn(|| gmp::sleep(AGES));
        let id = sleeper.id();
        let joiner = waiting(move || context.join(sleeper).unwrap_err());
        canceller.cancel_with("closing");
        let error = joiner.join().unwrap();
        assert_eq!(error.cancelled().cause().unwrap().to_string(), "closing");
        let error = after(BRIEF).join(error.into_inner()).unwrap_err();
        let sleeper = error.into_inner();
        assert_eq!(sleeper.id(), id);
        let error = io::Error::from(after(BRIEF).join(sleeper).unwrap_err());
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    });
}

#[test]
fn a_scope_still_waits_for_a_child_whose_join_gave_up_and_reports_its_panic() {
    gmp::run(|| {
        let ended = catch_unwind(|| {
            let (order, orders) = bounded(1);
            gmp::scope(|scope| {
                let child: ScopedJoinHandle<()> = scope.spawn(move || {
                    orders.recv().unwrap();
                    resume_unwind(Box::new(()))
                });
                drop(child.try_join_for(BRIEF).unwrap_err());
                order.send(()).unwrap();
            });
        });
        let message = ended.unwrap_err();
        assert_eq!(message.downcast_ref(), Some(&"a scoped goroutine panicked"));
    });
}

#[test]
fn a_shutdown_ends_a_timed_join_from_outside() {
    for join in JOINS {
        let runtime = gmp::Builder::new().build().unwrap();
        let sleeper = runtime.spawn(|| (gmp::sleep(AGES), 7).1);
        let joiner = thread::spawn(move || join(sleeper, AGES).unwrap());
        drop(runtime);
        assert!(joiner.join().unwrap().unwrap_err().is::<Aborted>());
    }
}
