//! Futexes on which goroutines park, beside the threads that sleep on them in the kernel.
//!
//! A goroutine waits in a table of [buckets](bucket), by the address of the word. A wake goes to the
//! kernel first, and gives what is left of its count to the table. The threads come first because
//! they need no P to run, and one of them may be the scheduler, which the goroutines need.
//!
//! # Who makes a goroutine runnable
//!
//! | the wake comes from | it marks the waiters | they are made runnable by |
//! |---|---|---|
//! | a goroutine's own code | itself | itself, on its P |
//! | anywhere else | itself | the *waker thread* |
//! | a signal handler that has interrupted this module | through the waker thread, all of the bucket | the waker thread |
//!
//! "Anywhere else" may be a signal handler, or the scheduler in the middle of queueing a goroutine,
//! and a plain thread cannot be told from those. Such a wake never allocates, and waits for nothing
//! but a bucket's lock.
//!
//! The waker thread misses no request. Whoever makes one sets the bucket's bit, and then the word
//! that the thread sleeps on. The thread clears that word, and then looks at the bits.

#[allow(unsafe_code)]
mod bucket;
mod outside;
mod sync;

use std::ffi::{c_int, c_long};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{io, iter, thread};

use gmp_core::{Waker, intercept};
use nix::errno::Errno;
use nix::sys::signal::SigSet;

use self::bucket::{Bucket, Key, Lists, Target, Waited};
use self::sync::Lock;
use crate::call::{may_park, protect};
use crate::{clock, real};

/// The bitset of the calls that take none.
pub(crate) const ANY_BIT: u32 = u32::MAX;

const BUCKETS: usize = 1 << 12;

static TABLE: [Bucket<Waker>; BUCKETS] =
    [const { Bucket::new(AtomicUsize::new(0), Lock::new(Lists::new())) }; _];

/// The buckets whose marked waiters the waker thread should make runnable.
static TO_WAKE: BucketSet = BucketSet::new();
/// The buckets in which it should first mark everybody.
static TO_MARK: BucketSet = BucketSet::new();
/// 1 if either may have gained a bucket since the waker thread last looked.
static HAS_REQUESTS: AtomicU32 = AtomicU32::new(0);

impl Target for Waker {
    fn is_leaked(&self) -> bool {
        Waker::is_leaked(self)
    }
}

/// Fibonacci hashing, whose top bits depend on all of the address.
#[inline]
fn index_of(address: usize) -> usize {
    const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
    address.wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - BUCKETS.ilog2())
}

/// `FUTEX_WAIT`, for a goroutine. Neither a context nor a shutdown ends it, since a lock has no way
/// to fail.
pub(crate) fn wait(
    word: &AtomicU32,
    expected: u32,
    bitset: u32,
    timeout: Option<Duration>,
) -> nix::Result<()> {
    if timeout.is_none() && outside::wait(word, expected) {
        return Ok(());
    }
    // std's `wait_timeout_while` waits for zero again and again, until the clock is past its deadline.
    let is_endless = timeout == Some(Duration::ZERO) && clock::is_virtual();
    let timeout = if is_endless {
        Some(Duration::from_nanos(1))
    } else {
        timeout
    };
    let (address, deadline) = (word.as_ptr().addr(), timeout.map(gmp_core::time::from_now));
    let park = |is_woken: &dyn Fn() -> bool| intercept::park_until("futex", deadline, is_woken);
    match TABLE[index_of(address)].wait(
        word,
        expected,
        Key { address, bitset },
        Waker::current(),
        park,
    ) {
        Waited::Woken => Ok(()),
        Waited::Changed => Err(Errno::EAGAIN),
        Waited::GaveUp => Err(Errno::ETIMEDOUT),
    }
}

/// Call it after the word has been changed. If it is false, no goroutine needs a wake.
#[inline]
pub(crate) fn may_have_waiters(address: usize) -> bool {
    TABLE[index_of(address)].may_have_waiters()
}

