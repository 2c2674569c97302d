//! A watchdog for tokio: reports a blocked worker and wakes an idle one, so that I/O goes on.
//!
//! When the worker that was polling for I/O runs a task that blocks, the others may all be
//! parked, and nobody polls. Spawning an empty task wakes one, which then takes over the poller.
//! **This needs another idle worker**: it cannot add one, or free the tasks of the blocked one.
//!
//! The monitor watches threads, but a worker of tokio is not tied to one: `block_in_place` moves
//! it to another. tokio also calls the same start hook for workers and for `spawn_blocking`. So
//! every thread registers, and the hooks for park and unpark tell which thread runs which worker.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use gmp_sysmon::{Config, Event, Host, Registration, Sample, Sysmon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Handle, Runtime, worker_index};

const WORKERS: usize = 2;
/// A worker is reported when it has been blocked for this long. An idle one is woken at once.
const REPORT_AFTER: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(30);

thread_local! {
    static REGISTRATION: RefCell<Option<Registration<ThreadId>>> = const { RefCell::new(None) };
}

/// What the hooks have told of one of tokio's workers. It starts awake, with no hook called.
#[derive(Default)]
struct Worker {
    /// The thread that last parked or unparked it.
    thread: Option<ThreadId>,
    parked: bool,
    /// The slice in which it was last reported.
    reported: Option<u64>,
}

#[derive(Default)]
struct Workers(Mutex<[Worker; WORKERS]>);

impl Workers {
    /// Called by the thread that runs the worker.
    fn set_parked(&self, parked: bool) {
        let index = worker_index().expect("only workers park");
        let worker = &mut self.0.lock().unwrap()[index];
        worker.thread = Some(thread::current().id());
        worker.parked = parked;
    }

    /// The index of the worker that `thread` runs, unless that worker is parked.
    fn awake_on(&self, thread: ThreadId) -> Option<usize> {
        let workers = self.0.lock().unwrap();
        let run_by = |thread| workers.iter().position(|worker| worker.thread == thread);
        // A worker whose first task blocks has called no hook, so any unknown thread may be its.
        let index = run_by(Some(thread)).or_else(|| run_by(None))?;
        (!workers[index].parked).then_some(index)
    }

    fn all_parked(&self) -> bool {
        self.0.lock().unwrap().iter().all(|worker| worker.parked)
    }
}

struct Watchdog {
    runtime: Handle,
    workers: Arc<Workers>,
    /// Gets the index of each worker that blocks.
    reports: mpsc::Sender<usize>,
}

impl Host for Watchdog {
    type Worker = ThreadId;

    fn sample(&self, thread: &ThreadId) -> Sample {
        let Some(index) = self.workers.awake_on(*thread) else {
            return Sample::Idle;
        };
        Sample::Running {
            // tokio adds to this when the worker parks, and after every few dozen tasks.
            slice: self
                .runtime
                .metrics()
                .worker_total_busy_duration(index)
                .as_nanos() as u64,
            // I/O may be ready at any time, and only a poll would tell.
            work_waits: true,
        }
    }

    fn is_idle(&self) -> bool {
        self.workers.all_parked()
    }

    fn stuck(&self, thread: &Arc<ThreadId>, sample: Sample, event: Event) -> bool {
        self.runtime.spawn(async {});
        // A slice here spans many tasks, so a worker that burns CPU may just be busy.
        if matches!(event, Event::Unanswered { asleep, .. } if asleep != Some(false))
            && let Sample::Running { slice, .. } = sample
            && let Some(index) = self.workers.awake_on(**thread)
            && self.workers.0.lock().unwrap()[index]
                .reported
                .replace(slice)
                != Some(slice)
        {
            let _ = self.reports.send(index);
        }
        // Nothing was taken, so the monitor repeats the event while the worker stays stuck.
        false
    }
}

struct WatchedRuntime {
    runtime: Runtime,
    sysmon: Arc<Sysmon<ThreadId>>,
    workers: Arc<Workers>,
    reported: mpsc::Receiver<usize>,
}

impl WatchedRuntime {
    fn start(before_each_thread: fn()) -> io::Result<Self> {
        let sysmon = Arc::new(Sysmon::new(Config::default().time_slice(REPORT_AFTER))?);
        let workers = Arc::new(Workers::default());
        let (on_start, on_park) = (Arc::clone(&sysmon), Arc::clone(&workers));
        let on_unpark = (Arc::clone(&workers), Arc::clone(&sysmon));
        let runtime = Builder::new_multi_thread()
            .worker_threads(WORKERS)
            .enable_io()
            .on_thread_start(move || {
                before_each_thread();
                REGISTRATION.set(Some(on_start.register(thread::current().id())));
            })
            .on_thread_stop(|| REGISTRATION.set(None))
            .on_thread_park(move || on_park.set_parked(true))
            .on_thread_unpark(move || {
                let (workers, sysmon) = &on_unpark;
                workers.set_parked(false);
                sysmon.wake();
            })
            .build()?;
        let (reports, reported) = mpsc::channel();
        sysmon.start(Arc::new(Watchdog {
            runtime: runtime.handle().clone(),
            workers: Arc::clone(&workers),
            reports,
        }))?;
        Ok(Self {
            runtime,
            sysmon,
            workers,
            reported,
        })
    }

