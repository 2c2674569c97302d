//! Waiting for a count to reach zero.
//!
//! One word holds the count and `WAITING`, which is set while the list has waiters and changes only
//! under its lock. With it set, the step to zero is taken under that lock too. So that step serves
//! exactly those who came before it, even if the group is used again at once.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::time::{Duration, Instant};

use gmp_core::JoinHandle;

use super::limit::Limit;
use super::platform::{Action, AtomicU64, Operation, switch_point, with_switch_points};
use super::wait_list::{WaitList, deadline_after};

const WAITING: u64 = 1;
const ONE: u64 = 2;

/// Counts unfinished work, and lets any number of goroutines wait until there is none.
///
/// It is Go's `sync.WaitGroup`, and can be used again at any time. Where the work ends within one
/// function, [`scope`](crate::scope()) is simpler.
///
/// ```
/// use std::sync::Arc;
/// use gmp::sync::WaitGroup;
///
/// gmp::run(|| {
///     let group = Arc::new(WaitGroup::new());
///     for n in 0..3 {
///         group.spawn(move || println!("worker {n}"));
///     }
///     group.wait();
///     assert_eq!(group.count(), 0);
/// });
/// ```
pub struct WaitGroup {
    word: AtomicU64,
    waiters: WaitList,
}

impl WaitGroup {
    /// A group whose count is zero.
    pub const fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            waiters: WaitList::new(),
        }
    }

    /// Adds to the count. Do so before the work starts.
    ///
    /// # Panics
    /// If the count would pass `i64::MAX`.
    #[track_caller]
    pub fn add(&self, count: usize) {
        switch_point("add");
        self.count_up(count);
    }

    #[track_caller]
    fn count_up(&self, count: usize) {
        let add = |word: u64| word.checked_add(ONE.checked_mul(count as u64)?);
        let added = self.word.fetch_update(Relaxed, Relaxed, add);
        assert!(added.is_ok(), "the count of a `WaitGroup` overflowed");
    }

    /// Takes one from the count. It never waits, so it suits a destructor.
    ///
    /// # Panics
    /// If the count is zero.
    #[track_caller]
    pub fn done(&self) {
        let is_matched = with_switch_points("done", || self.count_down());
        assert!(is_matched, "`done` without a matching `add`");
    }

    /// Returns false if the count is zero.
    fn count_down(&self) -> bool {
        let operation = Operation::begin();
        if let Some(operation) = &operation {
            let object = self.waiters.object();
            operation.note(Action::Signal { object });
        }
        // Each step acquires the earlier ones, and the last passes them on to the waiters. The step
        // that would leave `WAITING` alone in the word has waiters to wake, and takes the slow path.
        let count_down = |word: u64| word.checked_sub(ONE).filter(|&word| word != WAITING);
        self.word.fetch_update(AcqRel, Relaxed, count_down).is_ok() || self.done_with_waiters()
    }

    #[cold]
    fn done_with_waiters(&self) -> bool {
        let mut waiters = self.waiters.lock();
        let step = |word: u64| match word.checked_sub(ONE)? {
            WAITING => Some(0),
            word => Some(word),
        };
        let before = self.word.fetch_update(AcqRel, Relaxed, step);
        if before == Ok(ONE | WAITING) {
            waiters.serve_all();
        }
        before.is_ok()
    }

    /// Runs `work` on a new goroutine, which counts until it returns, panics or is dropped unstarted.
    ///
    /// It is Go's `WaitGroup.Go`.
    ///
    /// # Panics
    /// Outside a runtime.
    #[doc(alias = "Go")]
    #[track_caller]
    pub fn spawn<F, T>(self: &Arc<Self>, work: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let work = self.counted(work);
        gmp_core::spawn(|| work.run())
    }

    /// Makes `work` count until it, and all that it captures, is gone.
    pub(crate) fn counted<F>(self: &Arc<Self>, work: F) -> Counted<F> {
        // The spawn that follows and the end of the goroutine are switch points already.
        self.count_up(1);
        Counted {
            work,
            _done: Done(Arc::clone(self)),
        }
    }

    /// Waits until the count is zero.
    #[track_caller]
    pub fn wait(&self) {
        self.wait_with(None);
    }

    /// Like [`wait`](Self::wait), but returns false after `timeout`.
    #[track_caller]
    #[must_use = "the count may not have reached zero"]
    pub fn wait_for(&self, timeout: Duration) -> bool {
        self.wait_with(deadline_after(timeout))
    }

    /// Like [`wait`](Self::wait), but returns false at `deadline`.
    #[track_caller]
    #[must_use = "the count may not have reached zero"]
    pub fn wait_until(&self, deadline: Instant) -> bool {
        self.wait_with(Some(deadline))
    }

    #[track_caller]
    pub(crate) fn wait_with(&self, limit: impl Limit) -> bool {
        let operation = Operation::at_checkpoint();
        let is_done = self.wait_for_zero(limit);
        if let Some(operation) = operation.filter(|_| is_done) {
            let object = self.waiters.object();
            operation.note(Action::Await { object });
        }
        is_done
    }

    #[track_caller]
    fn wait_for_zero(&self, limit: impl Limit) -> bool {
        if self.load_count() == 0 {
            return true;
        }
        // The list stays locked from before `WAITING` is set until we are in it. The last `done`
        // either comes first, and we see zero, or sees the bit and finds us there.
        let waiters = self.waiters.lock();
        let mark_waiting = |word| (word != 0).then_some(word | WAITING);
        if self
            .word
            .fetch_update(Acquire, Acquire, mark_waiting)
            .is_err()
        {
            return true;
        }
        let waiter = waiters.enqueue((), |waiters, _| {
            if waiters.is_empty() {
                self.word.fetch_and(!WAITING, Relaxed);
            }
        });
        waiter.wait("wait group", limit)
    }

    /// The count a moment ago.
    #[track_caller]
    pub fn count(&self) -> usize {
        switch_point("count");
        self.load_count()
    }

    fn load_count(&self) -> usize {
        // Pairs with `done`.
        (self.word.load(Acquire) / ONE) as usize
    }
}

/// The fields are dropped in this order, which the order of a closure's captures does not promise.
pub(crate) struct Counted<F> {
    work: F,
    _done: Done,
}

impl<F: FnOnce() -> T, T> Counted<F> {
    pub(crate) fn run(self) -> T {
        (self.work)()
    }
}

struct Done(Arc<WaitGroup>);

impl Drop for Done {
    fn drop(&mut self) {
        assert!(self.0.count_down(), "`done` without a matching `add`");
    }
}

impl Default for WaitGroup {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WaitGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitGroup")
            .field("count", &self.count())
            .finish()
    }
}
