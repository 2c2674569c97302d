//! What a dump shows, and that taking one disturbs nothing.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gmp::chan::{Receiver, bounded};
use gmp::context::{Cancelled, Context};
use gmp::diag::{Dump, GoroutineGroup, ProcessorState, ThreadState, assert_no_leaks};
use gmp::net::UnixStream;
use gmp::policy::{M, P, Policy, Reason, Runnable, Wake};
use gmp::{Builder, GoroutineBuilder, State};

use crate::common::{alone, each_setup, until, watched};
use crate::{Hog, assert_has, runtime};

const AWAITS_AT: u32 = line!() + 3;
#[inline(never)]
fn await_order(orders: &Receiver<()>) {
    let _ = black_box(orders.recv());
}

#[inline(never)]
fn descend(depth: u32, orders: &Receiver<()>) {
    match depth {
        0 => await_order(orders),
        _ => descend(depth - 1, orders),
    }
    black_box(());
}

fn calls_of(group: &GoroutineGroup, function: &str) -> usize {
    let names = group.backtrace.iter().filter_map(|f| f.function.as_deref());
    names.filter(|name| name.ends_with(function)).count()
}

fn sizes(dump: &Dump) -> Vec<usize> {
    dump.groups.iter().map(|g| g.members.len()).collect()
}

#[test]
fn like_goroutines_are_grouped_with_their_places_and_backtraces() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let (_open, orders) = bounded(0);
        let spawned_at = line!() + 3;
        let clerks = [5, 2, 2, 2, 5, 9].map(|depth| {
            let (orders, builder) = (orders.clone(), GoroutineBuilder::new().name("clerk"));
            builder.spawn_on(&runtime, move || descend(depth, &orders))
        });
        let ids = clerks.map(|clerk| clerk.unwrap().id());
        until(|| runtime.metrics().goroutines.waiting == 6);

        let dump = runtime.dump();
        assert_eq!(sizes(&dump), [3, 2, 1], "{dump}");
        for (group, depth) in dump.groups.iter().zip([2, 5, 9]) {
            let wait = group.wait.unwrap();
            assert_eq!(
                (group.state, group.spawned_at.line()),
                (State::Waiting, spawned_at)
            );
            assert_eq!((wait.place.file(), wait.place.line()), (file!(), AWAITS_AT));
            assert_eq!(group.caller, None);
            assert_eq!(calls_of(group, "await_order"), 1, "{dump}");
            assert_eq!(calls_of(group, "descend"), depth + 1, "{dump}");
        }
        let largest = dump.groups[0].members.iter().map(|member| member.id);
        assert_eq!(Vec::from_iter(largest), ids[1..4]);
        let line = format!("{}:{AWAITS_AT}\n", file!());
        assert_has(
            &dump.to_string(),
            &["3 goroutines waiting [", "\"clerk\"", &line],
        );
        assert_has(
            &format!("{dump:#}"),
            &[&format!("G{} \"clerk\" for ", ids[2])],
        );
    });
}

#[test]
fn a_wait_that_std_makes_is_placed_in_the_callers_own_code() {
    const FIRST: u32 = line!() + 2;
    let reads: [fn(UnixStream); 4] = [
        |mut stream| _ = black_box(stream.read_exact(&mut [0; 4])),
        |stream| _ = black_box(BufReader::new(stream).read_line(&mut String::new())),
        |mut stream| _ = black_box(io::copy(&mut stream, &mut io::sink())),
        |stream| _ = black_box(stream.take(1).read_to_end(&mut Vec::new())),
    ];
    for (read, line) in reads.into_iter().zip(FIRST..) {
        let runtime = runtime(1);
        let (stream, _silent_peer) = UnixStream::pair().unwrap();
        runtime.spawn(move || read(stream));
        until(|| runtime.metrics().goroutines.waiting == 1);
        let text = runtime.dump().to_string();
        let place = text.lines().find(|line| line.starts_with("  waits at "));
        let expected = format!("{}:{line}", file!());
        assert!(place.unwrap().ends_with(&expected), "{text}");
    }
}

#[test]
fn the_time_waited_is_that_of_the_present_wait() {
    let runtime = runtime(1);
    let (order, orders) = bounded(0);
    runtime.spawn(move || (await_order(&orders), await_order(&orders)));
    let waited = || {
        until(|| runtime.metrics().goroutines.waiting == 1);
        runtime.dump().groups[0].members[0].waited.unwrap()
    };
    waited();
    gmp::sleep(Duration::from_millis(300));
    assert!(waited() >= Duration::from_millis(300));

    until(|| runtime.metrics().processors[0].state == ProcessorState::Idle);
    let woken = Instant::now();
    order.send(()).unwrap();
    assert!(waited() <= woken.elapsed() + Duration::from_millis(2));
}

