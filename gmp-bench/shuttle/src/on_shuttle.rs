//! The programs on shuttle: gmp's names, made of shuttle's types.
//!
//! shuttle has no clock, no `select!` and no wait group. So here a timeout may end at any moment,
//! a `select!` polls, and a wait group is a mutex and a condition variable.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use shuttle::sync::mpsc::{self, RecvError, SyncSender, TryRecvError};
use shuttle::sync::{self, RwLockReadGuard, RwLockWriteGuard};
use shuttle::thread::{scope, sleep, spawn};

#[path = "../../../gmp/tests/sched/testing/bugs/programs.rs"]
#[allow(dead_code, reason = "shuttle does not tell the symptoms apart")]
pub mod programs;

struct Mutex<T>(sync::Mutex<T>);

/// It is empty only inside a wait, which takes shuttle's guard by value.
struct MutexGuard<'a, T>(Option<sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap()))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

struct Condvar(sync::Condvar);

impl Condvar {
    fn new() -> Self {
        Self(sync::Condvar::new())
    }

    fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.0 = guard.0.take().map(|held| self.0.wait(held).unwrap());
    }

    fn notify_one(&self) {
        self.0.notify_one();
    }

    fn notify_all(&self) {
        self.0.notify_all();
    }
}

struct RwLock<T>(sync::RwLock<T>);

impl<T> RwLock<T> {
    fn new(value: T) -> Self {
        Self(sync::RwLock::new(value))
    }

    fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap()
    }

    fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap()
    }
}

struct WaitGroup(Mutex<usize>, Condvar);

impl WaitGroup {
    fn new() -> Self {
        Self(Mutex::new(0), Condvar::new())
    }

    fn add(&self, count: usize) {
        *self.0.lock() += count;
    }

    fn done(&self) {
        let mut count = self.0.lock();
        *count -= 1;
        self.1.notify_all();
    }

    fn wait(&self) {
        let mut count = self.0.lock();
        while *count > 0 {
            self.1.wait(&mut count);
        }
    }
}

struct Receiver<T>(mpsc::Receiver<T>);

fn bounded<T>(capacity: usize) -> (SyncSender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::sync_channel(capacity);
    (sender, Receiver(receiver))
}

impl<T> Receiver<T> {
    fn recv(&self) -> Result<T, RecvError> {
        self.0.recv()
    }

    fn try_recv(&self) -> Result<T, TryRecvError> {
        self.0.try_recv()
    }

    /// shuttle's own never times out, and so could not show what a timeout leaves behind.
    fn recv_timeout(&self, _timeout: Duration) -> Result<T, TryRecvError> {
        self.0.try_recv()
    }
}

macro_rules! select {
    (
        recv($first:expr) -> $one:pat => $on_one:expr,
        recv($second:expr) -> $other:pat => $on_other:expr,
    ) => {{
        let (mut one, mut other) = (None, None);
        while one.is_none() && other.is_none() {
            if shuttle::rand::Rng::r#gen(&mut shuttle::rand::thread_rng()) {
                one = $first.try_recv().ok();
            } else {
                other = $second.try_recv().ok();
            }
            if one.is_none() && other.is_none() {
                shuttle::thread::yield_now();
            }
        }
        match (one.ok_or(()), other.ok_or(())) {
            ($one, Err(())) => $on_one,
            (_, $other) => $on_other,
        }
    }};
}
use select;
