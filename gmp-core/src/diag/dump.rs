//! Every goroutine, with those that do the same thing in groups.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::panic::Location;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::blocked::{Blocked, BlockedGoroutines};
use super::source::users_frame;
use super::symbols::{Frame, Symbols};
use crate::context::{Unwinder, on_machine_tls, with_context};
use crate::goroutine::{GroupIndex, WeakG, goroutines_of};
use crate::protocol::g_status::State;
use crate::sched::{DynScheduler, all_schedulers, current_scheduler};
use crate::stats::Metrics;

/// Every goroutine, P and thread of every runtime in the process, as Go's `tracebackothers`
/// prints them.
///
/// Any thread or goroutine may call it, while the runtimes are busy or stuck. It
/// holds up one parked goroutine at a time, for as long as its stack takes to read. That would
/// change a test's schedule, so an [isolated](crate::Builder::isolate) runtime is left out, unless
/// the caller is one of its goroutines.
///
/// ```
/// # let runtime = gmp::Builder::new().build()?;
/// let builder = gmp::GoroutineBuilder::new().name("witness");
/// let report = builder.spawn_on(&runtime, gmp::diag::dump)?.join().unwrap();
/// assert!(report.to_string().contains("\"witness\""));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "tracebackothers")]
pub fn dump() -> Dump {
    let own = current_scheduler().map(|runtime| runtime.id());
    let mut runtimes = all_schedulers();
    runtimes.retain(|runtime| !runtime.config().is_isolated || Some(runtime.id()) == own);
    Dump::of(
        &runtimes
            .iter()
            .map(|runtime| &**runtime)
            .collect::<Vec<_>>(),
    )
}

/// What [`dump`] found. `{}` prints the ids of a group in ranges, and `{:#}`
/// gives each goroutine a line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dump {
    /// Each runtime's Ps, threads and queues.
    pub runtimes: Vec<Metrics>,
    /// The goroutines, largest group first.
    pub groups: Vec<GoroutineGroup>,
}

/// Goroutines that were spawned in one place and are doing the same thing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GoroutineGroup {
    /// The [`Metrics::runtime`] that they belong to.
    pub runtime: u64,
    /// Their state.
    pub state: State,
    /// False if they have never run.
    pub has_started: bool,
    /// Where they were spawned.
    pub spawned_at: &'static Location<'static>,
    /// The name of the [`SchedGroup`](crate::SchedGroup) that they are in, if they are in one.
    pub sched_group: Option<Arc<str>>,
    /// Why and where they are parked, if they are.
    pub wait: Option<Wait>,
    /// The program's own call that led to the wait, where [`Wait::place`] lies in std, in gmp or in
    /// a library. It is one of `backtrace`.
    pub caller: Option<Frame>,
    /// The call in which their threads sleep in the kernel, if they do. Their state is then
    /// [`Syscall`](State::Syscall) if they announced it, and [`Running`](State::Running) if not.
    /// Only Linux tells, and only to a process that is dumpable or runs as root.
    pub blocked: Option<Blocked>,
    /// Their stack, innermost call first, if they are parked and the feature `backtrace` is on. A
    /// [task](crate::spawn_async) has none between polls.
    pub backtrace: Vec<Frame>,
    /// The goroutines, by id.
    pub members: Vec<Member>,
}

/// Why and where a goroutine is parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Wait {
    /// What was given to [`park`](crate::park), such as "sleep".
    pub reason: &'static str,
    /// The call that waits. If that is not in the program's own code, see
    /// [`GoroutineGroup::caller`].
    pub place: &'static Location<'static>,
}

/// What sets one goroutine of a [`GoroutineGroup`] apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// Its id.
    pub id: u64,
    /// The name that it was spawned with.
    pub name: Option<String>,
    /// How long it has been parked, if it is. This may be too long by a
    /// monitor's period, or without a monitor by a few hundred time slices.
    pub waited: Option<Duration>,
    /// How long it has been [blocked](GoroutineGroup::blocked), if it is: since it announced the
    /// call, or else since the monitor took its P, and `None` until then. Calls that follow each
    /// other with no call to gmp between them count as one. The clock is that of `waited`.
    pub blocked_for: Option<Duration>,
    /// The P that ran it last, or runs it now.
    pub last_processor: Option<usize>,
}

/// All that the members of a group have in common.
#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    runtime: u64,
    state: State,
    has_started: bool,
    spawned_at: &'static Location<'static>,
    sched_group: Option<Arc<str>>,
    wait: Option<Wait>,
    blocked: Option<Blocked>,
    stack: Vec<usize>,
}

