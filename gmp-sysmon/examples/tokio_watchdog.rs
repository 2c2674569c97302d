//! A watchdog for tokio: reports a blocked worker and wakes an idle one, so that I/O goes on.
//!
//! When the worker that was polling for I/O runs a task that blocks, the others may all be
//! parked, and nobody polls. Spawning an empty task wakes one, which then takes over the poller.
//! **This needs another idle worker**: it cannot add one, or free the tasks of the blocked one.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use gmp_sysmon::{Config, Event, Host, Progress, Registration, Sample, Sysmon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Handle, Runtime};

const WORKERS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(30);

/// Workers that are parked.
static PARKED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static REGISTRATION: RefCell<Option<Registration>> = const { RefCell::new(None) };
}

struct Watchdog {
    runtime: Handle,
    reports: mpsc::Sender<Event>,
}

impl Host for Watchdog {
    type Worker = Progress;

    fn sample(&self, worker: &Progress) -> Sample {
        // I/O may be ready at any time, and only a poll would tell.
        worker.sample(true)
    }

    fn is_idle(&self) -> bool {
        PARKED.load(SeqCst) == WORKERS
    }

    fn stuck(&self, _: &Arc<Progress>, _: Sample, event: Event) -> bool {
        self.runtime.spawn(async {});
        // A slice here lasts from unpark to park, so one that burns CPU may just be busy.
        if !matches!(event, Event::Unanswered { asleep, .. } if asleep == Some(false)) {
            let _ = self.reports.send(event);
        }
        // Nothing was taken, so the monitor repeats the event while the worker stays stuck.
        false
    }
}

fn watched_runtime(sysmon: &Arc<Sysmon>) -> io::Result<Runtime> {
    let report = |change: fn(&Progress)| REGISTRATION.with_borrow(|me| me.as_deref().map(change));
    let (on_start, on_unpark) = (Arc::clone(sysmon), Arc::clone(sysmon));
    Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .enable_io()
        .on_thread_start(move || REGISTRATION.set(Some(on_start.register(Progress::default()))))
        .on_thread_stop(|| REGISTRATION.set(None))
        .on_thread_park(move || {
            report(Progress::idle);
            PARKED.fetch_add(1, SeqCst);
        })
        .on_thread_unpark(move || {
            report(Progress::begin_slice);
            PARKED.fetch_sub(1, SeqCst);
            on_unpark.wake();
        })
        .build()
}

/// A loopback connection: the client's end and the runtime's.
fn connect(runtime: &Runtime) -> io::Result<(std::net::TcpStream, tokio::net::TcpStream)> {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let client = std::net::TcpStream::connect(listener.local_addr()?)?;
    client.set_read_timeout(Some(PATIENCE))?;
    Ok((client, runtime.block_on(listener.accept())?.0))
}

fn main() -> io::Result<()> {
    let sysmon = Arc::new(Sysmon::new(Config::default())?);
    let runtime = watched_runtime(&sysmon)?;
    let (reports, reported) = mpsc::channel();
    sysmon.start(Arc::new(Watchdog {
        runtime: runtime.handle().clone(),
        reports,
    }))?;

    let (mut trigger, mut triggered) = connect(&runtime)?;
    let (mut client, mut server) = connect(&runtime)?;
    let (blocking, blocked) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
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
    while PARKED.load(SeqCst) < WORKERS || runtime.metrics().global_queue_depth() > 0 {
        thread::yield_now();
    }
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
    let event = reported
        .recv_timeout(PATIENCE)
        .expect("the blocked worker was not reported");
    println!("the watchdog reported: {event:?}");

    drop(release);
    sysmon.stop();
    Ok(())
}

#[test]
fn runs() -> io::Result<()> {
    main()
}
