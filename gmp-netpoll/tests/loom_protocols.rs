//! Models of the shipped state machines. A lost wake-up shows as a deadlock.

#[allow(dead_code)]
#[path = "../src/interrupt.rs"]
mod interrupt;
#[allow(dead_code, unreachable_pub)]
#[path = "../src/readiness.rs"]
mod readiness;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering};
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    pub(crate) type ShortGuard<Guard> = Guard;

    pub(crate) fn short_lock<Guard>(lock: impl FnOnce() -> std::sync::LockResult<Guard>) -> Guard {
        lock().unwrap()
    }

    pub(crate) fn jitter_point() {}
}

use std::sync::Arc;

use interrupt::{Entered, Interrupt};
use loom::sync::{Condvar, Notify};
use loom::thread;
use readiness::{Enqueued, Mark, Readiness};
use sync::Ordering::Relaxed;
use sync::{AtomicUsize, Mutex};

type Waiter = Arc<Notify>;

struct Socket {
    readiness: Readiness<Waiter>,
    waiting: AtomicUsize,
    /// The kernel's buffer. Relaxed, so that only the protocol orders it.
    bytes: AtomicUsize,
}

fn wake(waiter: Waiter) {
    waiter.notify();
}

impl Socket {
    fn new() -> Arc<Self> {
        Arc::new(Socket {
            readiness: Readiness::new(),
            waiting: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
        })
    }

    fn deliver(&self) {
        self.bytes.fetch_add(1, Relaxed);
        self.readiness
            .edge(readiness::Edge::default(), &self.waiting, wake);
    }

    /// Returns false if the socket was closed first.
    fn await_bytes(&self, count: usize) -> bool {
        let waiter = Waiter::default();
        loop {
            let mark = self.readiness.mark();
            if !self.readiness.is_drained(mark) {
                if self.bytes.load(Relaxed) >= count {
                    return true;
                }
                self.readiness.set_drained(mark);
            }
            match self
                .readiness
                .enqueue(mark, waiter.clone(), false, &self.waiting)
            {
                Enqueued::Waiting(id) => {
                    waiter.wait();
                    self.readiness.withdraw(id, &self.waiting);
                }
                Enqueued::MissedEdge => {}
                Enqueued::Closed => return false,
            }
        }
    }
}

fn spawn<S: 'static, R: 'static>(on: &Arc<S>, f: fn(&S) -> R) -> thread::JoinHandle<R> {
    let on = on.clone();
    thread::spawn(move || f(&on))
}

fn model(f: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(f);
}

#[test]
fn no_edge_is_lost_between_two_pollers_and_a_reader() {
    model(|| {
        let socket = Socket::new();
        let pollers = [(); 2].map(|()| spawn(&socket, Socket::deliver));
        assert!(socket.await_bytes(2));
        for poller in pollers {
            poller.join().unwrap();
        }
        assert_eq!(socket.waiting.load(Relaxed), 0);
    });
}

#[test]
fn an_edge_reaches_the_latest_of_the_waiters_that_replace_each_other() {
    model(|| {
        let socket = Socket::new();
        let poller = spawn(&socket, Socket::deliver);
        // A task is polled twice, with a new waker each time, and then waits for the second.
        let poll = || loop {
            let (mark, waiter) = (socket.readiness.mark(), Waiter::default());
            if socket.bytes.load(Relaxed) > 0 {
                return None;
            }
            let queued = socket
                .readiness
                .replace(mark, waiter.clone(), &socket.waiting);
            if queued != Enqueued::MissedEdge {
                return Some(waiter);
            }
        };
        if let Some(waiter) = poll().and_then(|_| poll()) {
            waiter.wait();
        }
        poller.join().unwrap();
        assert_eq!(socket.waiting.load(Relaxed), 0);
    });
}

