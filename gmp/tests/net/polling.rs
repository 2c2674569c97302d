//! Somebody polls, whatever the goroutines do. The peers are plain threads with std's sockets.

use std::any::Any;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream as StdStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use gmp::monitor::{Monitor, Watched, Worker};
use gmp::net::{Pollable, UnixStream};
use gmp::{Builder, JoinHandle, Runtime, State};

use crate::common::{alone, each_setup, until};
use crate::once_waiting;

/// Runs `then` on a goroutine once a byte is written to the stream returned.
fn on_byte(
    runtime: &Runtime,
    then: impl FnOnce(UnixStream) + Send + 'static,
) -> (StdStream, JoinHandle<()>) {
    let (stream, peer) = StdStream::pair().unwrap();
    let goroutine = runtime.spawn(move || {
        let mut stream = UnixStream::from(stream);
        stream.read_exact(&mut [0]).unwrap();
        then(stream);
    });
    (peer, once_waiting(goroutine))
}

/// The poller wakes a goroutine, which repeats `step` for as long as another one echoes.
fn echo_beside(runtime: Runtime, step: fn()) {
    let [started, released] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let (has_started, is_released) = (started.clone(), released.clone());
    let (mut trigger, hog) = on_byte(&runtime, move |_| {
        has_started.store(true, SeqCst);
        while !is_released.load(SeqCst) {
            step();
        }
    });
    let (mut peer, echo) = on_byte(&runtime, |s| _ = io::copy(&mut &s, &mut &s));
    trigger.write_all(b"!").unwrap();
    until(|| started.load(SeqCst));
    peer.write_all(b"!").unwrap();
    for byte in 0..3 {
        let mut reply = [0xff];
        peer.write_all(&[byte]).unwrap();
        peer.read_exact(&mut reply).unwrap();
        assert_eq!(reply, [byte]);
    }
    released.store(true, SeqCst);
    drop(peer);
    hog.join().and(echo.join()).unwrap();
}

#[test]
fn an_idle_processor_takes_over_the_poller_from_a_thread_that_is_hogged() {
    // With no monitor, nothing else could.
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(2).no_monitor());
        echo_beside(runtime, std::hint::spin_loop);
    });
}

#[test]
fn the_monitor_polls_while_the_only_processor_is_hogged() {
    each_setup(|setup| echo_beside(setup.with_procs(1), std::hint::spin_loop));
}

#[test]
fn the_monitor_polls_while_the_only_processor_is_never_idle() {
    each_setup(|setup| echo_beside(setup.with_procs(1), gmp::yield_now));
}

#[test]
fn a_blocked_thread_does_not_freeze_the_others() {
    each_setup(|setup| echo_beside(setup.with_procs(1), || thread::sleep(10 * crate::BRIEF)));
}

#[test]
fn goroutines_that_one_poll_finds_ready_spread_over_the_idle_processors() {
    const PROCS: usize = 3;
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(PROCS).no_monitor());
        let (stream, mut peer) = UnixStream::pair().unwrap();
        let shared = Arc::new((Pollable::new(stream).unwrap(), AtomicUsize::new(0)));
        let readers = [(); PROCS].map(|()| {
            let shared = shared.clone();
            once_waiting(runtime.spawn(move || {
                let (stream, running) = &*shared;
                // Unlike `read`, this is woken by the poll itself and not by the reader before.
                stream.read_with(|mut s| s.read_exact(&mut [0])).unwrap();
                // None lets go of its P until all have one.
                running.fetch_add(1, SeqCst);
                while running.load(SeqCst) < PROCS {
                    thread::yield_now();
                }
            }))
        });
        peer.write_all(&[0; PROCS]).unwrap();
        readers.into_iter().for_each(|g| g.join().unwrap());
    });
}

/// A monitor that does nothing, and leaves its view of the runtime to the test.
struct ManualMonitor(Arc<OnceLock<Watched>>);

impl Monitor for ManualMonitor {
    fn start(&self, runtime: Watched) -> io::Result<()> {
        self.0.get_or_init(|| runtime);
        Ok(())
    }

    fn attach(&self, _: Worker) -> Box<dyn Any> {
        Box::new(())
    }

    fn wake(&self) {}

    fn stop(&self) {}
}

#[test]
fn one_poll_of_the_monitor_finds_more_than_one_batch_of_events() {
    static HOGGED: AtomicBool = AtomicBool::new(false);
    alone(|| {
        let watched = Arc::new(OnceLock::new());
        let builder = Builder::new()
            .procs(1)
            .monitor(ManualMonitor(watched.clone()));
        let runtime = builder.build().unwrap();
        let poll = || watched.wait().poll_if_neglected(Duration::ZERO);
        let (mut first_peer, first) = on_byte(&runtime, drop);
        let (peers, readers): (Vec<_>, Vec<_>) = (0..300).map(|_| on_byte(&runtime, drop)).unzip();
        runtime.spawn(|| {
            HOGGED.store(true, SeqCst);
            while HOGGED.load(SeqCst) {
                thread::yield_now();
            }
        });
        until(|| HOGGED.load(SeqCst));

        // A thread may still be blocked in the poller. It leaves with the first event.
        first_peer.write_all(b"!").unwrap();
        until(|| {
            poll();
            first.state() == State::Runnable
        });
        for mut peer in &peers {
            peer.write_all(b"!").unwrap();
        }
        poll();
        let found = readers.iter().filter(|g| g.state() == State::Runnable);
        let found = found.count();
        HOGGED.store(false, SeqCst);
        assert_eq!(found, readers.len());
    });
}
