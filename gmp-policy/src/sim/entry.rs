//! A virtual goroutine, as a policy holds it.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gmp_core::policy::G;

/// The simulator's [`G`]: the right to run a virtual goroutine once.
pub struct VirtualG {
    record: Arc<GRecord>,
    /// The G's count of claims when this entry was made.
    run_token: u64,
    last_processor: Option<usize>,
}

/// What a goroutine's entries share with the driver.
pub(super) struct GRecord {
    pub(super) index: usize,
    pub(super) priority: i32,
    pub(super) deadline: Option<Instant>,
    /// How often it has been claimed. Only an entry of this count is live.
    pub(super) claims: AtomicU64,
    /// Shared by a whole run: the first goroutine whose live entry was dropped.
    pub(super) dropped: Arc<OnceLock<usize>>,
}

impl GRecord {
    pub(super) fn is_unclaimed(&self) -> bool {
        self.claims.load(Relaxed) == 0
    }
}

impl VirtualG {
    pub(super) fn new(record: &Arc<GRecord>, last_processor: Option<usize>) -> Self {
        Self {
            record: Arc::clone(record),
            run_token: record.claims.load(Relaxed),
            last_processor,
        }
    }

    pub(super) fn index(&self) -> usize {
        self.record.index
    }

    pub(super) fn belongs_to(&self, run: &Arc<OnceLock<usize>>) -> bool {
        Arc::ptr_eq(&self.record.dropped, run)
    }

    /// The goroutine, unless this entry is stale. All its entries are so afterwards.
    pub(super) fn claim(self) -> Option<usize> {
        let (claims, run_token) = (&self.record.claims, self.run_token);
        let claimed = claims.compare_exchange(run_token, run_token + 1, Relaxed, Relaxed);
        claimed.is_ok().then(|| self.index())
    }
}

impl G for VirtualG {
    fn id(&self) -> u64 {
        self.index() as u64
    }

    fn priority(&self) -> i32 {
        self.record.priority
    }

    fn deadline(&self) -> Option<Instant> {
        self.record.deadline
    }

    fn last_processor(&self) -> Option<usize> {
        self.last_processor
    }

    fn has_started(&self) -> bool {
        self.run_token > 0
    }

    fn is_stale(&self) -> bool {
        self.record.claims.load(Relaxed) != self.run_token
    }
}

impl Drop for VirtualG {
    fn drop(&mut self) {
        if !self.is_stale() {
            self.record.dropped.get_or_init(|| self.index());
        }
    }
}

impl fmt::Debug for VirtualG {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "G{}", self.index())
    }
}
