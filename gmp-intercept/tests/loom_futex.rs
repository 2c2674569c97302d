//! Models of the shipped futex bucket. A lost wake-up shows as a deadlock.

#[allow(dead_code)]
#[path = "../src/futex/bucket.rs"]
mod bucket;

mod sync {
    use loom::sync::Mutex;
    pub(crate) use loom::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, fence};

    pub(crate) struct Lock<T>(pub(crate) Mutex<T>);

    impl<T> Lock<T> {
        pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
            work(&mut self.0.lock().unwrap())
        }
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bucket::{Bucket, Key, Lists, Target, Waited};
use loom::sync::{Mutex, Notify};
use loom::thread;
use sync::{AtomicU32, AtomicUsize, Lock};

const KEY: Key = Key {
    address: 4,
    bitset: u32::MAX,
};

impl Target for Arc<Notify> {
    fn is_leaked(&self) -> bool {
        false
    }
}

struct Futex {
    /// Relaxed throughout, so that only the protocol orders it.
    word: AtomicU32,
    bucket: Bucket<Arc<Notify>>,
}

impl Futex {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            word: AtomicU32::new(0),
            bucket: Bucket::new(AtomicUsize::new(0), Lock(Mutex::new(Lists::new()))),
        })
    }

    fn wait(&self) -> Waited {
        let waker = Arc::new(Notify::new());
        self.bucket
            .wait(&self.word, 0, KEY, waker.clone(), |is_woken| {
                while !is_woken() {
                    waker.wait();
                }
            })
    }

    fn wait_for_no_time(&self) -> Waited {
        self.bucket.wait(&self.word, 0, KEY, Arc::default(), |_| {})
    }

    fn mark(&self, most: usize) -> usize {
        if self.bucket.may_have_waiters() {
            self.bucket.mark(Some(KEY), most)
        } else {
            0
        }
    }

    fn wake_marked(&self, most: usize) {
        std::iter::from_fn(|| self.bucket.take_marked())
            .take(most)
            .for_each(|waker| waker.notify());
    }
}

fn spawn<T: 'static>(futex: &Arc<Futex>, work: fn(&Futex) -> T) -> thread::JoinHandle<T> {
    let futex = futex.clone();
    thread::spawn(move || work(&futex))
}

fn model(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(body);
}

#[test]
fn a_waiter_sees_the_new_word_or_is_woken_and_counted() {
    model(|| {
        let futex = Futex::new();
        let waiter = spawn(&futex, |futex| (futex.wait(), futex.word.load(Relaxed)));
        futex.word.store(1, Relaxed);
        let count = futex.mark(1);
        futex.wake_marked(count);
        let expected = if count == 1 {
            Waited::Woken
        } else {
            Waited::Changed
        };
        assert_eq!(waiter.join().unwrap(), (expected, 1));
    });
}

#[test]
fn a_waiter_that_times_out_is_counted_only_if_it_says_that_it_was_woken() {
    model(|| {
        let futex = Futex::new();
        let waiters = [
            spawn(&futex, Futex::wait),
            spawn(&futex, Futex::wait_for_no_time),
        ];
        futex.word.store(1, Relaxed);
        let count = futex.mark(2);
        futex.wake_marked(count);
        let results = waiters.map(|waiter| waiter.join().unwrap());
        assert_eq!(
            results
                .iter()
                .filter(|&result| *result == Waited::Woken)
                .count(),
            count
        );
    });
}

#[test]
fn a_wake_that_takes_the_waiter_of_an_earlier_one_strands_nobody() {
    model(|| {
        let futex = Futex::new();
        let waiter = spawn(&futex, Futex::wait);
        let waker = spawn(&futex, |futex| {
            futex.word.store(1, Relaxed);
            // The first leaves its waiter to the waker thread, which comes last.
            futex.mark(1);
            futex.wake_marked(futex.mark(1));
            futex.wake_marked(usize::MAX);
        });
        assert_ne!(futex.wait(), Waited::GaveUp);
        assert_ne!(waiter.join().unwrap(), Waited::GaveUp);
        waker.join().unwrap();
    });
}
