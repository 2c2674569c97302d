//! A G is neither lost nor run twice, and whoever claims it sees its stack as it was left.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;
use loom::sync::atomic::{AtomicBool, AtomicU64};

use crate::g_status::{GStatus, Parked, RunToken, State, WaitId};
use crate::{fork, join_all, model_with_preemptions, race};

struct Goroutine {
    status: GStatus,
    /// Stands for its stack, and counts how often it was run.
    runs: Cell<u32>,
}

impl Goroutine {
    fn new() -> (Arc<Self>, RunToken) {
        let (status, runs) = (GStatus::default(), Cell::new(0));
        let first = status.begin();
        (Arc::new(Self { status, runs }), first)
    }

    fn running() -> Arc<Self> {
        let (g, first) = Self::new();
        assert!(g.run(Some(first)));
        g
    }

    fn run(&self, token: Option<RunToken>) -> bool {
        let claimed = token.is_some_and(|token| self.status.claim(token));
        if claimed {
            self.runs.set(self.runs.get() + 1);
        }
        claimed
    }

    /// Parks as `park_for` does. True if this thread runs the G again.
    fn park(&self) -> bool {
        self.runs.set(self.runs.get());
        self.status.is_notified_or_interrupted() && self.status.take_notified()
            || match self.status.park() {
                Parked::Waiting(_) => false,
                Parked::Woken(token) => self.run(Some(token)),
            }
    }

    fn fall_asleep(&self) -> WaitId {
        match self.status.park() {
            Parked::Waiting(wait) => wait,
            Parked::Woken(_) => panic!("nobody has woken it"),
        }
    }
}

#[test]
fn a_wake_up_before_during_or_after_a_park_runs_the_g_once() {
    loom::model(|| {
        let g = Goroutine::running();
        let message = Arc::new(Cell::new(0));
        let sent = Arc::clone(&message);
        let wake = move |g: &Goroutine| {
            sent.set(42);
            g.run(g.status.wake())
        };
        let park = move |g: &Goroutine| g.park().then(|| message.get());
        let (ran_by_waker, received) = race(&g, wake, park);
        assert_eq!(received, (!ran_by_waker).then_some(42));
        assert_eq!(g.status.state(), State::Running);
    });
}

#[test]
fn a_g_that_parks_in_a_loop_sees_what_each_waker_did() {
    struct Shared(Arc<Goroutine>, [AtomicBool; 2]);

    impl Shared {
        /// The G's own code, on whichever thread has it.
        fn resume(&self) {
            while !self.1.iter().all(|done| done.load(Relaxed)) {
                if !self.0.park() {
                    return;
                }
            }
            self.0.status.finish();
        }
    }

    model_with_preemptions(3, || {
        let shared = Arc::new(Shared(Goroutine::running(), Default::default()));
        let wakers = [0, 1].map(|index| {
            fork(&shared, move |shared| {
                shared.1[index].store(true, Relaxed);
                if shared.0.run(shared.0.status.wake()) {
                    shared.resume();
                }
            })
        });
        shared.resume();
        join_all(wakers);
        assert_eq!(shared.0.status.state(), State::Dead);
    });
}

/// A task, and what its wakers have done. Each poll also waits, and so uses up any `NOTIFIED`.
struct Task(Arc<Goroutine>, [AtomicBool; 2]);

impl Task {
    /// Its runs, on whichever thread has it: `run_goroutine`, `begin_poll` and `stop_between_polls`.
    fn resume(&self, mut is_first: bool) {
        let Self(g, done) = self;
        while !g.status.is_interrupted_or_aborted() {
            if g.status.take_needs_poll() || std::mem::take(&mut is_first) {
                if done.iter().all(|done| done.load(Relaxed)) {
                    break;
                }
                g.status.take_notified();
            }
            g.status.renew_wake_up();
            if !matches!(g.status.park(), Parked::Woken(token) if g.run(Some(token))) {
                return;
            }
        }
        g.status.finish();
    }

    fn resume_if_woken(&self, token: Option<RunToken>) {
        if self.0.run(token) {
            self.resume(false);
        }
    }
}

#[test]
fn a_task_is_polled_after_each_waker_although_its_polls_use_up_wake_ups() {
    model_with_preemptions(3, || {
        let task = Arc::new(Task(Goroutine::running(), Default::default()));
        let wakers = [0, 1].map(|index| {
            fork(&task, move |task| {
                task.1[index].store(true, Relaxed);
                task.resume_if_woken(task.0.status.wake_to_poll());
            })
        });
        task.resume(true);
        join_all(wakers);
        assert_eq!(task.0.status.state(), State::Dead);
    });
}

#[test]
fn an_abort_and_a_shutdown_each_end_a_task_that_is_about_to_wait() {
    for is_abort in [false, true] {
        loom::model(move || {
            let task = Arc::new(Task(Goroutine::running(), Default::default()));
            let end = move |task: &Task| {
                let status = &task.0.status;
                task.resume_if_woken(if is_abort {
                    status.abort()
                } else {
                    status.interrupt(|| true);
                    status.wake()
                });
            };
            race(&task, end, |task| task.resume(true));
            assert_eq!(task.0.status.state(), State::Dead);
        });
    }
}

