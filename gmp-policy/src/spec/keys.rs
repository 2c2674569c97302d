//! The keys of the text form: one row each, for parsing, printing and help.

use std::fmt;
use std::time::Duration;

use gmp_core::policy::tuning::LONGEST_PAUSE;

use super::settings::{Place, RunNext, Settings, UNBOUNDED};
use super::values::{Form, Number, Or, Percent, StepList, Time, Words};
use crate::mlfq::MAX_LEVELS;
use crate::ranked::any::RankBy;
use crate::shared_queue::Discipline;
use crate::steps::{Amount, MAX_PASSES, SpinBase, Victims};

/// One thing that a [`Spec`](super::Spec) can set.
pub struct Key {
    name: &'static str,
    values: &'static str,
    about: &'static str,
    pub(super) set: fn(&mut Settings, &str) -> Option<()>,
    get: fn(&Settings) -> String,
}

impl Key {
    /// What stands before the `=`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What may stand after it, in words.
    pub fn values(&self) -> &'static str {
        self.values
    }

    /// What it does, in one line.
    pub fn about(&self) -> &'static str {
        self.about
    }

    /// Its value in `settings`, as text.
    pub(super) fn value_in(&self, settings: &Settings) -> String {
        let get = self.get;
        get(settings)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Key {}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.name).finish()
    }
}

/// A row: the name, the field of `Settings` and its form, the values, the purpose.
macro_rules! key {
    ($name:literal, $($field:ident).+: $form:expr, $values:expr, $about:literal) => {
        Key {
            name: $name,
            values: $values,
            about: $about,
            set: |settings, text| $form.read(text).map(|value| settings.$($field).+ = value),
            get: |settings| $form.print(&settings.$($field).+),
        }
    };
}

const MILLION: usize = 1_000_000;
const STEPS: &str = "up to 32 of timers, poll-check, global-check, run-next, local, \
                     global-batch, netpoll and steal, joined by +";
const PERIODS: &str = "1 to 1000000, or never";
const PERIOD: Or<u64, Number<u64>> = Or(Words(&[("never", 0)]), Number(0..=MILLION as u64));
const ARRIVAL: Words<Place> = Words(&[
    ("next", Place::Next),
    ("local", Place::Local),
    ("global", Place::Global),
]);
const RETURN: Words<Place> = Words(&[("local", Place::Local), ("global", Place::Global)]);
const RANKING: Words<Option<RankBy>> = Words(&[
    ("fifo", None),
    ("priority", Some(RankBy::Priority)),
    ("deadline", Some(RankBy::Deadline)),
    ("fair", Some(RankBy::Fair)),
    ("mlfq", Some(RankBy::Mlfq)),
    ("shinjuku", Some(RankBy::Shinjuku)),
]);
const VICTIMS: Words<Victims> = Words(&[
    ("random", Victims::Random),
    ("ring", Victims::Ring),
    ("neighbour", Victims::Neighbour),
    ("longest", Victims::Longest),
]);

struct Cap;

impl Form<RunNext> for Cap {
    fn read(&self, text: &str) -> Option<RunNext> {
        match text {
            "on" => Some(RunNext::On),
            "off" | "0" => Some(RunNext::Off),
            _ => Number(1..=MILLION as u32).read(text).map(RunNext::Capped),
        }
    }

    fn print(&self, value: &RunNext) -> String {
        match value {
            RunNext::On => "on".to_owned(),
            RunNext::Off => "off".to_owned(),
            RunNext::Capped(gs) => gs.to_string(),
        }
    }
}

pub(super) static KEYS: &[Key] = &[
    key!("order", order: StepList, STEPS,
        "the steps that a P tries, in turn"),
    key!("without", without: StepList, STEPS,
        "steps to leave out of the order"),
    key!("global-every", global_every: PERIOD, PERIODS,
        "the slices between two turns of global-check"),
    key!("poll-every", poll_every: PERIOD, PERIODS,
        "the slices between two turns of poll-check"),
    key!("global-batch", global_batch: Number(1..=MILLION), "1 to 1000000",
        "the most Gs that global-batch takes at once"),
    key!("global", ranking: RANKING, "fifo, priority, deadline, fair, mlfq or shinjuku",
        "which G the global queue gives out first"),
    key!("ageing", ageing: PERIOD, PERIODS,
        "the takes (under fair and mlfq, the slices) after which the oldest G has a turn"),
    key!("queue", discipline: Words(&[("fifo", Discipline::Fifo), ("lifo", Discipline::Lifo)]),
        "fifo or lifo",
        "which G a P takes from its own queue; thieves take the oldest"),
    key!("queue-size", capacity: Or(Words(&[("unbounded", UNBOUNDED)]), Number(0..=MILLION)),
        "0 to 1000000, or unbounded",
        "the Gs that a P's queue holds before half of them go to the global one"),
    key!("run-next", run_next: Cap, "on, off, or 1 to 1000000",
        "whether a P has a runnext; a number caps how many Gs in a row come from it"),
    key!("spawned", spawned: ARRIVAL, "next, local or global",
        "where a new G goes"),
    key!("woken", woken: ARRIVAL, "next, local or global",
        "where a G goes that another G, a timer or the poller wakes"),
    key!("yielded", yielded: RETURN, "local or global",
        "where a G goes that yields; local only if it gets behind another there"),
    key!("preempted", preempted: RETURN, "local or global",
        "the same, for a G whose slice is over"),
    key!("steal", stealing.amount: Words(&[("half", Amount::Half), ("one", Amount::One)]),
        "half or one",
        "how much of a queue a thief takes"),
    key!("victims", stealing.victims: VICTIMS, "random, ring, neighbour or longest",
        "the order in which a thief tries the other Ps"),
    key!("passes", stealing.passes: Number(1..=MAX_PASSES), "1 to 1000",
        "how often a thief goes round before it sleeps"),
    key!("spin-limit", stealing.spinner_percent: Or(Words(&[("none", usize::MAX)]), Percent),
        "0% to 100%, or none",
        "a thread starts to steal only while spinners are under this share of Ps"),
    key!("spin-base",
        stealing.spin_base: Words(&[("busy", SpinBase::Busy), ("all", SpinBase::All)]),
        "busy or all",
        "the Ps that spin-limit is a share of"),
    key!("steal-next",
        stealing.run_next_grace:
            Or(Words(&[("never", None)]), Time(Duration::ZERO..=LONGEST_PAUSE)),
        "0 to 1ms (in ns, us or ms), or never",
        "how long the last pass leaves a G in runnext to its own P"),
    key!("slice", slice: Time(Duration::from_micros(10)..=Duration::from_secs(3600)),
        "10us to 3600s (in us, ms or s)",
        "how long a G, or a chain of Gs from runnext, may keep a P"),
    key!("join", join_runs_child: Words(&[("run", true), ("wait", false)]), "run or wait",
        "what join does about a G that has not started"),
    key!("preempt", preempt: Words(&[("on", true), ("off", false)]), "on or off",
        "whether a G that wakes stops a less urgent one, or under fifo one that only computes"),
    key!("levels", levels: Number(1..=MAX_LEVELS), "1 to 16",
        "under mlfq, how many levels there are; each has twice the slice of the one above"),
];
