//! Timers that fire, move and are withdrawn; and cancellation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp::chan::{after, bounded, tick};
use gmp::context::Context;
use gmp::time::{Timer, spawn_after};

use crate::stress::context::{AnyJoinHandle, OrShutdown, SceneContext};
use crate::stress::tracking::{Kind, Tracked};

/// Longer than any iteration.
const HOUR: Duration = Duration::from_secs(3600);

/// No timer is lost or early, among many that no longer matter.
pub(super) fn sleep(cx: &mut SceneContext) {
    let sleepers = cx.spawn_copies(1..6, |cx| {
        for _ in 0..cx.number(1..20) {
            let (start, length) = (Instant::now(), cx.short_time());
            match cx.number(0..4) {
                0 => _ = tick(length).recv(),
                1 => gmp::select! {
                    recv(after(length)) -> _ => {}
                    recv(after(HOUR)) -> _ => unreachable!("an hour early"),
                },
                _ => gmp::sleep(length),
            }
            assert!(start.elapsed() >= length, "woke early");

            // A wait that ends before its time leaves a dead timer behind.
            let (sender, receiver) = bounded(1);
            if gmp::in_goroutine() {
                cx.spawn(move |_| sender.send(Tracked::new(Kind::Message)).or_shutdown());
                let timeout = if cx.one_in(2) { cx.short_time() } else { HOUR };
                let received = receiver.recv_timeout(timeout).or_else(|_| receiver.recv());
                received.or_shutdown().consume();
            }
        }
    });
    sleepers.into_iter().for_each(AnyJoinHandle::join);
}

/// After a stop or a reset, no message from before arrives.
pub(super) fn timer(cx: &mut SceneContext) {
    let timer = Arc::new(Timer::new(cx.short_time()));
    for _ in 0..cx.number(1..20) {
        timer.reset(cx.short_time());
        gmp::sleep(cx.short_time());
        if cx.one_in(2) {
            assert!(timer.stop(), "nobody had received it");
        } else {
            assert!(timer.reset(HOUR), "nobody had received it");
        }
        let stale = timer.receiver().recv_timeout(cx.short_time());
        assert!(stale.is_err(), "a stale timer fired");

        // The reset must reach a receiver that may be waiting already.
        let (theirs, due) = (Arc::clone(&timer), Instant::now() + cx.short_time());
        let receiver = cx.spawn(move |_| theirs.receiver().recv().unwrap());
        cx.maybe_pause();
        timer.reset_at(due);
        assert_eq!(receiver.join().or_shutdown(), due, "a stale timer fired");
        assert!(Instant::now() >= due, "it fired early");
    }
}

/// A delayed function runs once, unless `stop` says that it will not.
pub(super) fn delayed(cx: &mut SceneContext) {
    for _ in 0..cx.number(1..15) {
        let (sender, ran) = bounded(1);
        let tracked = Tracked::new(Kind::Value);
        let function = move || {
            tracked.consume();
            _ = sender.send(());
        };
        let delayed = spawn_after(cx.short_time(), function);
        gmp::sleep(cx.short_time());
        if cx.one_in(2) {
            _ = delayed.try_reset(cx.short_time());
        }
        let stopped = cx.one_in(2) && delayed.stop();
        drop(delayed);
        if stopped {
            assert!(ran.recv().is_err(), "a stopped function ran");
        } else {
            ran.recv().or_shutdown();
        }
    }
}

/// Cancelling a context ends every wait under it, even as its tree grows.
pub(super) fn cancel(cx: &mut SceneContext) {
    let (root, canceller) = Context::background().with_cancel();
    let waiters = cx.spawn_copies(1..7, move |cx| {
        while root.check().is_ok() {
            let (child, _canceller) = root.with_cancel();
            let timeout = if cx.one_in(2) { cx.short_time() } else { HOUR };
            let context = child.with_timeout(timeout);
            let (sender, receiver) = bounded(0);
            match cx.number(0..5) {
                0 => _ = context.sleep(HOUR).unwrap_err(),
                1 => _ = context.recv(&receiver).unwrap_err(),
                2 => {
                    _ = context
                        .send(&sender, Tracked::new(Kind::Value))
                        .unwrap_err()
                }
                3 => _ = context.done().recv(),
                _ => _ = context.wait(),
            }
            assert!(context.check().is_err(), "a wait ended before its context");
        }
    });
    (0..8).for_each(|_| cx.maybe_pause());
    canceller.cancel();
    waiters.into_iter().for_each(AnyJoinHandle::join);
}
