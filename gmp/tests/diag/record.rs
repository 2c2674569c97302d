//! Which steps a recorded program yields.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use gmp::chan::{bounded, tick, unbounded};
use gmp::diag::steplog::{Action, Actor, Call, Checkpoints, Entry, Reader, Step};
use gmp::net::{TcpListener, TcpStream};
use gmp::sync::{Barrier, Condvar, Mutex, RwLock, RwLockUpgradableReadGuard, Semaphore, WaitGroup};
use gmp::wait::{Waker, park};
use gmp::{Builder, GoroutineBuilder, Runtime, SchedGroup, select};
use nix::time::{ClockId, clock_gettime};

const MS: u64 = 1_000_000;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// An output that the test can read.
#[derive(Clone, Default)]
pub(crate) struct Memory(Arc<std::sync::Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Memory {
    pub(crate) fn log(&self) -> Log {
        Log::of(&self.0.lock().unwrap())
    }
}

pub(crate) struct Log {
    /// In the order of time.
    pub(crate) steps: Vec<Step>,
    pub(crate) others: Vec<Entry>,
    pub(crate) was_cut_short: bool,
}

impl Log {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut reader = Reader::new(bytes).unwrap();
        let (mut steps, mut others) = (Vec::new(), Vec::new());
        for entry in &mut reader {
            match entry.unwrap() {
                Entry::Step(step) => steps.push(step),
                other => others.push(other),
            }
        }
        steps.sort_by_key(|step| step.at);
        let was_cut_short = reader.was_cut_short();
        Self {
            steps,
            others,
            was_cut_short,
        }
    }

    pub(crate) fn count(&self, action: Action) -> usize {
        self.steps
            .iter()
            .filter(|step| step.action == action)
            .count()
    }

    /// The goroutines, in the order of their spawning.
    fn goroutine(&self, number: usize) -> u64 {
        let mut children = self.steps.iter().filter_map(|step| match step.action {
            Action::Spawn { child, .. } => Some(child),
            _ => None,
        });
        children.nth(number).unwrap()
    }

    fn steps_of(&self, number: usize) -> impl Iterator<Item = &Step> {
        let actor = Actor::Goroutine(self.goroutine(number));
        self.steps.iter().filter(move |step| step.actor == actor)
    }

    /// Without what a busy machine may add anywhere: a preemption, or a page fault that blocks.
    fn actions(&self, number: usize) -> Vec<Action> {
        let is_certain = |action: &Action| {
            let is_unannounced = matches!(
                action,
                Action::Block {
                    call: Call::Unannounced,
                    ..
                }
            );
            *action != Action::Compute && !is_unannounced
        };
        self.steps_of(number)
            .map(|step| step.action)
            .filter(is_certain)
            .collect()
    }

    /// The names of those actions.
    fn script(&self, number: usize) -> String {
        let name = |action| format!("{action:?}").split(' ').next().unwrap().to_owned();
        Vec::from_iter(self.actions(number).into_iter().map(name)).join(" ")
    }

    fn cpu(&self, number: usize) -> u64 {
        self.steps_of(number).map(|step| step.burst).sum()
    }
}

fn record_runtime(procs: usize, drive: impl FnOnce(&Runtime)) -> Log {
    let memory = Memory::default();
    drive(
        &Builder::new()
            .procs(procs)
            .record(memory.clone())
            .build()
            .unwrap(),
    );
    let log = memory.log();
    assert!(!log.was_cut_short);
    log
}

fn record(procs: usize, main: impl FnOnce() + Send + 'static) -> Log {
    record_runtime(procs, |runtime| runtime.run(main))
}

/// Uses this much of its thread's CPU time, and calls nothing of gmp's.
fn compute(time: Duration) {
    let now = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let end = now() + time;
    while now() < end {
        (0..1000).for_each(|number| _ = std::hint::black_box(number));
    }
}

#[test]
fn spawns_joins_and_yields_are_steps_whether_or_not_they_wait() {
    let log = record(1, || {
        let ended = gmp::spawn(gmp::yield_now);
        gmp::sleep(millis(2));
        ended.join().unwrap();
        gmp::spawn(|| ()).join().unwrap();
    });
    assert_eq!(log.script(0), "Spawn Sleep Join Spawn Join Exit");
    assert_eq!([log.script(1), log.script(2)], ["Yield Exit", "Exit"]);
    let goroutine = log.goroutine(1);
    assert_eq!(
        log.actions(0)[1..3],
        [Action::Sleep { time: 2 * MS }, Action::Join { goroutine }]
    );
    assert!(matches!(log.others[0], Entry::Runtime { procs: 1, .. }));
}

