//! All that the model knows apart from the policy: Gs, Ps, the clock and the counts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use gmp_core::policy::{Reason, Wake};

use super::idle::PendingWake;
use super::slice::Slice;
use crate::sim::entry::GRecord;
use crate::sim::script::Cursor;
use crate::sim::{Costs, Report, Script, Simulation, VirtualG, Waits};

/// Virtual time counts nanoseconds, and stops after some 584 years.
pub(super) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// The thread that holds this P acts.
    Turn(usize),
    /// The timer or socket that the polling M waits for is due.
    PollerWakes,
    /// This G's blocking call returns.
    Unblock(usize),
    /// The monitor polls the network, since no P has.
    MonitorPolls,
    /// The scenario's next input arrives.
    Input,
}

/// What a P does at its next turn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Idle,
    /// A waking M is on its way to it, and counts as a spinner already.
    Pending,
    Searching,
    /// Its search has claimed this G, and is being paid for.
    Found(usize),
    Running(usize),
    /// Its search found nothing, and is being paid for.
    Leaving,
    Retired,
}

/// A P, and the thread that holds it.
#[derive(Default)]
pub(super) struct Processor {
    pub(super) phase: Phase,
    pub(super) next_turn: u64,
    /// Its runnext, and why that G is runnable.
    pub(super) next: Option<(VirtualG, Reason)>,
    /// How often runnext has been filled.
    pub(super) fills: u64,
    /// The sum of that over the busy peers, at its last search that found nothing.
    pub(super) peer_fills: u64,
    pub(super) slice: Slice,
    pub(super) slice_began: u64,
    /// Its G has done something since it got the P, and so may be preempted.
    pub(super) has_acted: bool,
    pub(super) spinning: bool,
    pub(super) pending_wake: PendingWake,
    /// Entries that have gone stale since the last sweep, and those that it kept.
    pub(super) gone_stale: usize,
    pub(super) kept_by_sweep: usize,
    pub(super) timers: Deadlines,
    /// The nanoseconds that Gs have computed on it.
    pub(super) worked: u64,
    /// How many searches in a row found nothing after `has_work` said yes, and the value of
    /// [`World::changes`] during them.
    pub(super) fruitless_searches: (usize, u64),
}

/// Gs by the time when they are due.
pub(super) type Deadlines = BTreeSet<(u64, usize)>;

pub(super) struct Goroutine {
    pub(super) record: Arc<GRecord>,
    pub(super) cursor: Cursor,
    pub(super) work_left: Duration,
    pub(super) runnable_since: Option<u64>,
    pub(super) last_processor: Option<usize>,
    pub(super) children: VecDeque<usize>,
    pub(super) joiner: Option<usize>,
    pub(super) ended: bool,
}

#[derive(Default)]
struct Semaphore {
    permits: u64,
    waiters: VecDeque<usize>,
}

pub(super) struct World {
    pub(super) costs: Costs,
    pub(super) random: fastrand::Rng,
    /// Events by time, then by a random number that breaks ties.
    event_queue: BinaryHeap<Reverse<(u64, u32, Event)>>,
    /// The time of the current event.
    pub(super) now: u64,
    /// What the current event has cost so far.
    pub(super) spent: u64,
    /// What `Instant` virtual time zero is.
    epoch: Instant,
    /// When the global queue's lock is next free.
    global_free_at: u64,

    pub(super) ps: Vec<Processor>,
    /// Ps from this number up are being retired, or have been.
    pub(super) procs: usize,
    /// Ps from this number up have been retired.
    pub(super) visible: usize,
    pub(super) idle: Vec<usize>,
    pub(super) retired: usize,
    pub(super) spinners: usize,
    /// There is a polling M: a thread without a P that waits for the next timer or socket.
    pub(super) has_polling_m: bool,

    pub(super) gs: Vec<Goroutine>,
    pub(super) runnable: usize,
    pub(super) alive: usize,
    pub(super) most_alive: usize,
    pub(super) dropped: Arc<OnceLock<usize>>,
    /// The timers of all Ps together.
    pub(super) timers: Deadlines,
    pub(super) sockets: Deadlines,
    semaphores: HashMap<u32, Semaphore>,

    pub(super) events: u64,
    /// Grows whenever an entry goes into the policy or comes out.
    pub(super) changes: u64,
    pub(super) report: Report,
    waits: Vec<u64>,
    urgent_waits: Vec<u64>,
    pub(super) history: Option<Vec<String>>,
}

