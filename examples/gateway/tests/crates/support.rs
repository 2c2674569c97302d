//! The checks that every library gets.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, process};

use gmp::Group;
use gmp::context::{Cancelled, Context};
use gmp::sync::{Condvar, Mutex};
use gmp_test_support::ChildTest;

/// How many calls wait at once.
pub(crate) const CALLS: usize = 48;
/// The Ms, the thread that starts them, and a few to spare for announced calls.
const MOST_NEW_THREADS: usize = 8;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
/// The time that a wait is given before its context ends.
pub(crate) const PATIENCE: Duration = Duration::from_millis(50);

/// Runs `body` on a goroutine, in a child process that intercepts.
///
/// The runtime has one P and no monitor. So nothing retakes the P from a call that blocks its thread
/// where it should have parked, and the test hangs.
pub(crate) fn intercepted(variables: &[(&str, &str)], body: fn()) {
    let child = ChildTest::new("intercepted", TIMEOUT).variables(variables);
    child.passes(|| {
        gmp_intercept::enable().unwrap();
        let runtime = gmp::Builder::new().procs(1).no_monitor().build().unwrap();
        runtime.run(body);
    });
}

/// Makes [`CALLS`] calls at once, none of which can end before `release`. When all have begun and
/// `all_wait` agrees, it checks that they do not hold a thread each.
pub(crate) fn assert_parks(
    call: impl Fn(usize) + Sync,
    mut all_wait: impl FnMut() -> bool,
    release: impl FnOnce(),
) {
    let (begun, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let before = threads_of(process::id());
    gmp::scope(|scope| {
        for index in 0..CALLS {
            let (call, begun, ended) = (&call, &begun, &ended);
            scope.spawn(move || {
                begun.fetch_add(1, SeqCst);
                call(index);
                ended.fetch_add(1, SeqCst);
            });
        }
        while begun.load(SeqCst) < CALLS || !all_wait() {
            gmp::sleep(Duration::from_millis(2));
        }
        let (during, ended_early) = (threads_of(process::id()), ended.load(SeqCst));
        release();
        assert_eq!(ended_early, 0, "calls ended before their release");
        let most = before + MOST_NEW_THREADS;
        assert!(during <= most, "{before} threads became {during}");
    });
}

pub(crate) fn threads_of(process: u32) -> usize {
    fs::read_dir(format!("/proc/{process}/task"))
        .unwrap()
        .count()
}

/// Why a library says that a call failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ended {
    TimedOut,
    Cancelled,
}

impl Ended {
    #[track_caller]
    pub(crate) fn from_io(error: &std::io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ETIMEDOUT) => Self::TimedOut,
            Some(libc::ECANCELED) => Self::Cancelled,
            _ => panic!("no context causes {error:?}"),
        }
    }
}

/// Checks that a deadline, a cancel and a group's deadline each end a wait that nothing else would.
/// `prepare` runs outside the context, so that it may take as long as it needs.
pub(crate) fn assert_contexts_end<T: Send>(
    prepare: impl Fn() -> T,
    wait: impl Fn(T) -> Ended + Sync,
) {
    let (prepared, start) = (prepare(), Instant::now());
    let context = Context::background().with_timeout(PATIENCE);
    assert_eq!(context.bind(|| wait(prepared)), Ended::TimedOut);
    assert!(start.elapsed() >= PATIENCE, "it ended before its deadline");

    let (prepared, start) = (prepare(), Instant::now());
    let (context, canceller) = Context::background().with_cancel();
    gmp::spawn(move || {
        gmp::sleep(PATIENCE);
        canceller.cancel();
    });
    assert_eq!(context.bind(|| wait(prepared)), Ended::Cancelled);
    assert!(start.elapsed() >= PATIENCE, "it ended before its cancel");

    // A group refuses work after its deadline, which a busy machine may reach before the spawn.
    let mut ended = None;
    while ended.is_none() {
        let (prepared, ended) = (prepare(), &mut ended);
        let context = Context::background().with_timeout(PATIENCE);
        let _ = Group::new(&context).run(|group| {
            group.spawn(|_| {
                *ended = Some(wait(prepared));
                Ok::<(), Cancelled>(())
            })
        });
    }
    assert_eq!(ended, Some(Ended::TimedOut));
}

/// Where a server holds its answers back, and counts them.
#[derive(Default)]
pub(crate) struct Gate {
    arrivals: AtomicUsize,
    is_open: Mutex<bool>,
    opened: Condvar,
}

impl Gate {
    pub(crate) fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        let mut is_open = self.is_open.lock();
        while !*is_open {
            self.opened.wait(&mut is_open);
        }
    }

    pub(crate) fn arrivals(&self) -> usize {
        self.arrivals.load(SeqCst)
    }

    pub(crate) fn open(&self) {
        *self.is_open.lock() = true;
        self.opened.notify_all();
    }
}

/// Starts a server on std's listener, with a goroutine for each connection.
pub(crate) fn serve(answer: fn(TcpStream, &Gate)) -> (SocketAddr, Arc<Gate>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, gate) = (listener.local_addr().unwrap(), Arc::<Gate>::default());
    let servers_gate = Arc::clone(&gate);
    gmp::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            let gate = Arc::clone(&servers_gate);
            gmp::spawn(move || answer(stream, &gate));
        }
    });
    (address, gate)
}
