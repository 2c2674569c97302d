//! Goroutines that hold on to their thread, and Ps that come and go.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::{mem, thread};

use gmp::{JoinHandle, Mode};

use crate::stress::ledger::{Kind, Token};
use crate::stress::stage::{Guest, OrShutdown, Stage, spin};

/// Spawns some copies of `work`, and joins them.
#[track_caller]
fn together(stage: &mut Stage, most: usize, work: fn(&mut Stage)) {
    let children = Vec::from_iter((0..stage.number(1..most + 1)).map(|_| stage.spawn(work)));
    children
        .into_iter()
        .map(JoinHandle::join)
        .for_each(OrShutdown::or_shutdown);
}

/// Calls that block, announced or not. Some return only if another goroutine runs.
pub(super) fn blocking(stage: &mut Stage) {
    together(stage, 5, |stage| {
        for _ in 0..stage.number(1..6) {
            let (sender, receiver) = mpsc::channel();
            stage.spawn(move |stage| {
                stage.dawdle();
                sender.send(Token::new(Kind::Message)).or_shutdown();
            });
            let (receive, nap) = (|| receiver.recv(), stage.moment());
            match stage.number(0..6) {
                0 => gmp::syscall(|| thread::sleep(nap)),
                1 => thread::sleep(nap),
                _ => {}
            }
            let received = match stage.number(0..8) {
                0 if stage.has_monitor => receive(),
                0..5 => gmp::syscall(receive),
                _ => gmp::blocking(receive),
            };
            received.or_shutdown().spend();
        }
    });
}

/// Counts itself when it is dropped, which a shutdown does too.
struct Arrival(Arc<AtomicUsize>);

impl Drop for Arrival {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Spawns `count` goroutines. They and the caller all call `meanwhile`, and
/// never wait, until the last has arrived.
fn outwait(stage: &mut Stage, count: usize, meanwhile: fn()) {
    let arrived = Arc::new(AtomicUsize::new(0));
    let await_all = move |arrived: &AtomicUsize| {
        while arrived.load(Relaxed) < count {
            meanwhile();
        }
    };
    // All are made first, in case a shutdown ends the loop early.
    let arrivals = Vec::from_iter((0..count).map(|_| Arrival(Arc::clone(&arrived))));
    for arrival in arrivals {
        let arrived = Arc::clone(&arrived);
        stage.spawn(move |stage| {
            stage.dawdle();
            drop(arrival);
            await_all(&arrived);
        });
    }
    await_all(&arrived);
}

/// Loops that never wait: in plain code, in the allocator, and with checkpoints.
pub(super) fn hogs(stage: &mut Stage) {
    together(stage, 3, |stage| {
        // Without a monitor nobody could take the P.
        match stage.number(0..if stage.has_monitor { 4 } else { 1 }) {
            0 => spin(stage.moment() * 8),
            1 => outwait(stage, 1, || ()),
            2 => outwait(stage, 1, || drop(black_box(vec![1u8; 5_000]))),
            _ => outwait(stage, 1, gmp::checkpoint),
        }
        stage.dawdle();
    });
}

/// No goroutine is left waiting beside an idle P. With no monitor to take our P
/// away, only a wake-up or a timer of another can end the loop.
pub(super) fn idle_p(stage: &mut Stage) {
    // Two at once could fill every P.
    static IS_PLAYING: AtomicBool = AtomicBool::new(false);
    struct Playing;

    impl Drop for Playing {
        fn drop(&mut self) {
            IS_PLAYING.store(false, Relaxed);
        }
    }

    if stage.fewest_procs < 2 || IS_PLAYING.swap(true, Relaxed) {
        return;
    }
    let _playing = Playing;
    for _ in 0..stage.number(1..20) {
        let others = stage.number(1..stage.fewest_procs);
        outwait(stage, others, thread::yield_now);
        spin(stage.moment() / 4);
    }
}

/// A locked goroutine stays on its thread; some end there, and take it with them.
pub(super) fn locked(stage: &mut Stage) {
    together(stage, 4, |stage| {
        let kernel_thread = || gmp::with_os_thread_locals(|| thread::current().id());
        stage.dawdle();
        let (lock, home) = (gmp::lock_os_thread(), kernel_thread());
        for _ in 0..stage.number(1..20) {
            stage.dawdle();
            assert_eq!(kernel_thread(), home, "a locked goroutine moved");
        }
        match stage.one_in(3) {
            true => mem::forget(lock),
            false => drop(lock),
        }
        stage.dawdle();
    });
}

/// Outside shared mode, a goroutine's thread-locals are its own wherever it runs.
pub(super) fn thread_locals(stage: &mut Stage) {
    thread_local!(static MARK: Cell<u64> = const { Cell::new(0) });

    if stage.mode == Mode::Shared {
        return;
    }
    together(stage, 8, |stage| {
        let (mine, me) = (stage.dice.u64(..), thread::current().id());
        MARK.set(mine);
        for _ in 0..20 {
            stage.dawdle();
            assert_eq!((MARK.get(), thread::current().id()), (mine, me));
        }
    });
}

/// The number of Ps changes under the other scenes' feet, and under its own.
pub(super) fn resize(stage: &mut Stage) {
    let resizers = stage.crowd(1..3, |stage| {
        for _ in 0..stage.number(1..20) {
            let procs = stage.fewest_procs + stage.number(0..5);
            if let Some(runtime) = stage.runtime.upgrade() {
                runtime.set_procs(procs).unwrap();
            }
            gmp::sleep(stage.moment());
        }
    });
    super::timers::sleep(stage);
    resizers.into_iter().for_each(Guest::join);
}