#[test]
fn a_stuck_runtime_shows_its_hog_its_queue_and_its_threads() {
    let runtime = Builder::new().procs(1).no_monitor().build().unwrap();
    let (_open, orders) = bounded(0);
    runtime.spawn(move || gmp::blocking(|| await_order(&orders)));
    until(|| runtime.metrics().goroutines.in_syscall == 1);
    let hog = Hog::on(&runtime);
    for _ in 0..100 {
        let builder = GoroutineBuilder::new().name("line\nbreak");
        builder.spawn_on(&runtime, || {}).unwrap();
    }

    let dump = runtime.dump();
    let states = Vec::from_iter(dump.groups.iter().map(|g| (g.state, g.has_started)));
    assert_eq!(
        (sizes(&dump), states[0]),
        (vec![100, 1, 1], (State::Runnable, false))
    );
    assert!(states.contains(&(State::Running, true)) && states.contains(&(State::Syscall, true)));
    let threads = dump.runtimes[0].threads.iter();
    let threads = Vec::from_iter(threads.map(|m| (m.state, m.processor)));
    assert!(threads.contains(&(ThreadState::Running, Some(0))), "{dump}");
    assert!(threads.contains(&(ThreadState::Syscall, None)), "{dump}");
    let hog = format!("G{} \"hog\", last on P0", hog.1.id());
    let parts = ["global queue: 100", "P0: held", r#""line\nbreak""#, &hog];
    assert_has(&dump.to_string(), &parts);
}

#[test]
fn a_goroutine_with_the_smallest_stack_can_dump_every_runtime() {
    let (own, other) = (runtime(1), runtime(1));
    let (_open, orders) = bounded(0);
    let stranger = other.spawn(move || await_order(&orders)).id();
    until(|| other.metrics().goroutines.waiting == 1);
    let builder = GoroutineBuilder::new().stack_size(gmp::MIN_STACK_SIZE);
    let witness = builder.spawn_on(&own, gmp::dump).unwrap();
    let (id, dump) = (witness.id(), witness.join().unwrap());
    let group_of = |id| (dump.groups.iter()).find(|g| g.members.iter().any(|m| m.id == id));
    assert_eq!(group_of(id).unwrap().runtime, own.metrics().runtime);
    assert_eq!(calls_of(group_of(stranger).unwrap(), "await_order"), 1);
}

#[test]
fn dumping_loses_no_wake_up_and_no_timer() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let done = Arc::new(AtomicBool::new(false));
        let sleeper = |index: u64| {
            let done = done.clone();
            runtime.spawn(move || {
                while !done.load(Relaxed) {
                    let builder = GoroutineBuilder::new().name(index.to_string().repeat(40));
                    let nap = move || gmp::sleep(Duration::from_micros(10 * index));
                    builder.spawn(nap).unwrap().join().unwrap();
                }
            })
        };
        let sleepers = Vec::from_iter((1..8).map(sleeper));
        for _ in 0..60 {
            for member in runtime.dump().groups.iter().flat_map(|g| &g.members) {
                let is_whole = |name: &String| *name == name[..1].repeat(40);
                assert!(member.name.iter().all(is_whole), "{member:?}");
            }
        }
        done.store(true, Relaxed);
        sleepers.into_iter().for_each(|g| g.join().unwrap());
    });
}

#[test]
fn the_leak_check_reports_only_goroutines_that_stay() {
    let runtime = runtime(1);
    runtime.spawn(|| gmp::sleep(Duration::from_millis(5)));
    watched("no leak", || assert_no_leaks(&runtime));

    let (_open, orders) = bounded(0);
    runtime.spawn(move || await_order(&orders));
    let failure = catch_unwind(AssertUnwindSafe(|| assert_no_leaks(&runtime)));
    let message = failure.unwrap_err().downcast::<String>().unwrap();
    assert_has(&message, &["goroutines leaked: 1", "await_order"]);
}

#[test]
fn a_runtime_is_not_seen_before_it_has_its_ps() {
    /// Looks at every runtime while its own is being built.
    struct Curious(gmp::policy::GlobalFifo);

    impl Policy<Runnable> for Curious {
        type Local = ();
        type Remote = ();

        fn add_processor(&self, _: usize) -> ((), ()) {
            ((), ())
        }
        fn resized(&self, _: usize) {
            assert!(gmp::dump().runtimes.is_empty());
        }
        fn enqueue(&self, _: Option<&mut ()>, g: Runnable, reason: Reason) -> Wake {
            self.0.enqueue(None, g, reason)
        }
        fn next(
            &self,
            local: &mut (),
            p: &impl P<G = Runnable, Remote = ()>,
            m: &impl M,
        ) -> Option<Runnable> {
            self.0.next(local, p, m)
        }
        fn has_work<'a>(&self, own: &(), peers: impl Iterator<Item = &'a ()>) -> bool {
            self.0.has_work(own, peers)
        }
        fn evict(&self, _: &mut ()) -> Vec<Runnable> {
            Vec::new()
        }
    }

    alone(|| {
        let _runtime = Builder::new()
            .procs(2)
            .policy(Curious(Default::default()))
            .build();
        assert_eq!(gmp::dump().runtimes[0].processors.len(), 2);
    });
}

#[test]
fn work_that_starts_later_is_listed_where_it_was_asked_for() {
    let own_place = || {
        let dump = gmp::diag::Inspector::current().unwrap().dump().unwrap();
        let is_us = |group: &&GoroutineGroup| {
            group
                .members
                .iter()
                .any(|g| Some(g.id) == gmp::current_id())
        };
        dump.groups.iter().find(is_us).unwrap().spawned_at.file()
    };
    runtime(1).run(move || {
        let (sender, places) = gmp::chan::unbounded();
        let report = move || sender.send(own_place()).unwrap();
        gmp::time::spawn_after(Duration::ZERO, report.clone());
        let group = gmp::Group::new(&Context::background()).limit(1);
        let spawned = group.run(|group| {
            (0..2).try_for_each(|_| {
                group.spawn(|_| {
                    report();
                    Ok::<(), Cancelled>(())
                })
            })
        });
        spawned.unwrap();
        assert_eq!(Vec::from_iter(places.iter().take(3)), [file!(); 3]);
    });
}