#[test]
fn a_task_has_the_steps_that_a_goroutine_would() {
    let log = record(1, || {
        let task = gmp::spawn_async(async {
            gmp::task::yield_now().await;
            gmp::task::sleep(millis(20)).await;
            let (sender, receiver) = bounded(1);
            let child = gmp::spawn_async(async move { sender.send_async(()).await });
            receiver.recv_async().await.unwrap();
            child.await.unwrap().unwrap();
        });
        task.join().unwrap();
    });
    assert_eq!(log.script(0), "Spawn Join Exit");
    assert_eq!(log.script(1), "Yield Sleep Spawn Receive Join Exit");
    assert!(log.script(2).starts_with("Send"), "{}", log.script(2));
}

#[test]
fn a_spawn_tells_its_site_group_priority_and_deadline() {
    let log = record(1, || {
        let group = SchedGroup::new("tenant", 300).with_cap(0.5);
        let builder = GoroutineBuilder::new().sched_group(&group).priority(7);
        let builder = builder.deadline(Instant::now() + Duration::from_secs(100));
        let child = builder.spawn(|| gmp::set_priority(-1) && gmp::set_sched_group(None));
        child.unwrap().join().unwrap();
    });
    let Action::Spawn {
        site,
        group,
        priority: 7,
        deadline: Some(deadline),
        ..
    } = log.actions(0)[0]
    else {
        panic!("{:?}", log.actions(0));
    };
    assert!((50_000 * MS..=100_000 * MS).contains(&deadline));
    let (name, cap) = ("tenant".into(), Some(0.5));
    assert!(log.others.contains(&Entry::Group {
        id: group,
        name,
        weight: 300,
        priority: 0,
        cap
    }));
    let is_here = |entry: &Entry| matches!(entry, Entry::Site { id, name } if *id == site && name.contains(file!()));
    assert!(log.others.iter().any(is_here));
    let changes = [
        Action::SetPriority { priority: -1 },
        Action::SetGroup { group: 0 },
        Action::Exit,
    ];
    assert_eq!(log.actions(1), changes);
}

#[test]
fn a_lock_and_a_channel_give_the_same_steps_at_any_number_of_ps() {
    for (procs, capacity) in [(1, 0), (1, 100), (2, 0), (2, 2)] {
        let log = record(procs, move || {
            let (total, (sender, receiver)) = (&Mutex::new(0), bounded(capacity));
            gmp::scope(|scope| {
                scope.spawn(move || {
                    for number in 0..50 {
                        sender.send(number).unwrap();
                        let _held = total.lock();
                        gmp::yield_now();
                    }
                });
                scope.spawn(move || receiver.iter().for_each(|number| *total.lock() += number));
            });
        });
        // The first signal is the sender's drop, and the last is for the scope.
        assert_eq!(
            log.script(1),
            "Send Lock Yield Unlock ".repeat(50) + "Signal Signal Exit"
        );
        assert_eq!(
            log.script(2),
            "Receive Lock Unlock ".repeat(50) + "Await Signal Exit"
        );
        let Action::Receive { object } = log.actions(2)[0] else {
            unreachable!()
        };
        let capacity = Some(capacity as u32);
        assert_eq!(log.count(Action::Send { object, capacity }), 50);
        assert_eq!(log.count(Action::Await { object }), 1);
        // In the order of the log, the lock has one holder at a time.
        let [_, lock, unlock] = log.actions(2)[..3] else {
            unreachable!()
        };
        let actions = log.steps.iter().map(|step| step.action);
        assert!(
            actions
                .filter(|action| [lock, unlock].contains(action))
                .eq([lock, unlock].repeat(100))
        );
    }
}

#[test]
fn a_new_lock_at_an_old_address_is_another_object() {
    let log = record(1, || (0..2).for_each(|_| drop(Mutex::new(()).lock())));
    assert_eq!(log.script(0), "Lock Unlock Lock Unlock Exit");
    assert_ne!(log.actions(0)[0], log.actions(0)[2]);
}

#[test]
fn a_failed_try_is_no_step_and_a_timeout_is_a_sleep() {
    let log = record(1, || {
        let (mutex, (_sender, receiver)) = (Mutex::new(()), bounded::<()>(1));
        let _held = mutex.try_lock().unwrap();
        assert!(mutex.try_lock().is_none() && receiver.try_recv().is_err());
        assert!(receiver.recv_timeout(millis(200)).is_err());
    });
    assert_eq!(log.script(0), "Lock Sleep Unlock Signal Exit");
    assert!(
        matches!(log.actions(0)[1], Action::Sleep { time } if time > 100 * MS && time <= 200 * MS)
    );
}

