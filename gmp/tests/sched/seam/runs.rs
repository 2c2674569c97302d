//! A policy that tracks runs is told of each, in order, whichever way a G comes and goes.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use gmp::chan::bounded;
use gmp::policy::StartReason::{Inherited, Picked, Regained};
use gmp::policy::StopReason::{Blocked, Ended, Expired, Parked, Yielded};
use gmp::policy::{
    G, GroupInfo, M, P, Policy, Reason, Runnable, Start, StartReason, Stop, StopReason, Tracking,
    Wake,
};
use gmp::{Builder, GoroutineBuilder, Mode, Runtime, SchedGroup};

use self::Call::{End, Started, Stopped};
use super::{ByHand, hog, spin};
use crate::common::fixtures::{HOUR, MILLISECOND};
use crate::common::{Count, builder_in, each_mode, join_all, until, watched};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Started(StartReason),
    Stopped(StopReason),
    End,
}

#[derive(Default)]
struct Log {
    /// Each with the G's id, and for a stop how long it ran.
    calls: Vec<(u64, Call, Duration)>,
    /// Each with the group's id.
    charges: Vec<(u64, Duration)>,
    running: HashSet<u64>,
    /// The value of each G as it ended.
    last_values: Vec<(u64, u64)>,
}

/// One queue, with runnext and direct switches between Gs of one priority. It counts each G's runs
/// in its value, and a priority above 0 is a slice of one microsecond less.
#[derive(Clone)]
struct Logged {
    queue: Arc<Mutex<VecDeque<Runnable>>>,
    log: Arc<Mutex<Log>>,
    tracking: Tracking,
    time_slice: Duration,
}

impl Policy<Runnable> for Logged {
    /// The G that runs on the P.
    type Local = Option<u64>;
    type Remote = ();

    fn add_processor(&self, _: usize) -> (Option<u64>, ()) {
        (None, ())
    }

    fn enqueue(&self, _: Option<&mut Option<u64>>, g: Runnable, _: Reason) -> Wake {
        let is_running = self.log.lock().unwrap().running.contains(&g.id());
        // It is asked last, since a G that leaves runnext may be stolen at any moment.
        assert!(!is_running || g.is_stale(), "queued before its run stopped");
        self.queue.lock().unwrap().push_back(g);
        Wake::Any
    }

    fn next(
        &self,
        on_p: &mut Option<u64>,
        p: &impl P<G = Runnable>,
        _: &impl M,
    ) -> Option<Runnable> {
        assert_eq!(*on_p, None, "a search during a run");
        let queued = self.queue.lock().unwrap().pop_front();
        queued.or_else(|| p.take_next())
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.queue.lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut Option<u64>) -> Vec<Runnable> {
        Vec::new()
    }

    fn uses_run_next(&self, reason: Reason) -> bool {
        matches!(reason, Reason::Spawned | Reason::Woken)
    }

    fn join_runs_child(&self) -> bool {
        true
    }

    fn time_slice(&self) -> Duration {
        self.time_slice
    }

    fn tracking(&self) -> Tracking {
        self.tracking
    }

    fn running(&self, on_p: &mut Option<u64>, g: &Runnable, start: Start) -> Option<Duration> {
        assert_eq!(on_p.replace(g.id()), None, "two runs on one P");
        let mut log = self.log.lock().unwrap();
        assert!(log.running.insert(g.id()), "two runs of one G");
        log.calls
            .push((g.id(), Started(start.reason), Duration::ZERO));
        g.set_value(g.value() + 1);
        let micros = u64::try_from(g.priority() - 1).ok();
        micros.filter(|_| g.value() == 1).map(Duration::from_micros)
    }

    fn stopping(&self, on_p: &mut Option<u64>, g: &Runnable, stop: Stop) {
        assert_eq!(on_p.take(), Some(g.id()), "another G was running");
        let mut log = self.log.lock().unwrap();
        log.running.remove(&g.id());
        log.calls.push((g.id(), Stopped(stop.reason), stop.ran));
    }

    fn charge(&self, _: &mut Option<u64>, group: &GroupInfo, ran: Duration) {
        self.log.lock().unwrap().charges.push((group.id(), ran));
    }

    fn ended(&self, g: &Runnable) {
        let mut log = self.log.lock().unwrap();
        assert!(!log.running.contains(&g.id()), "ended during a run");
        log.calls.push((g.id(), End, Duration::ZERO));
        log.last_values.push((g.id(), g.value()));
    }

    fn may_follow(&self, _: &mut Option<u64>, current: &Runnable, g: &Runnable) -> bool {
        current.priority() == g.priority()
    }
}

impl Logged {
    /// Its slice never ends by itself.
    fn new() -> Self {
        Self {
            queue: Arc::default(),
            log: Arc::default(),
            tracking: Tracking::Exact,
            time_slice: HOUR,
        }
    }

    fn on_one_p(&self, builder: Builder) -> Runtime {
        builder.procs(1).policy(self.clone()).build().unwrap()
    }

