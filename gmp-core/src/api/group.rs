//! Groups that share the CPU, and how a goroutine changes its own group or priority.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::operation::{Operation, for_caller};
use super::park::yield_now;
use crate::context::with_goroutine;
use crate::goroutine::{Goroutine, GroupIndex, GroupRef, MAX_SCHED_GROUPS};
use crate::policy::{GroupInfo, MAX_WEIGHT};
use crate::sched::{cpu_time_of, enclosing_group, use_group};
use crate::steplog::Action;

/// Goroutines that get their share of the CPU together, as the tasks of a cgroup do.
///
/// A goroutine is in the group that it was [spawned in](crate::GoroutineBuilder::sched_group) or has
/// [moved to](set_sched_group), and otherwise in that of its parent. So a tenant gains nothing by
/// spawning more goroutines. Those that are in no group count as one more, with a weight of
/// [100](crate::policy::DEFAULT_WEIGHT).
///
/// [`cpu_time`](Self::cpu_time) works under every policy. The weight, the priority and the cap are
/// wishes, which only a policy that knows them meets; Go's does not.
///
/// A clone is a handle to the same group, which any runtime may use. The group lasts while it has a
/// handle or a goroutine.
///
/// ```
/// use gmp::{GoroutineBuilder, SchedGroup};
///
/// let batch = SchedGroup::new("batch", 10).with_cap(0.5);
/// let builder = GoroutineBuilder::new().sched_group(&batch);
/// let inherited = gmp::run(|| {
///     let parent = builder.spawn(|| gmp::spawn(SchedGroup::current).join().unwrap());
///     parent.unwrap().join().unwrap()
/// });
/// assert_eq!(inherited.as_ref(), Some(&batch));
/// assert!(!batch.cpu_time().is_zero());
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias = "cgroup", alias = "tenant")]
pub struct SchedGroup(pub(super) GroupRef);

/// Why a [`SchedGroup`] was not made or changed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SchedGroupError {
    /// The weight is out of range.
    #[error("a group's weight must be from 1 to {MAX_WEIGHT}, not {0}")]
    Weight(u32),
    /// The cap is out of range.
    #[error("a group's cap is a share of all Ps, so it must be over 0 and at most 1, not {0}")]
    Cap(f64),
    /// The process has as many groups as it may.
    #[error("a process may have {MAX_SCHED_GROUPS} groups at once, and has that many")]
    TooMany,
}

impl SchedGroup {
    /// A group with no goroutine yet. Groups that all have work get the CPU in proportion to their
    /// weights. The name is for dumps and metrics, and need not be unique.
    ///
    /// # Panics
    /// Where [`try_new`](Self::try_new) fails.
    #[track_caller]
    pub fn new(name: impl Into<String>, weight: u32) -> Self {
        match Self::try_new(name, weight) {
            Ok(group) => group,
            Err(error) => panic!("{error}"),
        }
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// The weight is not from 1 to [`MAX_WEIGHT`], or there are [`MAX_SCHED_GROUPS`] groups already.
    pub fn try_new(name: impl Into<String>, weight: u32) -> Result<Self, SchedGroupError> {
        let group = GroupRef::new(name.into().into(), checked_weight(weight)?);
        group.map(Self).ok_or(SchedGroupError::TooMany)
    }

    /// The same group, after [`set_priority`](Self::set_priority).
    #[must_use]
    pub fn with_priority(self, priority: i32) -> Self {
        self.set_priority(priority);
        self
    }

    /// The same group, after [`set_cap`](Self::set_cap).
    ///
    /// # Panics
    /// Where that fails.
    #[must_use]
    #[track_caller]
    pub fn with_cap(self, share: f64) -> Self {
        if let Err(error) = self.set_cap(Some(share)) {
            panic!("{error}");
        }
        self
    }

    /// The group of the calling goroutine, even inside an announced call. `None` if it is in no
    /// group, or the caller is a plain thread.
    pub fn current() -> Option<Self> {
        Some(Self(enclosing_group())).filter(|group| group.0.index() != GroupIndex::ROOT)
    }

    /// The name it was made with.
    pub fn name(&self) -> Arc<str> {
        self.0.name()
    }

    /// Its settings, and the numbers by which a policy knows it.
    pub fn info(&self) -> &GroupInfo {
        self.0.index().info()
    }

    /// Changes its weight.
    ///
    /// # Errors
    /// It is not from 1 to [`MAX_WEIGHT`].
    pub fn set_weight(&self, weight: u32) -> Result<(), SchedGroupError> {
        self.info().set_weight(checked_weight(weight)?);
        Ok(())
    }

    /// Adds `priority` to that of each of its goroutines, in place of what it added before. One that
    /// is queued already may keep its place.
    pub fn set_priority(&self, priority: i32) {
        self.info().set_priority(priority);
    }

    /// Limits it to this share of the time of all a runtime's Ps, even if they are otherwise idle.
    /// With 4 Ps, 0.25 is one core.
    ///
    /// Goroutines that are waiting for the earlier cap may wait that out, even if it is raised or lifted.
    ///
    /// # Errors
    /// The share is not over 0 and at most 1.
    pub fn set_cap(&self, share: Option<f64>) -> Result<(), SchedGroupError> {
        match share {
            Some(share) if !(share > 0.0 && share <= 1.0) => Err(SchedGroupError::Cap(share)),
            _ => {
                self.info().set_cap(share);
                Ok(())
            }
        }
    }

    /// For how long its goroutines have held a P, up to this moment.
    ///
    /// That is their CPU time, unless the system keeps the runtime's threads waiting for a core.
    /// It leaves out what a goroutine does without a P, as in a [`blocking`](crate::blocking) call.
    pub fn cpu_time(&self) -> Duration {
        cpu_time_of(&self.0)
    }
}

impl fmt::Debug for SchedGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchedGroup")
            .field("name", &self.name())
            .field("weight", &self.info().weight())
            .field("priority", &self.info().priority())
            .field("cap", &self.info().cap())
            .finish()
    }
}

