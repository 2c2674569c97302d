//! Goroutines that hold on to their thread, and Ps that come and go.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::{mem, thread};

use gmp::{JoinHandle, Mode};

use crate::stress::context::{AnyJoinHandle, OrShutdown, SceneContext, spin};
use crate::stress::tracking::{Kind, Tracked};

/// Spawns some copies of `work`, and joins them.
#[track_caller]
fn spawn_and_join(cx: &mut SceneContext, most: usize, work: fn(&mut SceneContext)) {
    let children = Vec::from_iter((0..cx.number(1..most + 1)).map(|_| cx.spawn(work)));
    children
        .into_iter()
        .map(JoinHandle::join)
        .for_each(OrShutdown::or_shutdown);
}

/// Calls that block, announced or not. Some return only if another goroutine runs.
pub(super) fn blocking(cx: &mut SceneContext) {
    spawn_and_join(cx, 5, |cx| {
        for _ in 0..cx.number(1..6) {
            let (sender, receiver) = mpsc::channel();
            cx.spawn(move |cx| {
                cx.maybe_pause();
                sender.send(Tracked::new(Kind::Message)).or_shutdown();
            });
            let (receive, sleep_time) = (|| receiver.recv(), cx.short_time());
            match cx.number(0..6) {
                0 => gmp::syscall(|| thread::sleep(sleep_time)),
                1 => thread::sleep(sleep_time),
                _ => {}
            }
            let received = match cx.number(0..8) {
                0 if cx.has_monitor => receive(),
                0..5 => gmp::syscall(receive),
                _ => gmp::blocking(receive),
            };
            received.or_shutdown().consume();
        }
    });
}

/// Counts itself when it is dropped, which a shutdown does too.
struct CountOnDrop(Arc<AtomicUsize>);

impl Drop for CountOnDrop {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Spawns `count` goroutines. They and the caller all call `meanwhile`, and
/// never wait, until the last has arrived.
fn spin_until_all_run(cx: &mut SceneContext, count: usize, meanwhile: fn()) {
    let arrived = Arc::new(AtomicUsize::new(0));
    let await_all = move |arrived: &AtomicUsize| {
        while arrived.load(Relaxed) < count {
            meanwhile();
        }
    };
    // All are made first, in case a shutdown ends the loop early.
    let arrivals = Vec::from_iter((0..count).map(|_| CountOnDrop(Arc::clone(&arrived))));
    for arrival in arrivals {
        let arrived = Arc::clone(&arrived);
        cx.spawn(move |cx| {
            cx.maybe_pause();
            drop(arrival);
            await_all(&arrived);
        });
    }
    await_all(&arrived);
}

/// Loops that never wait: in plain code, in the allocator, and with checkpoints.
pub(super) fn hogs(cx: &mut SceneContext) {
    spawn_and_join(cx, 3, |cx| {
        // Without a monitor nobody could take the P.
        match cx.number(0..if cx.has_monitor { 4 } else { 1 }) {
            0 => spin(cx.short_time() * 8),
            1 => spin_until_all_run(cx, 1, || ()),
            2 => spin_until_all_run(cx, 1, || drop(black_box(vec![1u8; 5_000]))),
            _ => spin_until_all_run(cx, 1, gmp::checkpoint),
        }
        cx.maybe_pause();
    });
}

/// No goroutine is left waiting beside an idle P. With no monitor to take our P
/// away, only a wake-up or a timer of another can end the loop.
pub(super) fn idle_p(cx: &mut SceneContext) {
    // Two at once could fill every P.
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);
    struct Running;

    impl Drop for Running {
        fn drop(&mut self) {
            IS_RUNNING.store(false, Relaxed);
        }
    }

    if cx.fewest_procs < 2 || IS_RUNNING.swap(true, Relaxed) {
        return;
    }
    let _running = Running;
    for _ in 0..cx.number(1..20) {
        let others = cx.number(1..cx.fewest_procs);
        spin_until_all_run(cx, others, thread::yield_now);
        spin(cx.short_time() / 4);
    }
}

/// A locked goroutine stays on its thread; some end there, and take it with them.
pub(super) fn locked(cx: &mut SceneContext) {
    spawn_and_join(cx, 4, |cx| {
        let kernel_thread = || gmp::with_os_thread_locals(|| thread::current().id());
        cx.maybe_pause();
        let (lock, locked_to) = (gmp::lock_os_thread(), kernel_thread());
        for _ in 0..cx.number(1..20) {
            cx.maybe_pause();
            assert_eq!(kernel_thread(), locked_to, "a locked goroutine moved");
        }
        if cx.one_in(3) {
            mem::forget(lock);
        } else {
            drop(lock);
        }
        cx.maybe_pause();
    });
}

/// Outside shared mode, a goroutine's thread-locals are its own wherever it runs.
pub(super) fn thread_locals(cx: &mut SceneContext) {
    thread_local!(static MARK: Cell<u64> = const { Cell::new(0) });

    if cx.mode == Mode::Shared {
        return;
    }
    spawn_and_join(cx, 8, |cx| {
        let (mine, me) = (cx.rng.u64(..), thread::current().id());
        MARK.set(mine);
        for _ in 0..20 {
            cx.maybe_pause();
            assert_eq!((MARK.get(), thread::current().id()), (mine, me));
        }
    });
}

/// The number of Ps changes while this scene and the others run.
pub(super) fn resize(cx: &mut SceneContext) {
    let resizers = cx.spawn_copies(1..3, |cx| {
        for _ in 0..cx.number(1..20) {
            let procs = cx.fewest_procs + cx.number(0..5);
            if let Some(runtime) = cx.runtime.upgrade() {
                runtime.set_procs(procs).unwrap();
            }
            gmp::sleep(cx.short_time());
        }
    });
    super::timers::sleep(cx);
    resizers.into_iter().for_each(AnyJoinHandle::join);
}