    fn calls_of(&self, id: u64) -> Vec<Call> {
        let log = self.log.lock().unwrap();
        let own = log.calls.iter().filter(|call| call.0 == id);
        own.map(|call| call.1).collect()
    }

    /// Waits until the policy has been told of the G's end, which its joiner may learn of first.
    fn life_of(&self, id: u64) -> Vec<Call> {
        until(|| self.calls_of(id).contains(&End));
        self.calls_of(id)
    }

    fn times_of(&self, id: u64) -> Vec<Duration> {
        self.life_of(id);
        let log = self.log.lock().unwrap();
        let stops = log.calls.iter().filter(|call| matches!(call.1, Stopped(_)));
        Vec::from_iter(stops.filter(|call| call.0 == id).map(|call| call.2))
    }

    fn charged_to(&self, group: &SchedGroup) -> Duration {
        let log = self.log.lock().unwrap();
        let own = log.charges.iter().filter(|c| c.0 == group.info().id());
        own.map(|charge| charge.1).sum()
    }
}

fn own_id() -> u64 {
    gmp::current_id().unwrap()
}

#[test]
fn heirs_are_reported_though_the_policy_never_holds_them() {
    each_mode(|mode| {
        // A goroutine that has a thread to itself is never switched to directly.
        if mode == Mode::Threads {
            return;
        }
        let policy = Logged::new();
        let (parent, child) = policy.on_one_p(builder_in(mode).no_monitor()).run(|| {
            gmp::yield_now();
            (own_id(), gmp::spawn(own_id).join().unwrap())
        });
        let heir = [Started(Inherited), Stopped(Ended), End];
        assert_eq!(policy.life_of(child), heir);
        let first_runs = [
            Started(Picked),
            Stopped(Yielded),
            Started(Picked),
            Stopped(Parked),
        ];
        assert_eq!(policy.life_of(parent), [&first_runs[..], &heir].concat());
    });
}

#[test]
fn a_task_has_yielded_only_if_it_has_woken_itself() {
    each_mode(|mode| {
        let policy = Logged::new();
        let runtime = policy.on_one_p(builder_in(mode).no_monitor());
        let mut polls = 0;
        let task = runtime.spawn_async(poll_fn(move |context| {
            let waker = context.waker().clone();
            polls += 1;
            match polls {
                1 => std::thread::spawn(|| waker.wake()).join().unwrap(),
                2 => waker.wake(),
                _ => return Poll::Ready(own_id()),
            }
            Poll::Pending
        }));
        let mut stops = policy.life_of(task.join().unwrap());
        stops.retain(|call| matches!(call, Stopped(_)));
        assert_eq!(stops, [Parked, Yielded, Ended].map(Stopped));
    });
}

#[test]
fn a_g_that_may_not_follow_waits_for_its_turn() {
    each_mode(|mode| {
        let policy = Logged::new();
        let ids = policy.on_one_p(builder_in(mode).no_monitor()).run(|| {
            let (sender, receiver) = bounded(0);
            let other = GoroutineBuilder::new().priority(-1);
            let woken = other
                .clone()
                .spawn(move || receiver.recv().map(|()| own_id()));
            gmp::yield_now();
            sender.send(()).unwrap();
            let woken = woken.unwrap().join().unwrap().unwrap();
            [
                own_id(),
                woken,
                other.spawn(own_id).unwrap().join().unwrap(),
            ]
        });
        for id in ids {
            let life = policy.life_of(id);
            assert!(!life.contains(&Started(Inherited)), "{life:?}");
        }
    });
}

#[test]
fn a_run_stops_for_a_blocking_call_and_another_starts_after_it() {
    each_mode(|mode| {
        let (policy, start) = (Logged::new(), Instant::now());
        let id = policy.on_one_p(builder_in(mode).no_monitor()).run(|| {
            gmp::blocking(|| std::thread::sleep(20 * MILLISECOND));
            spin(10 * MILLISECOND);
            own_id()
        });
        let life = policy.life_of(id);
        // Another M may still be looking for work on the P, and then the G is queued.
        assert!(matches!(life[2], Started(Regained | Picked)), "{life:?}");
        let expected = [
            Started(Picked),
            Stopped(Blocked),
            life[2],
            Stopped(Ended),
            End,
        ];
        assert_eq!(life, expected);
        let ran = policy.times_of(id);
        assert!(ran[1] >= 10 * MILLISECOND, "{ran:?}");
        assert!(
            ran[0] + ran[1] <= start.elapsed() - 20 * MILLISECOND,
            "{ran:?}"
        );
    });
}

#[test]
fn a_run_stops_as_its_p_is_retaken_and_the_g_may_regain_one_or_end_without() {
    each_mode(|mode| {
        let (policy, monitor, step) = (Logged::new(), ByHand::default(), Count::default());
        let runtime = policy.on_one_p(builder_in(mode).monitor(monitor.clone()));
        let g = runtime.spawn(step.lend(|step| {
            step.add();
            step.spin_until(2);
            gmp::checkpoint();
            step.add();
            step.spin_until(4);
        }));
        let id = g.id();
        for (reached, is_hog) in [(1, true), (3, false)] {
            step.spin_until(reached);
            let worker = monitor.busy_worker();
            if is_hog {
                worker.ask_to_yield();
            }
            assert!(worker.retake());
            let reason = if is_hog { Expired } else { Blocked };
            assert_eq!(policy.calls_of(id).last(), Some(&Stopped(reason)));
            until(|| monitor.runtime().is_idle());
            step.add();
        }
        g.join().unwrap();
        let expected = [
            Started(Picked),
            Stopped(Expired),
            Started(Regained),
            Stopped(Blocked),
            End,
        ];
        assert_eq!(policy.life_of(id), expected);
    });
}

