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

use crate::stress::ledger::{Kind, Token};
use crate::stress::stage::{Guest, OrShutdown, Stage};

/// Fork and join, in any order and by every kind of joiner.
pub(super) fn tree(stage: &mut Stage) {
    fn grow(stage: &mut Stage, depth: usize) -> Token {
        let mut children = Vec::new();
        for _ in 0..stage.number(0..5).min(4 * depth) {
            children.push(stage.spawn(move |stage| grow(stage, depth - 1)));
            stage.dawdle();
        }
        stage.dice.shuffle(&mut children);
        for child in children {
            let result = match stage.number(0..12) {
                0 => gmp::block_on(child),
                1 => stage.spawn_anywhere(|_| child.join()).join(),
                _ => child.join(),
            };
            result.or_shutdown().spend();
        }
        Token::new(Kind::Message)
    }
    grow(stage, 4).spend();
}

/// More goroutines than a queue holds. Some are detached as they end, so that
/// either side may be the one to drop the result.
pub(super) fn burst(stage: &mut Stage) {
    let group = Arc::new(WaitGroup::new());
    let mut children = Vec::new();
    let most = if stage.one_in(4) { 400 } else { 40 };
    for _ in 0..stage.number(1..most) {
        group.add(1);
        let group = Arc::clone(&group);
        children.push(stage.spawn(move |stage| {
            stage.dawdle();
            group.done();
            Token::new(Kind::Value)
        }));
        if stage.one_in(3) {
            let child = stage.number(0..children.len());
            drop(children.swap_remove(child));
        }
    }
    if stage.one_in(2) {
        group.wait();
    }
    for child in children {
        child.join().or_shutdown();
    }
}

/// Children write to their parent's stack, which must outlive them.
pub(super) fn scope(stage: &mut Stage) {
    let mut cells = [0; 12];
    gmp::scope(|scope| {
        for cell in &mut cells {
            scope.spawn(stage.counted(move |stage| {
                for _ in 0..5 {
                    stage.dawdle();
                    *cell += 1;
                }
            }));
        }
        stage.dawdle();
    });
    assert_eq!(cells, [5; 12]);
}

/// Never more members than the limit, and an error ends them all.
pub(super) fn group(stage: &mut Stage) {
    let (limit, members) = (stage.number(1..5), stage.number(1..20));
    let (places, failing) = (&Semaphore::new(limit), stage.number(0..2 * members));
    let result = Group::new(&Context::background())
        .limit(limit)
        .run(|group| {
            for member in 0..members {
                let (mut stage, token) = (stage.fork(), Token::new(Kind::Value));
                group.spawn(move |group| {
                    token.spend();
                    let _place = places.try_acquire().expect("the limit was passed");
                    stage.dawdle();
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
pub(super) fn locals(stage: &mut Stage) {
    gmp::goroutine_local!(static HELD: Cell<Option<Token>> = Cell::new(None));

    let hold = |stage: &mut Stage| {
        let inherited = HELD.replace(Some(Token::new(Kind::Message)));
        assert!(inherited.is_none(), "saw another's value");
        (0..8).for_each(|_| stage.dawdle());
        let mine = HELD.replace(Some(Token::new(Kind::Value)));
        mine.expect("lost its value").spend();
    };
    stage.crowd(1..12, hold).into_iter().for_each(Guest::join);
}

/// A panic ends its goroutine alone, even one that waits as it unwinds.
pub(super) fn panics(stage: &mut Stage) {
    struct DawdlesInDrop(Stage);

    impl Drop for DawdlesInDrop {
        fn drop(&mut self) {
            (0..4).for_each(|_| self.0.dawdle());
            assert!(std::thread::panicking(), "a panic was left behind");
        }
    }

    let lock = Arc::new(Mutex::new(()));
    let mut children: Vec<JoinHandle<()>> = Vec::new();
    for _ in 0..stage.number(1..10) {
        let lock = Arc::clone(&lock);
        children.push(stage.spawn(move |stage| {
            let _held = stage.one_in(2).then(|| lock.lock());
            stage.dawdle();
            assert!(!std::thread::panicking(), "saw another's panic");
            let _unwinding = DawdlesInDrop(stage.fork());
            resume_unwind(Box::new(Token::new(Kind::Message)))
        }));
    }
    for child in children {
        let payload = child.join().unwrap_err();
        payload.downcast::<Token>().or_shutdown().spend();
    }
}

/// Goroutines that only the shutdown ends, and must unwind.
pub(super) fn leftovers(stage: &mut Stage) {
    for _ in 0..stage.number(1..8) {
        stage.spawn(|stage| {
            let (sender, receiver) = gmp::chan::bounded(1);
            let value = || Token::new(Kind::Value);
            let _on_the_stack = value();
            match stage.number(0..5) {
                0 => gmp::sleep(Duration::MAX),
                1 => gmp::sleep(Duration::from_secs(3600)),
                2 => drop(receiver.recv()),
                3 => (0..2).for_each(|_| drop(sender.send(value()))),
                _ => loop {
                    gmp::sleep(Duration::from_millis(20) + stage.moment());
                },
            }
            unreachable!("a wait without end returned");
        });
    }
}

/// Several wakers, and often a timer, race to end the same park.
pub(super) fn park(stage: &mut Stage) {
    for _ in 0..stage.number(1..12) {
        let (arrived, waker) = (Arc::new(AtomicUsize::new(0)), Waker::current());
        let counter = Arc::clone(&arrived);
        let wakers = stage.crowd(1..4, move |stage| {
            for _ in 0..stage.number(0..30) {
                stage.dawdle();
                waker.wake_by_ref();
            }
            stage.dawdle();
            counter.fetch_add(1, Relaxed);
            waker.wake();
        });
        while arrived.load(Relaxed) < wakers.len() {
            let deadline = stage.one_in(2).then(|| Instant::now() + stage.moment());
            park_until("the wakers", deadline);
        }
    }
}