#[test]
fn a_tick_is_due_at_its_time_even_if_that_has_passed() {
    let log = record(1, || {
        let ticks = tick(millis(1));
        gmp::sleep(millis(2));
        ticks.recv().unwrap();
        select! { recv(ticks) -> _ => {} }
    });
    assert_eq!(log.script(0), "Sleep SleepUntil SleepUntil Exit");
    let [
        _,
        Action::SleepUntil { due: first },
        Action::SleepUntil { due: second },
        _,
    ] = log.actions(0)[..]
    else {
        unreachable!()
    };
    assert!(second > first && (second - first) % MS == 0);
}

#[test]
fn a_select_and_a_future_give_the_steps_of_what_they_did() {
    let log = record(1, || {
        let ((sender, receiver), (_idle, never)) = (bounded(0), bounded::<u8>(0));
        let peer = gmp::spawn(move || {
            select! { send(sender, 1) -> sent => sent.unwrap() }
            gmp::block_on(sender.send_async(2)).unwrap();
            sender.send(3).unwrap();
        });
        select! {
            recv(never) -> _ => unreachable!(),
            recv(receiver) -> number => assert_eq!(number, Ok(1)),
        }
        receiver.recv().unwrap();
        gmp::block_on(receiver.recv_async()).unwrap();
        gmp::block_on(peer).unwrap();
    });
    assert_eq!(
        log.script(0),
        "Spawn Receive Receive Receive Join Signal Exit"
    );
    // A select sends through a clone of the sender, whose drop is a signal too.
    assert_eq!(log.script(1), "Send Signal Send Send Signal Exit");
}

#[test]
fn readers_share_a_lock_and_writers_take_two() {
    let log = record(1, || {
        let lock = RwLock::new(());
        drop(lock.read());
        drop(RwLockUpgradableReadGuard::upgrade(lock.upgradable_read()));
    });
    assert_eq!(log.script(0), "Lock Unlock Lock Lock Unlock Unlock Exit");
    let actions = log.actions(0);
    let Action::Lock {
        object,
        shared: true,
    } = actions[0]
    else {
        panic!("{actions:?}")
    };
    assert_eq!(
        actions[3],
        Action::Lock {
            object,
            shared: false
        }
    );
    assert!(matches!(actions[2], Action::Lock { object: other, shared: false } if other != object));
}

#[test]
fn a_semaphore_tells_its_size_and_a_wait_group_its_signals() {
    let log = record(1, || {
        drop(Semaphore::new(32).acquire_many(2));
        let group = Arc::new(WaitGroup::new());
        group.spawn(|| ());
        group.wait();
    });
    let actions = log.actions(0);
    assert_eq!(log.script(0), "Acquire Release Spawn Await Exit");
    assert!(matches!(
        actions[0],
        Action::Acquire {
            permits: 2,
            total: 32,
            ..
        }
    ));
    let Action::Await { object } = actions[3] else {
        unreachable!()
    };
    assert_eq!(log.actions(1), [Action::Signal { object }, Action::Exit]);
}

#[test]
fn each_round_of_a_barrier_is_an_object_of_its_own() {
    let log = record(1, || {
        let barrier = Barrier::new(2);
        let rounds = || (0..2).for_each(|_| _ = barrier.wait());
        gmp::scope(|scope| _ = [scope.spawn(rounds), scope.spawn(rounds)]);
    });
    assert_eq!(log.script(1), "Signal Await Signal Await Signal Exit");
    assert_eq!(log.actions(1), log.actions(2));
    assert_ne!(log.actions(1)[0], log.actions(1)[2]);
}

#[test]
fn a_condvar_and_a_wait_of_the_users_own_are_parks_and_wakes() {
    let log = record_runtime(1, |runtime| {
        let shared = Arc::new((Mutex::new(None), Condvar::new(), AtomicBool::new(false)));
        let theirs = Arc::clone(&shared);
        let is_parked = |g: &gmp::JoinHandle<()>| g.state() == gmp::State::Waiting;
        let first = runtime.spawn(move || {
            let mut waker = shared.0.lock();
            shared.1.wait(&mut waker);
            drop(waker);
            while !shared.2.load(Relaxed) {
                *shared.0.lock() = Some(Waker::current());
                park("the flag");
            }
        });
        crate::common::until(|| is_parked(&first));
        let notifier = Arc::clone(&theirs);
        runtime.run(move || notifier.1.notify_one());
        crate::common::until(|| is_parked(&first));
        theirs.2.store(true, Relaxed);
        theirs.0.lock().take().unwrap().wake();
        first.join().unwrap();
    });
    assert_eq!(
        log.script(0),
        "Lock Unlock Park Lock Unlock Lock Unlock Park Exit"
    );
    let wake = Action::Wake {
        goroutine: log.goroutine(0),
    };
    let wakers = log.steps.iter().filter(|step| step.action == wake);
    let wakers = Vec::from_iter(wakers.map(|step| step.actor));
    assert!(
        matches!(wakers[..], [Actor::Goroutine(_), Actor::Thread(_)]),
        "{wakers:?}"
    );
}