impl World {
    pub(super) fn new(simulation: &Simulation, keeps_history: bool) -> Self {
        Self {
            costs: simulation.costs,
            random: fastrand::Rng::with_seed(simulation.seed),
            event_queue: BinaryHeap::new(),
            now: 0,
            spent: 0,
            epoch: Instant::now(),
            global_free_at: 0,
            ps: Vec::new(),
            procs: simulation.procs,
            visible: simulation.procs,
            idle: Vec::new(),
            retired: 0,
            spinners: 0,
            has_polling_m: false,
            gs: Vec::new(),
            runnable: 0,
            alive: 0,
            most_alive: 0,
            dropped: Arc::default(),
            timers: Deadlines::new(),
            sockets: Deadlines::new(),
            semaphores: HashMap::new(),
            events: 0,
            changes: 0,
            report: Report::default(),
            waits: Vec::new(),
            urgent_waits: Vec::new(),
            history: keeps_history.then(Vec::new),
        }
    }

    /// The time as the thread that is acting sees it.
    pub(super) fn time(&self) -> u64 {
        self.now.saturating_add(self.spent)
    }

    pub(super) fn after(&self, delay: Duration) -> u64 {
        self.time().saturating_add(nanos(delay))
    }

    pub(super) fn instant(&self, time: u64) -> Instant {
        self.epoch + Duration::from_nanos(time)
    }

    pub(super) fn spend(&mut self, cost: Duration) {
        self.spent = self.spent.saturating_add(nanos(cost));
    }

    /// Waits for the global queue's lock, and holds it for one push or take.
    pub(super) fn use_global(&mut self) {
        let cost = nanos(self.costs.global);
        self.global_free_at = self.global_free_at.max(self.now).saturating_add(cost);
        let uncontended = self.spent.saturating_add(cost);
        self.spent = uncontended.max(self.global_free_at - self.now);
    }

    pub(super) fn schedule(&mut self, time: u64, event: Event) {
        self.event_queue
            .push(Reverse((time, self.random.u32(..), event)));
    }

    /// Schedules the P's next turn, for `delay` after the current one has been paid for.
    pub(super) fn proceed(&mut self, p: usize, phase: Phase, delay: Duration) {
        let time = self.after(delay);
        (self.ps[p].phase, self.ps[p].next_turn) = (phase, time);
        self.schedule(time, Event::Turn(p));
    }

    /// Moves the clock to the next event.
    pub(super) fn advance(&mut self) -> Option<Event> {
        let scheduled = self.event_queue.peek().map(|Reverse((time, ..))| *time);
        let (time, event) = match self.next_poller_wake() {
            Some(due) if scheduled.is_none_or(|scheduled| due < scheduled) => {
                (due, Event::PollerWakes)
            }
            _ => self
                .event_queue
                .pop()
                .map(|Reverse((time, _, event))| (time, event))?,
        };
        (self.now, self.spent) = (self.now.max(time), 0);
        self.events += 1;
        Some(event)
    }

    pub(super) fn create(&mut self, script: &Script) -> usize {
        let index = self.gs.len();
        self.gs.push(Goroutine {
            record: Arc::new(GRecord {
                index,
                priority: script.priority,
                deadline: script.deadline.map(|delay| self.instant(self.after(delay))),
                claims: 0.into(),
                dropped: Arc::clone(&self.dropped),
            }),
            cursor: script.cursor(),
            work_left: Duration::ZERO,
            runnable_since: None,
            last_processor: None,
            children: VecDeque::new(),
            joiner: None,
            ended: false,
        });
        self.alive += 1;
        self.most_alive = self.most_alive.max(self.alive);
        index
    }

    pub(super) fn make_runnable(&mut self, g: usize) -> VirtualG {
        let before = self.gs[g].runnable_since.replace(self.now);
        assert!(before.is_none(), "G{g} was woken twice");
        self.runnable += 1;
        self.entry_for(g)
    }

    pub(super) fn entry_for(&self, g: usize) -> VirtualG {
        VirtualG::new(&self.gs[g].record, self.gs[g].last_processor)
    }

