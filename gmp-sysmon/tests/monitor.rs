//! What a host is told, on real threads.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::ErrorKind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use common::{PATIENCE, run_in_child, wait_until};
use gmp_sysmon::{Config, Event, Host, Progress, Sample, Sysmon};

/// No test reaches the end of this slice.
const LONG_SLICE: Duration = Duration::from_secs(600);

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A host at which work always waits, and which never takes a P.
#[derive(Default)]
struct Recorder {
    idle: AtomicBool,
    panics: AtomicBool,
    rounds: AtomicUsize,
    overruns: AtomicUsize,
    last_event: Mutex<Option<Event>>,
    monitor_allocations: AtomicUsize,
}

impl Host for Recorder {
    type Worker = Progress;

    fn sample(&self, worker: &Progress) -> Sample {
        worker.sample(true)
    }

    fn is_idle(&self) -> bool {
        self.idle.load(SeqCst)
    }

    fn overrun(&self, _: &Arc<Progress>, _: u64) {
        self.overruns.fetch_add(1, SeqCst);
    }

    fn stuck(&self, _: &Arc<Progress>, _: Sample, event: Event) -> bool {
        *self.last_event.lock().unwrap() = Some(event);
        false
    }

    fn chores(&self, _: Instant) -> Option<Instant> {
        assert!(!self.panics.load(SeqCst), "a bug in the host");
        self.monitor_allocations.store(ALLOCATIONS.get(), SeqCst);
        self.rounds.fetch_add(1, SeqCst);
        None
    }
}

impl Recorder {
    fn last_event(&self) -> Option<Event> {
        *self.last_event.lock().unwrap()
    }

    fn wait_for_rounds(&self, count: usize) {
        let target = self.rounds.load(SeqCst) + count;
        wait_until(|| self.rounds.load(SeqCst) >= target);
    }
}

fn start(config: Config) -> (Sysmon, Arc<Recorder>) {
    let (sysmon, host) = (Sysmon::new(config).unwrap(), Arc::new(Recorder::default()));
    sysmon.start(Arc::clone(&host)).unwrap();
    (sysmon, host)
}

/// Runs `check` while a worker that did `announce` is blocked.
fn with_sleeper(sysmon: &Sysmon, announce: fn(&Progress), check: impl FnOnce()) {
    thread::scope(|scope| {
        let (_release, released) = mpsc::channel::<()>();
        // A name that a careless reader of the kernel's stat line would take for a state.
        let named = thread::Builder::new().name("a) R (b".into());
        let body = move || {
            let me = sysmon.register(Progress::default());
            me.begin_slice();
            announce(&me);
            released.recv().unwrap_err();
        };
        named.spawn_scoped(scope, body).unwrap();
        check();
    });
}

/// What the platform should say of a thread that is or is not asleep.
fn seen_as(asleep: bool) -> Option<bool> {
    cfg!(target_os = "linux").then_some(asleep)
}

#[test]
fn a_hog_is_asked_once_and_then_reported_as_burning() {
    let (sysmon, host) = start(Config::default());
    let me = sysmon.register(Progress::default());
    let start = Instant::now();
    me.begin_slice();
    let is_burning =
        |event| matches!(event, Event::Unanswered { asleep, .. } if asleep == seen_as(false));
    while !host
        .last_event
        .try_lock()
        .is_ok_and(|event| event.is_some_and(is_burning))
    {
        assert!(start.elapsed() < PATIENCE);
    }
    assert!(start.elapsed() >= Duration::from_millis(10));
    assert_eq!(host.overruns.load(SeqCst), 1);
}

#[test]
fn an_announced_call_is_reported_within_its_slice() {
    let (sysmon, host) = start(Config::default().time_slice(LONG_SLICE));
    let is_asleep_in_call =
        |event| matches!(event, Event::InCall { asleep, .. } if asleep == seen_as(true));
    with_sleeper(&sysmon, Progress::enter_call, || {
        wait_until(|| host.last_event().is_some_and(is_asleep_in_call))
    });
}

#[test]
#[cfg(target_os = "linux")]
fn an_unannounced_sleep_is_reported_within_its_slice() {
    let (sysmon, host) = start(Config::default().time_slice(LONG_SLICE));
    with_sleeper(
        &sysmon,
        |_| (),
        || wait_until(|| host.last_event() == Some(Event::Asleep)),
    );
}

#[test]
fn idle_and_departed_workers_are_not_reported() {
    let (sysmon, host) = (
        Sysmon::new(Config::default()).unwrap(),
        Arc::new(Recorder::default()),
    );
    let idle = sysmon.register(Progress::default());
    idle.begin_slice();
    idle.idle();
    let departed = Arc::new(Progress::default());
    sysmon.register(Arc::clone(&departed)).begin_slice();
    sysmon.start(Arc::clone(&host)).unwrap();
    host.wait_for_rounds(200);
    assert_eq!((host.last_event(), host.overruns.load(SeqCst)), (None, 0));
}