#[test]
fn the_monitor_is_shown_each_run_s_slice_and_one_of_zero_ends_at_the_first_checkpoint() {
    each_mode(|mode| {
        let (policy, monitor) = (Logged::new(), ByHand::default());
        let runtime = policy.on_one_p(builder_in(mode).monitor(monitor.clone()));
        for (priority, slice) in [(251, Some(Duration::from_micros(250))), (0, None)] {
            let step = Count::default();
            let work = step.lend(|step| step.spin_until(step.add() + 2));
            let g = GoroutineBuilder::new()
                .priority(priority)
                .spawn_on(&runtime, work);
            step.spin_until(1);
            assert_eq!(monitor.busy_worker().time_slice(), slice);
            step.add();
            g.unwrap().join().unwrap();
        }
        let g = GoroutineBuilder::new()
            .priority(1)
            .spawn_on(&runtime, gmp::checkpoint);
        let expected = [
            Started(Picked),
            Stopped(Expired),
            Started(Picked),
            Stopped(Ended),
            End,
        ];
        assert_eq!(policy.life_of(g.unwrap().id()), expected);
    });
}

#[test]
fn a_value_begins_at_zero_in_a_record_that_is_used_again() {
    each_mode(|mode| {
        let policy = Logged::new();
        let ids = policy.on_one_p(builder_in(mode).no_monitor()).run(|| {
            let yields = |count| {
                (0..count).for_each(|_| gmp::yield_now());
                own_id()
            };
            [5, 0, 2].map(|count| gmp::spawn(move || yields(count)).join().unwrap())
        });
        let values = policy.log.lock().unwrap().last_values.clone();
        assert_eq!(values[..3], [(ids[0], 6), (ids[1], 1), (ids[2], 3)]);
    });
}

#[test]
fn sampling_charges_no_group_for_another_s_time() {
    watched("sampled", || {
        let policy = Logged {
            tracking: Tracking::Sampled,
            ..Logged::new()
        };
        let (quick, slow) = (SchedGroup::new("quick", 1), SchedGroup::new("slow", 1));
        let (groups, start) = ([quick.clone(), slow.clone()], Instant::now());
        let runtime = policy.on_one_p(Builder::new().no_monitor());
        runtime.run(move || {
            for _ in 0..20 {
                gmp::set_sched_group(Some(&groups[0]));
                (0..2_000).for_each(|_| gmp::yield_now());
                gmp::set_sched_group(Some(&groups[1]));
                spin(MILLISECOND);
            }
        });
        drop(runtime);
        let charged = [&quick, &slow].map(|group| policy.charged_to(group));
        assert!(charged[1] >= 20 * MILLISECOND, "{charged:?}");
        assert!(charged[0] + charged[1] <= start.elapsed(), "{charged:?}");
        assert_eq!(charged, [quick.cpu_time(), slow.cpu_time()]);
    });
}

/// The policy's own assertions abort the process if any call comes out of turn.
#[test]
fn runs_take_turns_among_hogs_blocked_threads_and_a_changing_number_of_ps() {
    each_mode(|mode| {
        let policy = Logged {
            time_slice: MILLISECOND,
            ..Logged::new()
        };
        let runtime = builder_in(mode)
            .procs(2)
            .policy(policy.clone())
            .build()
            .unwrap();
        let nap = || std::thread::sleep(MILLISECOND);
        type Nap = fn();
        let kinds: [fn(Nap); 7] = [
            |_| spin(4 * MILLISECOND),
            |nap| nap(),
            gmp::syscall,
            gmp::blocking,
            |_| gmp::sleep(MILLISECOND),
            |_| gmp::yield_now(),
            |nap| gmp::spawn(nap).join().unwrap(),
        ];
        let stop = Count::default();
        let hogs = [(); 2].map(|()| runtime.spawn(stop.lend(hog)));
        let workers = kinds.map(|kind| runtime.spawn(move || (0..10).for_each(|_| kind(nap))));
        let ids = Vec::from_iter(hogs.iter().chain(&workers).map(|g| g.id()));
        for procs in [1, 3, 2] {
            std::thread::sleep(10 * MILLISECOND);
            runtime.set_procs(procs).unwrap();
        }
        join_all(workers);
        stop.add();
        join_all(hogs);
        for id in ids {
            let life = policy.life_of(id);
            assert_eq!(
                life.iter().position(|&call| call == End),
                Some(life.len() - 1)
            );
        }
        assert!(runtime.counters().retakes > 0);
    });
}
