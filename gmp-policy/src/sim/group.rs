//! The simulator's `SchedGroup`.

use std::fmt;
use std::sync::Arc;

use gmp_core::policy::{GroupInfo, MAX_WEIGHT};

/// Virtual goroutines that get their share of the CPU together, as those of a `SchedGroup` do.
///
/// Two with the same name and settings are one group.
///
/// ```
/// use std::time::Duration;
/// use gmp_policy::Go;
/// use gmp_policy::sim::{Group, Scenario, Script, Simulation};
///
/// let task = Script::new().work(Duration::from_millis(3));
/// let tenant = Script::new().group(&Group::new("acme", 300)).spawn(task);
/// let report = Simulation::new(2).run(Go::new(), &Scenario::of(tenant))?;
/// assert_eq!(report.group("acme").unwrap().cpu_time.as_millis(), 3);
/// # Ok::<(), gmp_policy::sim::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use = "it has no goroutine until a script names it"]
pub struct Group(Arc<Settings>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Settings {
    name: String,
    weight: u32,
    priority: i32,
    /// The bits of an `f64`, so that scripts can be compared.
    cap: Option<u64>,
}

impl Group {
    /// One with no priority and no cap.
    ///
    /// # Panics
    /// If the weight is not from 1 to [`MAX_WEIGHT`].
    #[track_caller]
    pub fn new(name: impl Into<String>, weight: u32) -> Self {
        assert!(
            (1..=MAX_WEIGHT).contains(&weight),
            "a group's weight must be from 1 to {MAX_WEIGHT}, not {weight}"
        );
        Self(Arc::new(Settings {
            name: name.into(),
            weight,
            priority: 0,
            cap: None,
        }))
    }

    /// Adds `priority` to that of each of its goroutines.
    pub fn with_priority(mut self, priority: i32) -> Self {
        Arc::make_mut(&mut self.0).priority = priority;
        self
    }

    /// Limits it to this share of the time of all Ps.
    ///
    /// # Panics
    /// If the share is not over 0 and at most 1.
    #[track_caller]
    pub fn with_cap(mut self, share: f64) -> Self {
        assert!(
            share > 0.0 && share <= 1.0,
            "a group's cap is a share of all Ps, so it must be over 0 and at most 1, not {share}"
        );
        Arc::make_mut(&mut self.0).cap = Some(share.to_bits());
        self
    }

    /// The name it was made with.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The weight it was made with.
    pub fn weight(&self) -> u32 {
        self.0.weight
    }

    /// What it adds to the priority of its goroutines.
    pub fn priority(&self) -> i32 {
        self.0.priority
    }

    /// The most that it may use of the time of all Ps.
    pub fn cap(&self) -> Option<f64> {
        self.0.cap.map(f64::from_bits)
    }

    pub(super) fn renamed(&self, name: String) -> Self {
        let mut copy = self.clone();
        Arc::make_mut(&mut copy.0).name = name;
        copy
    }

    /// What a policy sees of it.
    pub(super) fn info(&self, index: usize) -> GroupInfo {
        let info = GroupInfo::new(index, self.weight()).with_priority(self.priority());
        match self.cap() {
            Some(share) => info.with_cap(share),
            None => info,
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (weight {}", self.name(), self.weight())?;
        if self.priority() != 0 {
            write!(f, ", priority {}", self.priority())?;
        }
        if let Some(cap) = self.cap() {
            write!(f, ", cap {cap}")?;
        }
        f.write_str(")")
    }
}