    /// Gives the P to a G whose entry has been claimed.
    pub(super) fn start_running(&mut self, p: usize, g: usize) {
        self.log(|| format!("P{p} runs G{g}"));
        let since = self.gs[g].runnable_since.take();
        let waited = self.time() - since.expect("a live entry stands for a runnable G");
        self.waits.push(waited);
        if self.gs[g].record.priority > 0 {
            self.urgent_waits.push(waited);
        }
        self.runnable -= 1;
        self.report.runs += 1;
        self.spend(self.costs.switch);
        self.resume_on(p, g);
    }

    /// Has `p` go on with `g` at its next turn.
    pub(super) fn resume_on(&mut self, p: usize, g: usize) {
        let before = self.gs[g].last_processor.replace(p);
        self.report.migrations += u64::from(before.is_some_and(|before| before != p));
        self.ps[p].has_acted = false;
        self.proceed(p, Phase::Running(g), Duration::ZERO);
    }

    /// Ends `g`, and returns the G that waits to join it.
    pub(super) fn end(&mut self, g: usize) -> Option<usize> {
        let now = self.instant(self.now);
        let goroutine = &mut self.gs[g];
        goroutine.ended = true;
        (goroutine.cursor, goroutine.children) = Default::default();
        self.alive -= 1;
        let late = goroutine.record.deadline.is_some_and(|due| due < now);
        self.report.missed_deadlines += u64::from(late);
        self.report.elapsed = Duration::from_nanos(self.now);
        goroutine.joiner.take()
    }

    /// Returns the G that gets the permit, if one waits for it.
    pub(super) fn signal(&mut self, semaphore: u32) -> Option<usize> {
        let semaphore = self.semaphores.entry(semaphore).or_default();
        semaphore.permits += u64::from(semaphore.waiters.is_empty());
        semaphore.waiters.pop_front()
    }

    /// True if `g` has its permit at once.
    pub(super) fn wait(&mut self, semaphore: u32, g: usize) -> bool {
        let semaphore = self.semaphores.entry(semaphore).or_default();
        let left = semaphore.permits.checked_sub(1);
        match left {
            Some(left) => semaphore.permits = left,
            None => semaphore.waiters.push_back(g),
        }
        left.is_some()
    }

    /// Removes the timers of `owner` that are due, and returns their Gs.
    pub(super) fn due_timers(&mut self, owner: usize) -> Vec<usize> {
        let now = self.time();
        let due = take_due(&mut self.ps[owner].timers, now);
        let due = due.inspect(|timer| _ = self.timers.remove(timer));
        due.map(|(_, g)| g).collect()
    }

    /// The Gs whose sockets are ready. None while there is a polling M, which will see them.
    pub(super) fn ready_sockets(&mut self) -> Vec<usize> {
        if self.has_polling_m {
            return Vec::new();
        }
        let now = self.time();
        take_due(&mut self.sockets, now).map(|(_, g)| g).collect()
    }

    pub(super) fn note_enqueue(
        &mut self,
        p: Option<usize>,
        g: usize,
        reason: Reason,
        wake: Wake,
        went_global: bool,
    ) {
        self.changes += 1;
        self.log(|| match p {
            Some(p) => format!("P{p} enqueues G{g} ({reason:?}); wake {wake:?}"),
            None => format!("G{g} is enqueued from outside ({reason:?}); wake {wake:?}"),
        });
        if went_global {
            self.use_global();
        }
    }

    pub(super) fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(history) = &mut self.history {
            history.push(format!("{:>12.3} µs  {}", self.now as f64 / 1e3, line()));
        }
    }

    pub(super) fn into_report(mut self) -> Report {
        let worked = || self.ps.iter().map(|p| Duration::from_nanos(p.worked));
        let (working, most) = (worked().sum::<Duration>(), worked().max());
        let any_urgent = !self.urgent_waits.is_empty();
        Report {
            goroutines: self.gs.len() as u64,
            deadlocked: self.alive as u64,
            imbalance: match most.filter(|most| !most.is_zero()) {
                Some(most) => most.div_duration_f64(working) * self.ps.len() as f64,
                None => 1.0,
            },
            working,
            waits: Waits::of(&mut self.waits),
            urgent_waits: any_urgent.then(|| Waits::of(&mut self.urgent_waits)),
            ..self.report
        }
    }
}

fn take_due(deadlines: &mut Deadlines, now: u64) -> impl Iterator<Item = (u64, usize)> {
    deadlines.extract_if(..=(now, usize::MAX), |_| true)
}
