//! Groups: the limit, and what cancels the rest.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gmp::chan::{bounded, unbounded};
use gmp::context::{Cancelled, Context};
use gmp::{Aborted, Group, GroupScope};

use crate::common::{each_setup, everywhere, explored, until};
use crate::{BRIEF, waiting};

fn group<'env>() -> Group<'env> {
    Group::new(&Context::background())
}

fn until_cancelled(group: &GroupScope<io::Error>) -> io::Result<()> {
    Err(group.context().wait().into())
}

/// Counts the members that are inside it.
#[derive(Default)]
struct Turnstile {
    inside: AtomicUsize,
    most: AtomicUsize,
    passed: AtomicUsize,
}

impl Turnstile {
    fn pass(&self, meanwhile: impl FnOnce()) {
        let inside = self.inside.fetch_add(1, SeqCst) + 1;
        self.most.fetch_max(inside, SeqCst);
        meanwhile();
        self.inside.fetch_sub(1, SeqCst);
        self.passed.fetch_add(1, SeqCst);
    }
}

#[test]
fn the_limit_is_reached_and_never_passed_and_holds_back_the_body() {
    everywhere(|| {
        let turnstile = Turnstile::default();
        let result = group().limit(3).run(|group| {
            for spawned in 1..=40 {
                group.spawn(|_| {
                    turnstile.pass(|| until(|| turnstile.most.load(SeqCst) >= 3));
                    Ok(())
                })?;
                assert!(spawned <= turnstile.passed.load(SeqCst) + 3);
            }
            io::Result::Ok("done")
        });
        assert_eq!(result.unwrap(), "done");
        assert_eq!(turnstile.most.into_inner(), 3);
        assert_eq!(turnstile.passed.into_inner(), 40);
    });
}

#[test]
fn members_spawn_members_at_the_limit_without_deadlock() {
    fn branch<'scope>(
        group: &GroupScope<'scope, '_, Cancelled>,
        turnstile: &'scope Turnstile,
        depth: u32,
    ) -> Result<(), Cancelled> {
        group.spawn(move |group| {
            turnstile.pass(gmp::yield_now);
            (0..2 * depth.min(1)).try_for_each(|_| branch(group, turnstile, depth - 1))
        })
    }
    everywhere(|| {
        for limit in [1, 2] {
            let turnstile = Turnstile::default();
            let tree = group().limit(limit);
            tree.run(|group| branch(group, &turnstile, 5)).unwrap();
            assert!(turnstile.most.into_inner() <= limit);
            assert_eq!(turnstile.passed.into_inner(), 63);
        }
    });
}

#[test]
fn queued_work_starts_in_order() {
    everywhere(|| {
        let order = &Mutex::new(Vec::new());
        let result = group().limit(1).run(|group| {
            group.spawn(|group| {
                (0..9).try_for_each(|n| {
                    group.spawn(move |_| {
                        order.lock().unwrap().push(n);
                        Ok(())
                    })
                })
            })
        });
        result.unwrap();
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..9));
    });
}

#[test]
fn the_first_error_is_returned_and_cancels_the_rest_but_not_the_parent() {
    explored(|| {
        let (parent, _canceller) = Context::background().with_cancel();
        let result = Group::new(&parent).limit(3).run(|group| {
            group.spawn(until_cancelled)?;
            group.spawn(until_cancelled)?;
            group.spawn(|_| {
                gmp::sleep(BRIEF);
                Err(io::Error::other("first"))
            })?;
            let refused = group.spawn(|_| panic!("work starts after the error"));
            assert!(refused.unwrap_err().cause().is_some());
            Err::<(), _>(io::Error::other("later"))
        });
        assert_eq!(result.unwrap_err().to_string(), "first");
        assert!(parent.check().is_ok());
    });
}

#[test]
fn an_error_of_the_body_cancels_the_members() {
    everywhere(|| {
        let result = group().run(|group| {
            group.spawn(until_cancelled)?;
            Err::<(), _>(io::Error::other("body"))
        });
        assert_eq!(result.unwrap_err().to_string(), "body");
    });
}

