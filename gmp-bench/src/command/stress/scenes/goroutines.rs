//! Spawning, joining, panicking and parking.

use std::cell::Cell;
use std::cmp::Ordering;
use std::io;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gmp::context::Context;
use gmp::sync::{Mutex, Semaphore, WaitGroup};
use gmp::wait::{Waker, park_until};
use gmp::{Group, JoinHandle};

use crate::stress::context::{AnyJoinHandle, OrShutdown, SceneContext};
use crate::stress::tracking::{Kind, Tracked};

/// Fork and join, in any order and by every kind of joiner.
pub(super) fn tree(cx: &mut SceneContext) {
    fn grow(cx: &mut SceneContext, depth: usize) -> Tracked {
        let mut children = Vec::new();
        for _ in 0..cx.number(0..5).min(4 * depth) {
            children.push(cx.spawn(move |cx| grow(cx, depth - 1)));
            cx.maybe_pause();
        }
        cx.rng.shuffle(&mut children);
        for child in children {
            let result = match cx.number(0..12) {
                0 => gmp::block_on(child),
                1 => cx.spawn_anywhere(|_| child.join()).join(),
                _ => child.join(),
            };
            result.or_shutdown().consume();
        }
        Tracked::new(Kind::Message)
    }
    grow(cx, 4).consume();
}

/// More goroutines than a queue holds. Some are detached as they end, so that
/// either side may be the one to drop the result.
pub(super) fn burst(cx: &mut SceneContext) {
    let group = Arc::new(WaitGroup::new());
    let mut children = Vec::new();
    let most = if cx.one_in(4) { 400 } else { 40 };
    for _ in 0..cx.number(1..most) {
        group.add(1);
        let group = Arc::clone(&group);
        children.push(cx.spawn(move |cx| {
            cx.maybe_pause();
            group.done();
            Tracked::new(Kind::Value)
        }));
        if cx.one_in(3) {
            let child = cx.number(0..children.len());
            drop(children.swap_remove(child));
        }
    }
    if cx.one_in(2) {
        group.wait();
    }
    for child in children {
        child.join().or_shutdown();
    }
}

/// Children write to their parent's stack, which must outlive them.
pub(super) fn scope(cx: &mut SceneContext) {
    let mut cells = [0; 12];
    gmp::scope(|scope| {
        for cell in &mut cells {
            scope.spawn(cx.track_run(move |cx| {
                for _ in 0..5 {
                    cx.maybe_pause();
                    *cell += 1;
                }
            }));
        }
        cx.maybe_pause();
    });
    assert_eq!(cells, [5; 12]);
}

/// Never more members than the limit, and an error ends them all.
pub(super) fn group(cx: &mut SceneContext) {
    let (limit, members) = (cx.number(1..5), cx.number(1..20));
    let (permits, failing) = (&Semaphore::new(limit), cx.number(0..2 * members));
    let result = Group::new(&Context::background())
        .limit(limit)
        .run(|group| {
            for member in 0..members {
                let (mut cx, tracked) = (cx.fork(), Tracked::new(Kind::Value));
                group.spawn(move |group| {
                    tracked.consume();
                    let _permit = permits.try_acquire().expect("the limit was passed");
                    cx.maybe_pause();
                    match member.cmp(&failing) {
                        Ordering::Less => Ok(()),
                        Ordering::Equal => Err(io::Error::other("on purpose")),
                        Ordering::Greater => Err(group.context().wait().into()),
                    }
                })?;
            }
            io::Result::Ok(())
        });
    match result {
        Ok(()) => assert!(failing >= members, "an error was lost"),
        Err(error) if error.to_string() == "on purpose" => {}
        other => other.or_shutdown(),
    }
}

/// A goroutine-local value is new in each goroutine, and is dropped with it.
pub(super) fn locals(cx: &mut SceneContext) {
    gmp::goroutine_local!(static HELD: Cell<Option<Tracked>> = Cell::new(None));

    let hold = |cx: &mut SceneContext| {
        let inherited = HELD.replace(Some(Tracked::new(Kind::Message)));
        assert!(inherited.is_none(), "saw another's value");
        (0..8).for_each(|_| cx.maybe_pause());
        let mine = HELD.replace(Some(Tracked::new(Kind::Value)));
        mine.expect("lost its value").consume();
    };
    cx.spawn_copies(1..12, hold)
        .into_iter()
        .for_each(AnyJoinHandle::join);
}

/// A panic ends its goroutine alone, even one that waits as it unwinds.
pub(super) fn panics(cx: &mut SceneContext) {
    struct PausesInDrop(SceneContext);

    impl Drop for PausesInDrop {
        fn drop(&mut self) {
            (0..4).for_each(|_| self.0.maybe_pause());
            assert!(std::thread::panicking(), "a panic was left behind");
        }
    }

    let lock = Arc::new(Mutex::new(()));
    let mut children: Vec<JoinHandle<()>> = Vec::new();
    for _ in 0..cx.number(1..10) {
        let lock = Arc::clone(&lock);
        children.push(cx.spawn(move |cx| {
            let _held = cx.one_in(2).then(|| lock.lock());
            cx.maybe_pause();
            assert!(!std::thread::panicking(), "saw another's panic");
            let _unwinding = PausesInDrop(cx.fork());
            resume_unwind(Box::new(Tracked::new(Kind::Message)))
        }));
    }
    for child in children {
        let payload = child.join().unwrap_err();
        payload.downcast::<Tracked>().or_shutdown().consume();
    }
}

/// Goroutines that only the shutdown ends, and must unwind.
pub(super) fn leftovers(cx: &mut SceneContext) {
    for _ in 0..cx.number(1..8) {
        cx.spawn(|cx| {
            let (sender, receiver) = gmp::chan::bounded(1);
            let value = || Tracked::new(Kind::Value);
            let _on_the_stack = value();
            match cx.number(0..5) {
                0 => gmp::sleep(Duration::MAX),
                1 => gmp::sleep(Duration::from_secs(3600)),
                2 => drop(receiver.recv()),
                3 => (0..2).for_each(|_| drop(sender.send(value()))),
                _ => loop {
                    gmp::sleep(Duration::from_millis(20) + cx.short_time());
                },
            }
            unreachable!("a wait without end returned");
        });
    }
}

/// Several wakers, and often a timer, race to end the same park.
pub(super) fn park(cx: &mut SceneContext) {
    for _ in 0..cx.number(1..12) {
        let (arrived, waker) = (Arc::new(AtomicUsize::new(0)), Waker::current());
        let counter = Arc::clone(&arrived);
        let wakers = cx.spawn_copies(1..4, move |cx| {
            for _ in 0..cx.number(0..30) {
                cx.maybe_pause();
                waker.wake_by_ref();
            }
            cx.maybe_pause();
            counter.fetch_add(1, Relaxed);
            waker.wake();
        });
        while arrived.load(Relaxed) < wakers.len() {
            let deadline = cx.one_in(2).then(|| Instant::now() + cx.short_time());
            park_until("the wakers", deadline);
        }
    }
}
