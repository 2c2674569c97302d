//! Recording a program as a [step log](crate::steplog).
//!
//! | module | holds |
//! |---|---|
//! | [`machine`] | the steps of Gs, which their Ms take down |
//! | [`thread`] | the steps of threads outside the runtime |
//! | [`lanes`] | the way from both to the thread that writes the file |
//!
//! # Which waits become steps
//!
//! Who parks and who wakes whom depends on the policy and on the number of Ps: at one P no lock is
//! contended. So a lock or a channel says what it is doing, inside an
//! [`Operation`](crate::Operation), and that is a step whether it waits or not. Every other park
//! becomes a step by what ends it:
//!
//! | the park is ended by | the waker's step | the step of the G that parked |
//! |---|---|---|
//! | an operation, and is inside one itself | none | none |
//! | any other G or thread | `Wake` | `Park` |
//! | its timer | | `Sleep` |
//! | the poller | | `Network` |

mod lanes;
mod machine;
mod thread;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::lanes::{Lane, Lanes};
pub(crate) use self::machine::MachineSteps;
pub(crate) use self::thread::ThreadSteps;
use crate::context::{Code, with_context};
use crate::goroutine::{Goroutine, GroupIndex, WaitStage};
use crate::policy::{GroupInfo, Reason};
use crate::steplog::{Action, Entry};
use crate::util::lock;

/// The logs that are being written. A plain thread belongs to no runtime, so it adds to them all.
static LOGS: Mutex<Vec<Arc<StepLog>>> = Mutex::new(Vec::new());
static IS_ANY_RECORDED: AtomicBool = AtomicBool::new(false);

/// Whether any runtime of the process is being recorded.
#[inline(always)]
pub(crate) fn is_any_recorded() -> bool {
    IS_ANY_RECORDED.load(Relaxed)
}

/// A poll that lasts this long has slept, and so has ended as soon as a socket was ready.
const SLEEPING_POLL: u64 = 20_000;

/// The recording of one runtime.
pub(crate) struct StepLog {
    start: Instant,
    /// How long it takes to read the clock, which each stretch of a burst includes once.
    clock_cost: u64,
    pub(crate) lanes: Lanes,
    /// The lane that all plain threads share.
    outside: Arc<Lane>,
    names: Mutex<Names>,
    /// When the last poll ended.
    polled_at: AtomicU64,
    /// Until when the sockets that it found are known not to have been ready.
    not_ready_at: AtomicU64,
}

/// The sites and groups that have an entry in the log.
#[derive(Default)]
struct Names {
    sites: BTreeMap<&'static Location<'static>, u32>,
    /// By index, so that a group which has ended makes room for the next.
    groups: BTreeMap<u16, GroupSettings>,
}

#[derive(Clone, Copy, PartialEq)]
struct GroupSettings {
    id: u64,
    weight: u32,
    priority: i32,
    cap: Option<f64>,
}

impl GroupSettings {
    fn of(group: &GroupInfo) -> Self {
        Self {
            id: group.id(),
            weight: group.weight(),
            priority: group.priority(),
            cap: group.cap(),
        }
    }
}

impl StepLog {
    pub(crate) fn start() -> Arc<Self> {
        let lanes = Lanes::default();
        let log = Arc::new(Self {
            start: Instant::now(),
            clock_cost: clock_cost(),
            outside: lanes.add(),
            lanes,
            names: Mutex::default(),
            polled_at: AtomicU64::new(0),
            not_ready_at: AtomicU64::new(0),
        });
        change_logs(|logs| logs.push(Arc::clone(&log)));
        log
    }

    /// From now on, plain threads add nothing to it.
    pub(crate) fn stop(self: &Arc<Self>) {
        change_logs(|logs| logs.retain(|other| !Arc::ptr_eq(other, self)));
    }

    pub(crate) fn now(&self) -> u64 {
        self.time_of(Instant::now())
    }