#[test]
fn a_panic_of_a_member_or_the_body_cancels_the_rest() {
    type Body = fn(&GroupScope<io::Error>) -> io::Result<()>;
    let bodies: [Body; 2] = [
        |group| Ok(group.spawn(|_| resume_unwind(Box::new(())))?),
        |_| resume_unwind(Box::new(())),
    ];
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        for body in bodies {
            let run = || {
                group().on(&runtime).run(|group| {
                    group.spawn(until_cancelled)?;
                    body(group)
                })
            };
            assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
        }
    });
}

#[test]
fn work_that_was_skipped_is_an_error_even_if_nobody_reports_one() {
    everywhere(|| {
        let expired = Context::background().with_timeout(Default::default());
        let refused = Group::new(&expired).run(|group| {
            let _ = group.spawn(|_| panic!("work starts after the deadline"));
            io::Result::Ok(())
        });
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::TimedOut);

        let (parent, canceller) = Context::background().with_cancel();
        let dropped = Group::new(&parent).limit(1).run(|group| {
            group.spawn(|group| {
                group.spawn(|_| panic!("work starts after the cancellation"))?;
                canceller.cancel_with("enough");
                Ok(())
            })
        });
        assert_eq!(dropped.unwrap_err().cause().unwrap().to_string(), "enough");
    });
}

#[test]
fn an_error_drops_the_backlog_while_the_body_still_waits_for_it() {
    everywhere(|| {
        let (sender, results) = unbounded::<u8>();
        let result = group().limit(1).run(|group| {
            group.spawn(move |group| {
                for sender in [sender.clone(), sender.clone(), sender] {
                    group.spawn(move |_| sender.send(1).map_err(io::Error::other))?;
                }
                Err(io::Error::other("failed"))
            })?;
            assert_eq!(results.iter().count(), 0);
            Ok(())
        });
        assert_eq!(result.unwrap_err().to_string(), "failed");
    });
}

#[test]
fn try_spawn_refuses_at_the_limit_and_the_context_ends_with_the_group() {
    everywhere(|| {
        let (release, released) = bounded::<()>(0);
        let context = group().limit(1).run(|group| {
            assert!(group.try_spawn(|_| released.recv().map_err(io::Error::other)));
            assert!(!group.try_spawn(|_| panic!("there was no place")));
            release.send(()).unwrap();
            until(|| group.try_spawn(|_| Ok(())));
            Ok(group.context().clone())
        });
        assert!(context.unwrap().check().unwrap_err().cause().is_none());
    });
}

#[test]
fn a_plain_thread_runs_a_group_on_a_runtime() {
    each_setup(|setup| {
        let (runtime, mut places) = (setup.with_procs(1), [false; 9]);
        let result = group().limit(2).on(&runtime).run(|group| {
            places.iter_mut().try_for_each(|place| {
                group.spawn(|_| {
                    *place = gmp::in_goroutine();
                    Ok(())
                })
            })
        });
        result.unwrap();
        assert_eq!(places, [true; 9]);
    });
}

#[test]
fn shutdown_unwinds_a_group_that_is_at_its_limit() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let endless = || {
            group().limit(2).run(|group| -> io::Result<()> {
                loop {
                    group.spawn(until_cancelled)?;
                }
            })
        };
        let parent = runtime.run(move || waiting(endless));
        assert_eq!(runtime.shutdown(), Some(0));
        // A member that is unwound first cancels the group, whose body then fails.
        match parent.join() {
            Ok(result) => assert!(result.is_err()),
            Err(why) => assert!(why.is::<Aborted>()),
        }
    });
}

#[test]
#[should_panic = "limit must be at least 1"]
fn a_limit_of_zero_is_refused() {
    let _ = group().limit(0);
}

#[test]
fn work_that_got_its_place_is_no_error_though_the_body_runs_after_the_context_has_ended() {
    each_setup(|setup| {
        let done = setup.unmonitored(1).run(|| {
            let (parent, canceller) = Context::background().with_cancel();
            Group::new(&parent).limit(1).run(|group| {
                group.spawn(|_| Ok(()))?;
                group.spawn(|_| {
                    canceller.cancel();
                    io::Result::Ok(())
                })?;
                Ok(())
            })
        });
        done.unwrap();
    });
}