impl Dump {
    /// How many goroutines it lists.
    pub fn goroutine_count(&self) -> usize {
        self.groups.iter().map(|group| group.members.len()).sum()
    }

    pub(crate) fn of(runtimes: &[&dyn DynScheduler]) -> Self {
        let asker = with_context(|context| {
            let state = &context?.state;
            state.has_goroutine().then(|| state.goroutine().id())
        });
        on_a_large_stack(|| {
            let (runtimes, groups) = on_machine_tls(|| collect(runtimes, asker));
            let mut symbols = Symbols::default();
            let group = |(key, members): (GroupKey, _)| {
                let backtrace = symbols.backtrace(&key.stack);
                let caller = key
                    .wait
                    .and_then(|wait| users_frame(wait.place, &backtrace));
                GoroutineGroup {
                    runtime: key.runtime,
                    state: key.state,
                    has_started: key.has_started,
                    spawned_at: key.spawned_at,
                    sched_group: key.sched_group,
                    wait: key.wait,
                    caller: caller.cloned(),
                    blocked: key.blocked,
                    backtrace,
                    members,
                }
            };
            let groups = groups.into_iter().map(group).collect();
            Self { runtimes, groups }
        })
    }
}

/// `asker` is the G that wants the dump, if one does.
fn collect(
    runtimes: &[&dyn DynScheduler],
    asker: Option<u64>,
) -> (Vec<Metrics>, Vec<(GroupKey, Vec<Member>)>) {
    let metrics = runtimes.iter().map(|runtime| runtime.metrics()).collect();
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    let mut unwinder = Unwinder::default();
    for &runtime in runtimes {
        let goroutines = goroutines_of(runtime.id());
        let blocked = BlockedGoroutines::of(runtime);
        for g in goroutines {
            if let Some((mut key, mut member)) = examine(g, runtime.id(), &mut unwinder) {
                // The asker's thread sleeps only because it waits for this dump.
                if matches!(key.state, State::Running | State::Syscall)
                    && asker != Some(g.id())
                    && let Some((call, time)) = blocked.get(g)
                {
                    (key.blocked, member.blocked_for) = (Some(call), time);
                }
                groups.entry(key).or_default().push(member);
            }
        }
    }
    let mut groups = Vec::from_iter(groups);
    for (_, members) in &mut groups {
        members.sort_unstable_by_key(|member| member.id);
    }
    groups.sort_unstable_by_key(|(_, members)| (Reverse(members.len()), members[0].id));
    (metrics, groups)
}

/// `None` if the G has ended.
fn examine(g: WeakG, runtime: u64, unwinder: &mut Unwinder) -> Option<(GroupKey, Member)> {
    let (name, spawned_at) = (g.name(), g.spawned_at()?);
    let (state, parked) = loop {
        let parked = g.inspect(|waiting| {
            let wait = waiting.wait().map(|(reason, place)| Wait { reason, place });
            let stack = waiting.stack().map(|stack| unwinder.walk(stack));
            (wait, Some(waiting.waited()), stack.unwrap_or_default())
        });
        match (parked, g.state()) {
            (Some(parked), _) => break (State::Waiting, parked),
            // It was running a moment ago, and has parked since.
            (None, State::Waiting) => {}
            (None, state) => break (state, Default::default()),
        }
    };
    let ((wait, waited, stack), last_processor) = (parked, g.last_processor());
    let sched_group = Some(g.group()).filter(|&group| group != GroupIndex::ROOT);
    let sched_group = sched_group.and_then(GroupIndex::try_share);
    let key = GroupKey {
        runtime,
        state,
        has_started: last_processor.is_some(),
        spawned_at,
        sched_group: sched_group.map(|group| group.name()),
        wait,
        blocked: None,
        stack,
    };
    let member = Member {
        id: g.id(),
        name,
        waited,
        blocked_for: None,
        last_processor,
    };
    // This is asked last: until then, what was read may be a later G's.
    (state != State::Dead && g.is_alive()).then_some((key, member))
}

/// Reading unwind tables and debug information takes more stack than a G may have.
fn on_a_large_stack<R: Send>(work: impl Fn() -> R + Sync) -> R {
    if with_context(|context| context.is_none()) {
        return work();
    }
    thread::scope(|scope| {
        let helper = thread::Builder::new().name("gmp-dump".into());
        match helper.spawn_scoped(scope, &work) {
            // An intercepted join would queue behind the very calls that the dump is to show.
            Ok(helper) => on_machine_tls(|| helper.join())
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // A process that is out of threads needs its dump all the more.
            Err(_) => work(),
        }
    })
}