#[test]
fn the_monitor_never_drops_a_worker_or_the_host() {
    let (sysmon, host) = start(Config::default());
    for _ in 0..100 {
        let worker = Arc::new(Progress::default());
        let registration = sysmon.register(Arc::clone(&worker));
        host.wait_for_rounds(2);
        drop(registration);
        assert_eq!(Arc::strong_count(&worker), 1);
    }
    drop(sysmon);
    assert_eq!(Arc::strong_count(&host), 1);
}

#[test]
fn an_idle_host_costs_no_rounds_until_it_wakes_the_monitor() {
    let (sysmon, host) = start(Config::default());
    host.idle.store(true, SeqCst);
    wait_until(|| {
        let before = host.rounds.load(SeqCst);
        thread::sleep(Duration::from_millis(300));
        host.rounds.load(SeqCst) == before
    });
    host.idle.store(false, SeqCst);
    sysmon.wake();
    host.wait_for_rounds(10);
}

#[test]
fn no_wake_up_is_lost_on_the_way_into_a_park() {
    let (sysmon, host) = start(Config::default().busy_sleep(Duration::from_micros(20)));
    for turn in 0..200 {
        host.idle.store(true, SeqCst);
        thread::sleep(Duration::from_micros(turn));
        host.idle.store(false, SeqCst);
        sysmon.wake();
        host.wait_for_rounds(3);
    }
}

#[test]
fn the_steady_loop_allocates_nothing() {
    let (sysmon, host) = start(Config::default());
    let check = || {
        wait_until(|| host.last_event().is_some());
        host.wait_for_rounds(2);
        let before = host.monitor_allocations.load(SeqCst);
        host.wait_for_rounds(300);
        assert_eq!(host.monitor_allocations.load(SeqCst), before);
    };
    with_sleeper(&sysmon, |_| (), check);
}

#[test]
fn a_panic_in_the_host_aborts_with_its_message() {
    let outcome = run_in_child(|| {
        let (_sysmon, host) = start(Config::default());
        host.panics.store(true, SeqCst);
        thread::sleep(PATIENCE);
    });
    if let Some((success, stderr)) = outcome {
        assert!(!success && stderr.contains("a bug in the host"), "{stderr}");
    }
}

#[test]
fn bad_settings_and_a_second_start_are_refused() {
    for (name, config) in [
        ("slice", Config::default().time_slice(Duration::ZERO)),
        ("grace", Config::default().grace(Duration::MAX)),
        (
            "busy_sleep",
            Config::default().busy_sleep(Duration::from_secs(1)),
        ),
        ("self_wake", Config::default().self_wake(Duration::ZERO)),
    ] {
        let error = Sysmon::<Progress>::new(config).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with(name), "{error}");
    }
    let (sysmon, host) = start(Config::default());
    assert!(sysmon.start(host).is_err());
}

#[test]
fn a_host_that_never_says_it_is_idle_is_seldom_visited_while_its_workers_are() {
    let (sysmon, host) = start(Config::default());
    let me = sysmon.register(Progress::default());
    host.wait_for_rounds(300);
    let (start, before) = (Instant::now(), host.rounds.load(SeqCst));
    host.wait_for_rounds(40);
    let rounds = host.rounds.load(SeqCst) - before;
    // Each sleep lasts 10 ms, and two rounds go before it. Load can only lower the count.
    let most = 2 * (start.elapsed().as_millis() as usize / 10 + 2);
    assert!(rounds <= most, "{rounds} rounds in {:?}", start.elapsed());
    me.begin_slice();
    wait_until(|| host.last_event().is_some());
}

#[test]
fn exit_call_returns_to_the_same_slice_and_the_next_call_is_another() {
    let progress = Progress::default();
    let call_number = || match progress.sample(false) {
        Sample::InCall { call, .. } => call,
        other => panic!("{other:?}"),
    };
    progress.begin_slice();
    let running = progress.sample(false);
    assert!(matches!(running, Sample::Running { .. }), "{running:?}");
    progress.enter_call();
    let first = call_number();
    progress.exit_call();
    assert_eq!(progress.sample(false), running);
    progress.exit_call();
    assert_eq!(progress.sample(false), running, "no call to leave");
    progress.enter_call();
    assert_ne!(call_number(), first);
}

#[test]
#[cfg(target_os = "linux")]
fn a_sleep_after_exit_call_is_reported_as_unannounced() {
    let (sysmon, host) = start(Config::default().time_slice(LONG_SLICE));
    let enter_and_exit = |me: &Progress| {
        me.enter_call();
        me.exit_call();
    };
    with_sleeper(&sysmon, enter_and_exit, || {
        wait_until(|| host.last_event() == Some(Event::Asleep))
    });
}