#[test]
fn one_edge_reaches_every_reader() {
    model(|| {
        let socket = Socket::new();
        let readers = [(); 2].map(|()| spawn(&socket, |s| s.await_bytes(1)));
        socket.deliver();
        for reader in readers {
            assert!(reader.join().unwrap());
        }
        assert_eq!(socket.waiting.load(Relaxed), 0);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn exclusive_readers_pass_on_what_one_edge_has_brought() {
    fn take_one_byte(socket: &Socket) {
        let (
            waiter,
            Socket {
                readiness,
                waiting,
                bytes,
            },
        ) = (Waiter::default(), socket);
        let mut has_waited = false;
        loop {
            let mark = readiness.mark();
            if bytes
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
                .is_ok()
            {
                break;
            }
            if let Enqueued::Waiting(id) = readiness.enqueue(mark, waiter.clone(), true, waiting) {
                has_waited = true;
                waiter.wait();
                readiness.withdraw(id, waiting);
            }
        }
        if has_waited {
            readiness.release_next(|| bytes.load(Relaxed) > 0, waiting, wake);
        }
    }
    model(|| {
        let socket = Socket::new();
        let readers = [(); 2].map(|()| spawn(&socket, take_one_byte));
        socket.bytes.fetch_add(1, Relaxed);
        socket.deliver();
        readers
            .into_iter()
            .for_each(|reader| reader.join().unwrap());
        assert_eq!(socket.waiting.load(Relaxed), 0);
    });
}

#[test]
fn close_reaches_a_reader_at_any_step() {
    model(|| {
        let socket = Socket::new();
        let poller = spawn(&socket, Socket::deliver);
        let closer = spawn(&socket, |s| s.readiness.close(&s.waiting, wake));
        assert!(!socket.await_bytes(2));
        poller.join().unwrap();
        closer.join().unwrap();
        assert_eq!(socket.waiting.load(Relaxed), 0);
    });
}

#[test]
fn a_waiter_is_released_or_withdrawn_but_not_both() {
    model(|| {
        let socket = Socket::new();
        let enqueue = || {
            socket
                .readiness
                .enqueue(Mark::START, Waiter::default(), false, &socket.waiting)
        };
        let (_, Enqueued::Waiting(second)) = (enqueue(), enqueue()) else {
            panic!("there has been no edge");
        };
        let poller = spawn(&socket, |s| {
            let mut released = 0;
            s.readiness
                .edge(readiness::Edge::default(), &s.waiting, |_| released += 1);
            released
        });
        let withdrawn = socket.readiness.withdraw(second, &socket.waiting);
        assert_eq!(poller.join().unwrap() + withdrawn.iter().len(), 2);
        assert_eq!(socket.waiting.load(Relaxed), 0);
    });
}

struct BlockedPoll {
    interrupt: Interrupt,
    interrupt_fd: Mutex<bool>,
    became_readable: Condvar,
    work: AtomicUsize,
}

impl BlockedPoll {
    fn give_work(&self) {
        self.work.fetch_add(1, Relaxed);
        if self.interrupt.raise() {
            *self.interrupt_fd.lock().unwrap() = true;
            self.became_readable.notify_one();
        }
    }

    fn wait(&self) {
        loop {
            let may_block = self.interrupt.enter() == Entered::MayBlock;
            let mut interrupt_fd = self.interrupt_fd.lock().unwrap();
            while may_block && !*interrupt_fd {
                interrupt_fd = self.became_readable.wait(interrupt_fd).unwrap();
            }
            *interrupt_fd = false;
            drop(interrupt_fd);
            if self.interrupt.leave() {
                return;
            }
        }
    }
}

#[test]
fn no_interrupt_is_lost() {
    model(|| {
        let blocked = Arc::new(BlockedPoll {
            interrupt: Interrupt::new(),
            interrupt_fd: Mutex::new(false),
            became_readable: Condvar::new(),
            work: AtomicUsize::new(0),
        });
        let givers = [(); 2].map(|()| spawn(&blocked, BlockedPoll::give_work));
        while blocked.work.load(Relaxed) < 2 {
            blocked.wait();
        }
        for giver in givers {
            giver.join().unwrap();
        }
    });
}
