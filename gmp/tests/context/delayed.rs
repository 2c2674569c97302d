//! Functions that are spawned after a delay.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gmp::chan::{Receiver, RecvError, TryRecvError, bounded, unbounded};
use gmp::policy::{GlobalFifo, Go};
use gmp::time::{Delayed, spawn_after};

use crate::common::{each_setup, everywhere, everywhere_on, explored, watched};
use crate::{AGES, BRIEF};

/// The receiver tells when the function ran, or that it was dropped.
fn send_after(delay: Duration) -> (Delayed, Receiver<Instant>) {
    let (sender, received) = bounded(1);
    let delayed = spawn_after(delay, move || _ = sender.send(Instant::now()));
    (delayed, received)
}

#[test]
fn a_function_runs_once_after_its_delay_even_without_its_handle() {
    everywhere(|| {
        let _later = send_after(Duration::MAX);
        for _ in 0..3 {
            let start = Instant::now();
            let (_, received) = send_after(BRIEF);
            assert!(received.recv().unwrap() >= start + BRIEF);
            assert_eq!(received.recv(), Err(RecvError));
        }
    });
}

#[test]
fn a_stopped_function_waits_for_a_reset_or_goes_with_its_handle() {
    explored(|| {
        let (delayed, received) = send_after(AGES);
        assert!(delayed.stop() && !delayed.stop());
        gmp::sleep(BRIEF);
        assert_eq!(received.try_recv(), Err(TryRecvError::Empty));
        assert!(delayed.try_reset(BRIEF));
        received.recv().unwrap();
        assert!(!delayed.stop() && !delayed.try_reset(BRIEF));

        let (delayed, received) = send_after(AGES);
        delayed.stop();
        drop(delayed);
        assert_eq!(received.try_recv(), Err(TryRecvError::Disconnected));
    });
}

#[test]
fn stop_tells_whether_the_function_will_run() {
    everywhere(|| {
        for micros in 0..100 {
            let (delayed, received) = send_after(Duration::from_micros(micros % 20));
            (0..micros % 4).for_each(|_| gmp::yield_now());
            let stopped = delayed.stop();
            drop(delayed);
            assert_eq!(received.recv().is_err(), stopped);
        }
    });
}

#[test]
fn a_function_that_waits_holds_up_no_other_and_may_delay_another() {
    everywhere(|| {
        let ((sender, receiver), (done, finished)) = (bounded(0), bounded(0));
        spawn_after(Duration::ZERO, move || {
            spawn_after(BRIEF, move || sender.send(7).unwrap());
            done.send(receiver.recv()).unwrap();
        });
        assert_eq!(finished.recv(), Ok(Ok(7)));
    });
}

#[test]
fn a_function_is_not_starved_by_goroutines_that_never_rest() {
    everywhere_on(1, || {
        let ran = Arc::new(AtomicBool::new(false));
        let (flag, (sender, receiver)) = (ran.clone(), bounded(0));
        gmp::spawn(move || while sender.send(()).is_ok() {});
        spawn_after(BRIEF, move || flag.store(true, SeqCst));
        while !ran.load(SeqCst) {
            receiver.recv().unwrap();
        }
    });
}

#[test]
fn shutdown_drops_the_functions_of_its_own_runtime_alone() {
    each_setup(|setup| {
        let [first, second] = [(); 2].map(|()| setup.with_procs(1));
        let (doomed, never_rings) = first.run(|| send_after(AGES));
        let (survivor, rings) = second.run(|| send_after(AGES));
        assert_eq!(first.shutdown(), Some(0));
        assert_eq!(never_rings.try_recv(), Err(TryRecvError::Disconnected));
        assert!(!doomed.try_reset(BRIEF) && survivor.try_reset(BRIEF));
        rings.recv().unwrap();
    });
}

#[test]
fn no_goroutine_stays_behind_the_last_function() {
    // With one P and one queue, a yield lets every runnable goroutine go first.
    let builder = gmp::Builder::new().policy(GlobalFifo::new());
    let runtime = builder.procs(1).no_monitor().build().unwrap();
    runtime.run(|| {
        let (delayed, _) = send_after(AGES);
        gmp::yield_now();
        delayed.stop();
        drop(delayed);
        gmp::yield_now();
    });
    assert_eq!(runtime.shutdown_leaking(), Some(0));
}

#[test]
fn it_works_in_a_runtime_without_a_poller() {
    let runtime = gmp_core::Builder::new(Go::new()).build().unwrap();
    watched("no poller", || runtime.run(|| send_after(BRIEF).1.recv())).unwrap();
}

#[test]
fn many_goroutines_delay_functions_at_once() {
    everywhere(|| {
        let (sender, receiver) = unbounded();
        for n in 0..200 {
            let sender = sender.clone();
            let delay = Duration::from_micros(n % 7 * 30);
            gmp::spawn(move || spawn_after(delay, move || sender.send(n).unwrap()));
        }
        drop(sender);
        assert_eq!(receiver.iter().sum::<u64>(), 199 * 100);
    });
}

#[test]
#[should_panic = "`spawn_after` is called outside a goroutine"]
fn a_plain_thread_is_refused() {
    send_after(BRIEF);
}