/// `FUTEX_WAKE`, from anywhere. `in_kernel` makes that call. Returns how many were woken in all.
pub(crate) fn wake(
    address: usize,
    bitset: u32,
    most: c_int,
    in_kernel: impl FnOnce() -> c_long,
) -> c_long {
    let threads = in_kernel();
    if threads < 0 {
        return threads;
    }
    // The kernel wakes one even if it is asked for fewer.
    let left = (c_long::from(most.max(1)) - threads) as usize;
    // A goroutine that has been passed over too often may be woken beyond the count.
    threads + wake_goroutines(Key { address, bitset }, left).min(left) as c_long
}

/// For the calls that move waiters to another word, or wake on a condition. A futex wait may always
/// end for no reason, so all the goroutines on `addresses` are woken.
pub(crate) fn wake_all(addresses: &[usize], in_kernel: impl FnOnce() -> c_long) -> c_long {
    let threads = in_kernel();
    if threads < 0 {
        return threads;
    }
    let waited_on = addresses
        .iter()
        .filter(|&&address| may_have_waiters(address));
    let wake = |&address| {
        wake_goroutines(
            Key {
                address,
                bitset: ANY_BIT,
            },
            usize::MAX,
        )
    };
    threads + waited_on.map(wake).sum::<usize>() as c_long
}

fn wake_goroutines(key: Key, most: usize) -> usize {
    // The buckets' own locks are futexes too, on which only threads wait.
    let table = TABLE.as_ptr_range();
    if (table.start.addr()..table.end.addr()).contains(&key.address) {
        return 0;
    }
    let index = index_of(key.address);
    protect(|| {
        if sync::is_locking() {
            // We are a signal handler, and the code beneath us may hold the very lock that we need.
            TO_MARK.request(index);
            return 0;
        }
        let marked = TABLE[index].mark(Some(key), most);
        if marked > 0 && may_park() {
            // Each wake sees to as many as it has marked, if not the same ones.
            iter::from_fn(|| TABLE[index].take_marked())
                .take(marked)
                .for_each(intercept::wake);
        } else if marked > 0 {
            TO_WAKE.request(index);
        }
        marked
    })
}

pub(crate) fn start_waker_thread() -> io::Result<()> {
    let builder = thread::Builder::new().name("gmp-futex".into());
    gmp_core::spawn_helper_thread(builder, || {
        // A program that blocks a signal in all its threads knows nothing of this one.
        let _ = SigSet::all().thread_block();
        // It wakes only goroutines in futex waits, and deadlock detection allows for those.
        gmp_core::diag::ignore_this_thread();
        loop {
            let _ = real::futex(&HAS_REQUESTS, libc::FUTEX_WAIT, 0, None);
            HAS_REQUESTS.store(0, SeqCst);
            let mark_all = |&index: &usize| _ = TABLE[index].mark(None, usize::MAX);
            for index in TO_MARK.drain().inspect(mark_all).chain(TO_WAKE.drain()) {
                iter::from_fn(|| TABLE[index].take_marked()).for_each(Waker::wake);
            }
        }
    })?;
    Ok(())
}

/// A bit for each bucket.
struct BucketSet([AtomicU64; BUCKETS / 64]);

impl BucketSet {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// Adds a bucket, and has the waker thread look. Async-signal-safe.
    fn request(&self, index: usize) {
        self.0[index / 64].fetch_or(1 << (index % 64), SeqCst);
        if HAS_REQUESTS.swap(1, SeqCst) == 0 {
            let _ = real::futex(&HAS_REQUESTS, libc::FUTEX_WAKE, 1, None);
        }
    }

    fn drain(&self) -> impl Iterator<Item = usize> {
        let in_use = self
            .0
            .iter()
            .enumerate()
            .filter(|(_, word)| word.load(SeqCst) != 0);
        in_use.flat_map(|(position, word)| {
            let bits = word.swap(0, SeqCst);
            (0..64)
                .filter(move |bit| bits >> bit & 1 == 1)
                .map(move |bit| position * 64 + bit)
        })
    }
}