    pub(crate) fn time_of(&self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.start))
    }

    /// A poll has ended. It could sleep if it comes with the time at which it `began`.
    pub(crate) fn polled(&self, began: Option<u64>) {
        let now = self.now();
        let before = self.polled_at.swap(now, Relaxed);
        let has_slept = began.is_some_and(|began| now - began >= SLEEPING_POLL);
        let not_ready_at = if has_slept { now } else { before };
        self.not_ready_at.store(not_ready_at, Relaxed);
    }

    /// The caller has made `g` runnable, and has yet to queue it.
    pub(super) fn ready(self: &Arc<Self>, g: &Goroutine, reason: Reason) {
        let trail = g.trail();
        match (reason, trail.wait()) {
            (Reason::Spawned, _) => self.by_caller(|m| m.spawn(g), |thread| thread.spawn(self, g)),
            (Reason::Woken, WaitStage::Parked | WaitStage::ParkedInOperation) => {
                self.by_caller(|m| m.wake(g), |thread| thread.wake(self, g));
            }
            (Reason::Timer, _) => trail.set_wait(WaitStage::TimedOut),
            (Reason::Io, WaitStage::Parked | WaitStage::ParkedInOperation) => {
                let bounds = [
                    self.not_ready_at.load(Relaxed),
                    self.polled_at.load(Relaxed),
                ];
                let [at_least, at_most] = bounds.map(|at| at.saturating_sub(trail.parked_at.get()));
                trail.network[0].set(at_least.min(at_most));
                trail.network[1].set(at_most);
                trail.set_wait(WaitStage::Polled);
            }
            _ => {}
        }
    }

    /// Has one of our Ms take a step for its G, or else the calling thread take one for itself.
    fn by_caller(&self, on_machine: impl Fn(&MachineSteps), outside: impl FnOnce(&ThreadSteps)) {
        let is_ours = with_context(|context| {
            context?.call_machine(Code::Scheduler, |machine| {
                let steps = machine.steps().filter(|steps| steps.belongs_to(self));
                steps.map(on_machine)
            })
        });
        if is_ours.is_none() {
            ThreadSteps::with(outside);
        }
    }

    /// The step that starts `child`, whose site and group have these numbers.
    fn spawn_action(&self, child: &Goroutine, at: u64, site: u32, group: u64) -> Action {
        let due = child.deadline().map(|deadline| self.time_of(deadline));
        Action::Spawn {
            child: child.id(),
            site,
            group,
            priority: child.priority(),
            deadline: due.map(|due| due.saturating_sub(at)),
        }
    }

    /// The number of a site. The first call gives it an entry.
    fn site(&self, place: &'static Location<'static>) -> u32 {
        let sites = &mut lock(&self.names).sites;
        let id = sites.len() as u32;
        *sites.entry(place).or_insert_with(|| {
            let name = place.to_string();
            self.lanes.define(Entry::Site { id, name });
            id
        })
    }

    /// Gives a living group an entry, unless its last one still holds.
    fn group(&self, group: GroupIndex) -> GroupSettings {
        let settings = GroupSettings::of(group.info());
        let groups = &mut lock(&self.names).groups;
        if group != GroupIndex::ROOT && groups.insert(group.0, settings) != Some(settings) {
            self.lanes.define(Entry::Group {
                id: settings.id,
                name: group.share().name().to_string(),
                weight: settings.weight,
                priority: settings.priority,
                cap: settings.cap,
            });
        }
        settings
    }
}

/// The mean of several readings, since the clock may tick more slowly than it can be read. The
/// quickest of several such means is one that nothing has interrupted.
fn clock_cost() -> u64 {
    const READINGS: u64 = 32;
    let mean = |_| {
        let start = Instant::now();
        let last = (0..READINGS).fold(0, |_, _| black_box(nanos(start.elapsed())));
        last / READINGS
    };
    (0..8).map(mean).min().unwrap_or(0)
}

fn change_logs(change: impl FnOnce(&mut Vec<Arc<StepLog>>)) {
    let mut logs = lock(&LOGS);
    change(&mut logs);
    IS_ANY_RECORDED.store(!logs.is_empty(), Relaxed);
}

/// Notes that the caller ends the park of `g`. Returns the step that it must take for that.
fn wake_action(g: &Goroutine, is_in_operation: bool) -> Option<Action> {
    let trail = g.trail();
    if is_in_operation && trail.wait() == WaitStage::ParkedInOperation {
        trail.set_wait(WaitStage::None);
        return None;
    }
    trail.set_wait(WaitStage::Woken);
    Some(Action::Wake { goroutine: g.id() })
}

/// Whether `action` lets others go on. Unless it has waited, it is then timed as its operation
/// began, so that it comes before the steps that it makes possible.
fn is_releasing(action: &Action) -> bool {
    use Action::{Release, Send, Signal, Unlock};
    matches!(
        action,
        Unlock { .. } | Send { .. } | Release { .. } | Signal { .. }
    )
}

fn site_of(g: &Goroutine) -> &'static Location<'static> {
    g.spawned_at().expect("a runnable G was spawned")
}

pub(crate) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