    fn wait_until_idle(&self) {
        let start = Instant::now();
        while !self.workers.all_parked() || self.runtime.metrics().global_queue_depth() > 0 {
            assert!(start.elapsed() < PATIENCE, "a worker stays awake");
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for WatchedRuntime {
    fn drop(&mut self) {
        // The hooks own the monitor, and its host owns a handle to them.
        self.sysmon.stop();
    }
}

/// A loopback connection: the client's end and the runtime's.
fn connect(runtime: &Runtime) -> io::Result<(std::net::TcpStream, tokio::net::TcpStream)> {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let client = std::net::TcpStream::connect(listener.local_addr()?)?;
    client.set_read_timeout(Some(PATIENCE))?;
    Ok((client, runtime.block_on(listener.accept())?.0))
}

fn main() -> io::Result<()> {
    let watched = WatchedRuntime::start(|| ())?;
    let runtime = &watched.runtime;

    let (mut trigger, mut triggered) = connect(runtime)?;
    let (mut client, mut server) = connect(runtime)?;
    let (blocking, blocked) = mpsc::channel();
    let (_release, released) = mpsc::channel::<()>();
    runtime.spawn(async move {
        triggered.read_u8().await.unwrap();
        blocking.send(()).unwrap();
        // The bug: a blocking call in a task.
        let _ = released.recv();
    });
    runtime.spawn(async move {
        let byte = server.read_u8().await.unwrap();
        server.write_u8(byte).await.unwrap();
    });
    // Let the runtime fall idle, so that the poller's thread is the one that blocks.
    watched.wait_until_idle();
    thread::sleep(Duration::from_millis(20));

    trigger.write_all(b"!")?;
    blocked
        .recv_timeout(PATIENCE)
        .expect("the blocking task never ran");
    let start = Instant::now();
    let mut echo = [0];
    client.write_all(b"x")?;
    client
        .read_exact(&mut echo)
        .expect("I/O stalled behind the blocked worker");
    assert_eq!(&echo, b"x");
    println!("echo beside a blocked worker: {:.1?}", start.elapsed());
    let index = watched
        .reported
        .recv_timeout(PATIENCE)
        .expect("the blocked worker was not reported");
    println!("the watchdog reported worker {index}");
    Ok(())
}

#[test]
fn runs() -> io::Result<()> {
    main()
}

#[test]
fn a_first_task_that_blocks_is_reported_once() -> io::Result<()> {
    // No worker starts before the task is queued, so the one that takes it has never parked.
    static QUEUED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    let watched = WatchedRuntime::start(|| _ = QUEUED.wait())?;
    let (blocking, blocked) = mpsc::channel();
    let (_release, released) = mpsc::channel::<()>();
    watched.runtime.spawn(async move {
        blocking.send(worker_index().unwrap()).unwrap();
        let _ = released.recv();
    });
    QUEUED.set(()).unwrap();
    let index = blocked.recv_timeout(PATIENCE).unwrap();
    while watched.reported.recv_timeout(PATIENCE).unwrap() != index {}
    thread::sleep(4 * REPORT_AFTER);
    assert!(watched.reported.try_iter().all(|other| other != index));
    Ok(())
}

#[test]
fn blocking_that_tokio_was_told_of_is_not_reported() -> io::Result<()> {
    let watched = WatchedRuntime::start(|| ())?;
    watched.wait_until_idle();
    let (blocking, blocked) = mpsc::channel();
    let block = || {
        let (blocking, (release, released)) = (blocking.clone(), mpsc::channel::<()>());
        (release, move || (blocking.send(()), released.recv()))
    };
    let ((_release, in_place), (_release_too, in_the_pool)) = (block(), block());
    let runtime = &watched.runtime;
    runtime.spawn(async move { tokio::task::block_in_place(in_place) });
    runtime.spawn_blocking(in_the_pool);
    (0..2).for_each(|_| blocked.recv_timeout(PATIENCE).unwrap());
    // Until the worker's new thread has got a core, the worker really is stalled.
    watched.wait_until_idle();
    watched.reported.try_iter().for_each(drop);
    thread::sleep(4 * REPORT_AFTER);
    assert_eq!(watched.reported.try_iter().count(), 0);
    Ok(())
}
