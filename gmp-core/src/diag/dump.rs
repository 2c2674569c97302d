//! Every goroutine, with like ones in groups.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::panic::Location;
use std::thread;
use std::time::Duration;

use super::symbols::{Frame, Symbols};
use super::unwind::Unwinder;
use super::{Metrics, clock};
use crate::State;
use crate::context::{at_home, with_context};
use crate::goroutine::{Sighting, goroutines_of};
use crate::host::{Handle, runtimes};
use crate::util::abort_on_panic;

/// Every goroutine, P and thread of every runtime in the process.
///
/// Any thread or goroutine may call it, while the runtimes are busy or stuck. It
/// holds up one parked goroutine at a time, for as long as its stack takes to read.
///
/// ```
/// # let runtime = gmp::Builder::new().build()?;
/// let builder = gmp::GoroutineBuilder::new().name("witness");
/// let report = builder.spawn_on(&runtime, gmp::diag::dump)?.join().unwrap();
/// assert!(report.to_string().contains("\"witness\""));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn dump() -> Dump {
    let runtimes = runtimes();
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
    /// Why and where they are parked, if they are.
    pub wait: Option<Wait>,
    /// Their stack, innermost call first, if they are parked.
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
    /// The call that waits.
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
    /// The P that ran it last, or runs it now.
    pub last_processor: Option<usize>,
}

/// All that the members of a group have in common.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    runtime: u64,
    state: State,
    has_started: bool,
    spawned_at: &'static Location<'static>,
    wait: Option<Wait>,
    stack: Vec<usize>,
}

impl Dump {
    /// How many goroutines it lists.
    pub fn goroutine_count(&self) -> usize {
        self.groups.iter().map(|group| group.members.len()).sum()
    }

    pub(super) fn of(runtimes: &[&dyn Handle]) -> Self {
        on_a_large_stack(|| {
            let (runtimes, groups) = at_home(|| abort_on_panic(|| collect(runtimes)));
            let mut symbols = Symbols::default();
            let group = |(like, members): (Likeness, _)| GoroutineGroup {
                runtime: like.runtime,
                state: like.state,
                has_started: like.has_started,
                spawned_at: like.spawned_at,
                wait: like.wait,
                backtrace: symbols.backtrace(&like.stack),
                members,
            };
            let groups = groups.into_iter().map(group).collect();
            Self { runtimes, groups }
        })
    }
}

fn collect(runtimes: &[&dyn Handle]) -> (Vec<Metrics>, Vec<(Likeness, Vec<Member>)>) {
    let metrics = runtimes.iter().map(|runtime| runtime.metrics()).collect();
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    let mut unwinder = Unwinder::default();
    for runtime in runtimes.iter().map(|runtime| runtime.id()) {
        for g in goroutines_of(runtime) {
            if let Some((likeness, member)) = examine(g, runtime, &mut unwinder) {
                groups.entry(likeness).or_default().push(member);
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
fn examine(g: Sighting, runtime: u64, unwinder: &mut Unwinder) -> Option<(Likeness, Member)> {
    let (name, spawned_at) = (g.name(), g.spawned_at()?);
    let (state, parked) = loop {
        let parked = g.visit(|tenant, stack| {
            let note = tenant.bookmark.get();
            let wait = (tenant.wait.get()).map(|(reason, place)| Wait { reason, place });
            // SAFETY: each park sets the bookmark, and the visit keeps the G in that park.
            let stack = unsafe { unwinder.walk(note.registers, stack) };
            (wait, Some(clock::since(note.millis)), stack)
        });
        match (parked, g.state()) {
            (Some(parked), _) => break (State::Waiting, parked),
            (None, State::Waiting) => {}
            (None, state) => break (state, Default::default()),
        }
    };
    let ((wait, waited, stack), last_processor) = (parked, g.last_processor());
    let likeness = Likeness {
        runtime,
        state,
        has_started: last_processor.is_some(),
        spawned_at,
        wait,
        stack,
    };
    let member = Member {
        id: g.id(),
        name,
        waited,
        last_processor,
    };
    // Asked last: until then, what was read may be a later G's.
    (state != State::Dead && g.is_alive()).then_some((likeness, member))
}

/// Reading unwind tables and debug information takes more stack than a G may have.
fn on_a_large_stack<R: Send>(work: impl Fn() -> R + Sync) -> R {
    if with_context(|context| context.is_none()) {
        return work();
    }
    thread::scope(|scope| {
        let helper = thread::Builder::new().name("gmp-dump".into());
        match helper.spawn_scoped(scope, &work) {
            Ok(helper) => (helper.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // A process that is out of threads needs its dump all the more.
            Err(_) => work(),
        }
    })
}
