//! The scheduler's protocols, as shipped, under every interleaving and every weak ordering that
//! loom knows. A lost wake-up shows as a deadlock, and a missing ordering as a race on a cell.

#![allow(
    clippy::arc_with_non_send_sync,
    reason = "loom's threads take turns, and it checks the cells"
)]

// The models use only a part of each file.
#[allow(dead_code, unreachable_pub)]
#[path = "../../src/protocol/g_status.rs"]
mod g_status;
#[allow(dead_code, unreachable_pub)]
#[path = "../../src/protocol/idle.rs"]
mod idle;
#[allow(dead_code)]
#[path = "../../src/protocol/join_state.rs"]
mod join_state;
#[allow(dead_code)]
#[path = "../../src/protocol/p_status.rs"]
mod p_status;
#[path = "../../src/protocol/preemption.rs"]
mod preemption;
#[path = "../../src/protocol/resuming.rs"]
mod resuming;
#[allow(dead_code)]
#[path = "../../src/protocol/ring.rs"]
mod ring;

mod alone;
mod fences;
mod join;
mod miniature;
mod park;
mod preempt;
mod resume;
mod retake;
mod steal;
mod wake_up;

mod sync {
    pub(crate) use std::sync::Arc;

    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
    pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};
    pub(crate) use loom::thread::yield_now;

    pub(crate) use crate::fences::{fence, heavy_fence, light_fence};

    pub(crate) fn jitter() {}

    pub(crate) fn overwrite(word: &AtomicU64, value: u64, order: std::sync::atomic::Ordering) {
        word.swap(value, order);
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Starts a thread of the model on its own reference to `shared`.
fn fork<T: 'static, R: 'static>(
    shared: &Arc<T>,
    work: impl FnOnce(&T) -> R + 'static,
) -> loom::thread::JoinHandle<R> {
    let shared = Arc::clone(shared);
    loom::thread::spawn(move || work(&shared))
}

/// Runs two steps at once, with each of them as the one that loom tries first. It does not find
/// every order by itself where a thread loads a word before it writes it.
fn race<T: 'static, A: 'static, B: 'static>(
    shared: &Arc<T>,
    a: impl FnOnce(&T) -> A + 'static,
    b: impl FnOnce(&T) -> B + 'static,
) -> (A, B) {
    if toss() {
        let b = fork(shared, b);
        (a(shared), b.join().unwrap())
    } else {
        let a = fork(shared, a);
        let b = b(shared);
        (a.join().unwrap(), b)
    }
}

/// True in some of a model's executions, and false in others.
fn toss() -> bool {
    let coin = Arc::new(sync::AtomicBool::new(false));
    let tosser = fork(&coin, |coin| coin.store(true, Relaxed));
    let heads = coin.load(Relaxed);
    tosser.join().unwrap();
    heads
}

/// For models too large to exhaust: every schedule with at most this many forced switches.
fn model_with_preemptions(bound: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.check(model);
}

fn join_all<const N: usize>(threads: [loom::thread::JoinHandle<()>; N]) {
    for thread in threads {
        thread.join().unwrap();
    }
}
