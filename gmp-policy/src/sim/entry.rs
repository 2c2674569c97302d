//! A virtual goroutine, as a policy holds it.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use gmp_core::policy::{G, GroupInfo};

use super::{Check, Fault};

/// The simulator's [`G`]: the right to run a virtual goroutine once.
pub struct VirtualG {
    record: Arc<GRecord>,
    /// The G's count of claims when this entry was made.
    run_token: u64,
    placement: Placement,
    access: Access,
}

/// What can change only while a goroutine runs, and so stays true while an entry is live.
pub(super) struct Placement {
    pub(super) last_processor: Option<usize>,
    /// Its own and its group's together.
    pub(super) priority: i32,
    pub(super) group: Option<Arc<GroupInfo>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// Whoever has it must have it run.
    Owned,
    /// It is lent to one of the policy's hooks.
    Shown,
    /// It is lent by `Processors::running`.
    ReadOnly,
}

/// Shared by a whole simulation: the first thing that the policy was seen to do wrong.
pub(super) type FirstFault = Arc<OnceLock<Fault>>;

/// What a goroutine's entries share with the driver.
pub(super) struct GRecord {
    /// Its place among the driver's Gs, which a later G may take over.
    pub(super) index: usize,
    pub(super) id: u64,
    pub(super) value: AtomicU64,
    pub(super) deadline: Option<Instant>,
    /// How often it has been claimed. Only an entry of this count is live.
    pub(super) claims: AtomicU64,
    pub(super) first_fault: FirstFault,
}

impl GRecord {
    pub(super) fn is_unclaimed(&self) -> bool {
        self.claims.load(Relaxed) == 0
    }
}

impl VirtualG {
    pub(super) fn new(record: &Arc<GRecord>, placement: Placement) -> Self {
        Self {
            record: Arc::clone(record),
            run_token: record.claims.load(Relaxed),
            placement,
            access: Access::Owned,
        }
    }

    pub(super) fn shown(mut self) -> Self {
        self.access = Access::Shown;
        self
    }

    pub(super) fn read_only(mut self) -> Self {
        self.access = Access::ReadOnly;
        self
    }

    fn fail(&self, check: Check, detail: String) {
        self.record
            .first_fault
            .get_or_init(|| Fault { check, detail });
    }

    pub(super) fn index(&self) -> usize {
        self.record.index
    }

    pub(super) fn belongs_to(&self, simulation: &FirstFault) -> bool {
        Arc::ptr_eq(&self.record.first_fault, simulation)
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
        self.record.id
    }

    fn priority(&self) -> i32 {
        self.placement.priority
    }

    fn deadline(&self) -> Option<Instant> {
        self.record.deadline
    }

    fn group(&self) -> &GroupInfo {
        self.placement.group.as_deref().unwrap_or(GroupInfo::root())
    }

    fn value(&self) -> u64 {
        self.record.value.load(Relaxed)
    }

    fn set_value(&self, value: u64) {
        if self.access == Access::ReadOnly {
            let detail =
                format!("it sets the value of {self:?}, which `running` lends only to be read");
            self.fail(Check::Preemption, detail);
        } else if !self.is_stale() {
            self.record.value.store(value, Relaxed);
        }
    }

    fn last_processor(&self) -> Option<usize> {
        self.placement.last_processor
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
        if self.access == Access::Owned && !self.is_stale() {
            let detail = format!("it dropped {self:?}, whose entry was not stale");
            self.fail(Check::ExactlyOnce, detail);
        }
    }
}

impl fmt::Debug for VirtualG {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "G{}", self.index())
    }
}