fn checked_weight(weight: u32) -> Result<u32, SchedGroupError> {
    match weight {
        1..=MAX_WEIGHT => Ok(weight),
        _ => Err(SchedGroupError::Weight(weight)),
    }
}

/// Moves the current goroutine to `group`, or with `None` out of any. The children that it has
/// already stay where they are. Returns false if there is no current goroutine.
///
/// If that is a change, it yields, so that the policy can place it anew.
///
/// ```
/// use gmp::SchedGroup;
///
/// let tenant = SchedGroup::new("acme", 100);
/// gmp::run(move || {
///     // The connection has just learnt whom it serves.
///     gmp::set_sched_group(Some(&tenant));
///     assert_eq!(SchedGroup::current(), Some(tenant));
/// });
/// ```
pub fn set_sched_group(group: Option<&SchedGroup>) -> bool {
    let root = GroupRef::ROOT;
    let group = group.map_or(&root, |group| &group.0);
    let action = || {
        let id = for_caller(|machine| machine.group(group.index()), |_| 0);
        Action::SetGroup {
            group: id.unwrap_or(0),
        }
    };
    change_current(action, |g| {
        let is_change = g.group() != group.index();
        if is_change {
            use_group(g.runtime_id(), group);
            g.set_group(group.clone());
        }
        is_change
    })
}

/// Gives the current goroutine a new [priority](crate::GoroutineBuilder::priority) of its own, which
/// its children do not inherit. Returns false if there is no current goroutine.
///
/// If that is a change, it yields, so that the policy can place it anew.
///
/// ```
/// gmp::run(|| {
///     gmp::set_priority(-5);
///     assert_eq!(gmp::current_priority(), Some(-5));
/// });
/// ```
pub fn set_priority(priority: i32) -> bool {
    let action = || Action::SetPriority { priority };
    change_current(action, |g| {
        let is_change = g.priority() != priority;
        g.set_priority(priority);
        is_change
    })
}

/// The current goroutine's own priority, without that of its group.
pub fn current_priority() -> Option<i32> {
    with_goroutine(|context| Some(context?.state.goroutine().priority()))
}

/// Returns whether there is a current G. It yields if `change` says that it has changed that G.
fn change_current(
    action: impl FnOnce() -> Action,
    change: impl FnOnce(&Goroutine) -> bool,
) -> bool {
    let has_changed = with_goroutine(|context| Some(change(context?.state.goroutine())));
    if has_changed == Some(true) {
        // In a recording, the change stands for the yield too.
        let _operation = Operation::begin().inspect(|operation| operation.note(action()));
        yield_now();
    }
    has_changed.is_some()
}