#[test]
fn an_inspection_loses_neither_a_wake_up_nor_a_timer() {
    for by_timer in [false, true] {
        loom::model(move || {
            let g = Goroutine::running();
            let wait = g.fall_asleep();
            let inspect = |g: &Goroutine| g.status.begin_inspection() && g.park();
            let wake = move |g: &Goroutine| {
                assert!(g.status.is_in(wait), "its timer would be purged");
                g.run(if by_timer {
                    g.status.end_wait(wait)
                } else {
                    g.status.wake()
                })
            };
            let (ran_by_dump, ran_by_waker) = race(&g, inspect, wake);
            assert_ne!(ran_by_dump, ran_by_waker);
        });
    }
}

#[test]
fn a_timer_and_a_waker_end_one_wait_once() {
    loom::model(|| {
        let g = Goroutine::running();
        let wait = g.fall_asleep();
        let timer = fork(&g, move |g| g.run(g.status.end_wait(wait)));
        let woken = g.run(g.status.wake());
        let timed_out = timer.join().unwrap();
        assert_ne!(woken, timed_out);
        assert_eq!(g.status.take_notified(), timed_out, "a wake-up is kept");
    });
}

#[test]
fn an_old_timer_never_ends_a_later_wait() {
    loom::model(|| {
        let g = Goroutine::running();
        let first = g.fall_asleep();
        let timer = fork(&g, move |g| g.status.end_wait(first));
        let second = g.run(g.status.wake()).then(|| g.fall_asleep());
        let fired = timer.join().unwrap();
        assert_ne!(second.is_some(), fired.is_some());
        assert!(second.is_none_or(|wait| g.status.is_in(wait)));
    });
}

#[test]
fn a_queue_a_joiner_and_shutdown_start_a_g_once_between_them() {
    loom::model(|| {
        let (g, first) = Goroutine::new();
        // Runnable again, so the others must be stopped by the token's number.
        let start_and_yield = move |g: &Goroutine| {
            if g.run(Some(first)) {
                g.status.requeue_copyable();
            }
        };
        let others = [fork(&g, start_and_yield), fork(&g, start_and_yield)];
        start_and_yield(&g);
        join_all(others);
        assert_eq!(g.runs.get(), 1);
    });
}

#[test]
fn a_self_wake_and_a_queued_token_never_both_resume_a_suspended_g() {
    const EMPTY: u64 = u64::MAX;
    loom::model(|| {
        let g = Goroutine::running();
        let queue = Arc::new(AtomicU64::new(EMPTY));
        let picked = Arc::clone(&queue);
        let machine = fork(&g, move |g| {
            let entry = picked.load(Relaxed);
            g.run((entry != EMPTY).then_some(RunToken(entry)))
        });

        g.runs.set(g.runs.get());
        let token = g.status.requeue_copyable();
        queue.store(token.0, Relaxed);
        let woke_itself = g.run(Some(token));
        // It is suspended a second time, while the old entry is still queued.
        let later = woke_itself.then(|| g.status.requeue_copyable());

        assert_ne!(woke_itself, machine.join().unwrap());
        assert!(later.is_none_or(|token| g.status.is_valid(token)));
        assert_eq!(g.runs.get(), 2);
    });
}

#[test]
fn shutdown_reaches_a_g_that_is_about_to_park() {
    loom::model(|| {
        let g = Goroutine::running();
        let shut_down = |g: &Goroutine| {
            g.status.interrupt(|| true);
            g.run(g.status.wake())
        };
        let park = |g: &Goroutine| g.park().then(|| g.status.is_interrupted());
        let (ran_by_shutdown, interrupted) = race(&g, shut_down, park);
        assert_eq!(interrupted, (!ran_by_shutdown).then_some(true));
    });
}

#[test]
fn a_wake_up_is_kept_while_a_unique_token_is_queued() {
    loom::model(|| {
        let g = Goroutine::running();
        g.fall_asleep();
        let joined = |g: &Goroutine| {
            let woken = g.run(g.status.wake_unique());
            woken && g.run(Some(g.status.requeue()))
        };
        let (first, second) = race(&g, joined, |g| g.run(g.status.wake()));
        assert_ne!(first, second);
        assert!(g.status.take_notified());
    });
}

#[test]
fn an_old_token_or_waker_does_not_disturb_the_next_g_in_a_record() {
    loom::model(|| {
        let (g, first) = Goroutine::new();
        assert!(g.run(Some(first)));
        let stale = move |g: &Goroutine| g.run(Some(first)) || g.run(g.status.wake());
        let reuse = |g: &Goroutine| {
            g.status.finish();
            g.status.begin()
        };
        let (ran, next) = race(&g, stale, reuse);
        assert!(!ran && g.run(Some(next)));
    });
}