#[test]
fn a_thread_arrives_at_its_own_pace_without_the_time_that_it_waits() {
    let mut waited = Duration::ZERO;
    let log = record_runtime(1, |runtime| {
        let (sender, receiver) = unbounded();
        let start = Instant::now();
        runtime.run(|| gmp::sleep(millis(300)));
        waited = start.elapsed();
        thread::sleep(millis(5));
        sender.send(()).unwrap();
        runtime.run(move || receiver.recv().unwrap());
    });
    // Plain threads of other tests are in the log too.
    let is_spawn = |step: &&Step| matches!(step.action, Action::Spawn { .. });
    let this = log.steps.iter().find(is_spawn).unwrap().actor;
    let steps = Vec::from_iter(log.steps.iter().filter(|step| step.actor == this));
    let Action::Receive { object } = log.actions(1)[0] else {
        unreachable!()
    };
    assert_eq!(
        steps[1].action,
        Action::Join {
            goroutine: log.goroutine(0)
        }
    );
    assert_eq!(
        steps[2].action,
        Action::Send {
            object,
            capacity: None
        }
    );
    assert!(
        u128::from(steps[1].burst + 150 * MS) < waited.as_nanos(),
        "{steps:?}"
    );
    assert!(steps[2].burst >= 5 * MS);
}

#[test]
fn bursts_leave_out_the_time_that_others_had_the_p() {
    let log = record(1, || {
        let hog = || compute(millis(60));
        let polite = || {
            for _ in 0..300 {
                compute(Duration::from_micros(200));
                gmp::checkpoint();
            }
        };
        for g in [gmp::spawn(hog), gmp::spawn(hog), gmp::spawn(polite)] {
            g.join().unwrap();
        }
    });
    for hog in [1, 2] {
        assert!(
            (57 * MS..66 * MS).contains(&log.cpu(hog)),
            "{}",
            log.cpu(hog)
        );
    }
    // Each of its pieces ends a little late.
    assert!((57 * MS..110 * MS).contains(&log.cpu(3)), "{}", log.cpu(3));
    let has = |g, wanted| log.steps_of(g).any(|step| step.checkpoints == wanted);
    assert!(has(3, Checkpoints::Seen) && !has(1, Checkpoints::Seen));
    assert!(
        cfg!(not(target_os = "linux"))
            || has(1, Checkpoints::Absent)
            || has(2, Checkpoints::Absent)
    );
}

#[test]
fn a_call_that_blocks_is_no_burst_whether_or_not_it_is_announced() {
    let log = record(1, || {
        let nap = || thread::sleep(millis(30));
        gmp::syscall(nap);
        gmp::blocking(nap);
        nap();
    });
    let long = log.steps_of(0).filter_map(|step| match step.action {
        Action::Block { call, time } if time > 25 * MS => Some(call),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(long),
        [Call::Syscall, Call::Blocking, Call::Unannounced]
    );
    assert!(log.cpu(0) < 15 * MS, "{}", log.cpu(0));
}

#[test]
fn a_wait_for_a_socket_lasts_until_its_peer_writes() {
    let log = record_runtime(1, |runtime| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut stream, _): (TcpStream, _) = listener.accept().unwrap();
        let reader = runtime.spawn(move || {
            io::Read::read_exact(&mut stream, &mut [0]).unwrap();
        });
        crate::common::until(|| reader.state() == gmp::State::Waiting);
        thread::sleep(millis(20));
        peer.write_all(b"!").unwrap();
        reader.join().unwrap();
    });
    let actions = log.actions(0);
    let is_the_wait = |action: &Action| matches!(*action, Action::Network { at_least, at_most } if at_most >= 20 * MS && at_least <= at_most);
    assert_eq!(
        actions.iter().filter(|action| is_the_wait(action)).count(),
        1,
        "{actions:?}"
    );
}
