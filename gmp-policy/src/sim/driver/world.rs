//! All that the model knows apart from the policy: Gs, Ps, the clock and the counts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::time::{Duration, Instant};

use gmp_core::policy::{Reason, Wake};

use super::audit::Suspicions;
use super::goroutines::{Goroutine, Semaphore};
use super::groups::Groups;
use super::idle::PendingWake;
use super::monitor::Stretch;
use super::playback::Playback;
use super::runs::{Run, RunClock};
use super::settings::Settings;
use super::slice::Slice;
use crate::sim::entry::FirstFault;
use crate::sim::{Check, Costs, Fault, Report, Simulation, VirtualG, Waits};

/// Virtual time counts nanoseconds, and stops after some 584 years.
pub(super) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    /// The thread that holds this P acts, unless the P's count of turns has moved on from this one.
    Turn(usize, u64),
    /// The timer or socket that the polling M waits for is due.
    PollerWakes,
    /// This G's blocking call returns.
    Unblock(usize),
    /// The monitor polls the network, since no P has.
    MonitorPolls,
    /// The monitor finds a timer or a socket due, for a policy that preempts.
    MonitorLooks,
    /// The scenario's next input arrives.
    Input,
    /// This actor of a recorded program acts, without a P.
    Outside(u32),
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
    /// The thread of this G is asleep in the kernel until this time, and the monitor looks at it.
    Blocked(usize, u64),
    /// It has been taken from this hog, and waits for that to be queued.
    Withheld(usize),
    /// Its search found nothing, and is being paid for.
    Leaving,
    Retired,
}

/// A P, and the thread that holds it.
#[derive(Default)]
pub(super) struct Processor {
    pub(super) phase: Phase,
    pub(super) next_turn: u64,
    /// How often that has been set. Only the last of those events counts.
    turns: u64,
    /// Its runnext, and why that G is runnable.
    pub(super) next: Option<(VirtualG, Reason)>,
    /// How often runnext has been filled.
    pub(super) fills: u64,
    /// The sum of that over the busy peers, at its last search that found nothing.
    pub(super) peer_fills: u64,
    pub(super) slice: Slice,
    pub(super) run: Option<Run>,
    pub(super) clock: RunClock,
    pub(super) stretch: Option<Stretch>,
    /// When the policy first asked it to stop its G and search.
    pub(super) preempt_requested_at: Option<u64>,
    /// Its G has done something since it got the P, and so may be preempted.
    pub(super) has_acted: bool,
    pub(super) spinning: bool,
    pub(super) pending_wake: PendingWake,
    /// Entries that have gone stale since the last sweep, and those that it kept.
    pub(super) gone_stale: usize,
    pub(super) kept_by_sweep: usize,
    pub(super) timers: Deadlines,
    /// When it must search again, because the policy holds a G back until then.
    pub(super) alarm: Option<u64>,
    /// The nanoseconds that Gs have computed on it.
    pub(super) worked: u64,
    pub(super) suspicions: Suspicions,
}

/// Gs, or for alarms Ps, by the time when they are due.
pub(super) type Deadlines = BTreeSet<(u64, usize)>;

pub(super) struct World {
    pub(super) costs: Costs,
    pub(super) settings: Settings,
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
    /// Places in `gs` to be used again. Only a replay frees any, since a script may join a G late.
    pub(super) free_gs: Vec<usize>,
    pub(super) runnable: usize,
    pub(super) alive: usize,
    pub(super) most_alive: usize,
    pub(super) groups: Groups,
    pub(super) first_fault: FirstFault,
    /// The timers of all Ps together.
    pub(super) timers: Deadlines,
    /// The round in which the monitor learns of the earliest of them.
    pub(super) timer_is_known_at: u64,
    pub(super) sockets: Deadlines,
    pub(super) alarms: Deadlines,
    pub(super) semaphores: HashMap<u32, Semaphore>,
    /// The recorded program that the Gs follow, in place of scripts.
    pub(super) playback: Option<Box<Playback>>,

    pub(super) events: u64,
    /// How many of them there have been since the clock last moved.
    pub(super) events_at_once: u64,
    /// Grows whenever an entry goes into the policy or comes out.
    pub(super) changes: u64,
    pub(super) report: Report,
    pub(super) urgent_waits: Vec<u64>,
    pub(super) urgent_latencies: Vec<u64>,
    pub(super) history: Option<Vec<String>>,
}

impl World {
    pub(super) fn new(simulation: &Simulation, settings: Settings, keeps_history: bool) -> Self {
        Self {
            costs: simulation.costs,
            settings,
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
            free_gs: Vec::new(),
            runnable: 0,
            alive: 0,
            most_alive: 0,
            groups: Groups::new(),
            first_fault: FirstFault::default(),
            timers: Deadlines::new(),
            timer_is_known_at: 0,
            sockets: Deadlines::new(),
            alarms: Deadlines::new(),
            semaphores: HashMap::new(),
            playback: None,
            events: 0,
            events_at_once: 0,
            changes: 0,
            report: Report::default(),
            urgent_waits: Vec::new(),
            urgent_latencies: Vec::new(),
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

    /// The reverse of `instant`.
    pub(super) fn time_of(&self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.epoch))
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
        (self.ps[p].phase, self.ps[p].stretch) = (phase, None);
        self.set_turn(p, self.after(delay));
    }

    pub(super) fn set_turn(&mut self, p: usize, time: u64) {
        self.ps[p].next_turn = time;
        self.ps[p].turns += 1;
        self.schedule(time, Event::Turn(p, self.ps[p].turns));
    }

    /// Moves the clock to the next event.
    pub(super) fn advance(&mut self) -> Option<Event> {
        while let Some(&Reverse((_, _, Event::Turn(p, turns)))) = self.event_queue.peek()
            && turns != self.ps[p].turns
        {
            self.event_queue.pop();
        }
        let scheduled = self.event_queue.peek().map(|Reverse((time, ..))| *time);
        // The first needs an idle P and the second none, so there is at most one of them.
        let poller = self.next_poller_wake().map(|due| (due, Event::PollerWakes));
        let unscheduled = poller.or_else(|| Some((self.next_monitor_look()?, Event::MonitorLooks)));
        let (time, event) = match unscheduled {
            Some((due, event)) if scheduled.is_none_or(|scheduled| due < scheduled) => (due, event),
            _ => self
                .event_queue
                .pop()
                .map(|Reverse((time, _, event))| (time, event))?,
        };
        self.events_at_once = if time > self.now {
            0
        } else {
            self.events_at_once + 1
        };
        (self.now, self.spent) = (self.now.max(time), 0);
        self.events += 1;
        Some(event)
    }

    /// Removes the timers of `owner` that are due, and returns their Gs. If its alarm is due, it is
    /// woken.
    pub(super) fn due_timers(&mut self, owner: usize) -> Vec<usize> {
        let now = self.time();
        if self.ps[owner].alarm.is_some_and(|alarm| alarm <= now) {
            self.log(|| format!("the alarm of P{owner} is due"));
            self.take_alarm(owner);
            self.wake(Wake::Processor(owner));
        }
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
        if let Wake::Preempt(victim) = wake {
            self.note_preemption(victim, g);
        }
    }

    /// Ends the simulation after this event.
    pub(super) fn fail(&self, check: Check, detail: String) {
        self.first_fault.get_or_init(|| Fault { check, detail });
    }

    /// Takes back the work that would be done after now, and counts the waits that are not over.
    pub(super) fn stop(&mut self) {
        for p in 0..self.ps.len() {
            self.cut_stretch(p, self.now);
        }
        self.count_open_waits();
        self.report.elapsed = Duration::from_nanos(self.now);
        self.report.unfinished = self.alive as u64;
    }

    pub(super) fn log(&mut self, line: impl FnOnce() -> String) {
        if let Some(history) = &mut self.history {
            history.push(format!("{:>12.3} µs  {}", self.now as f64 / 1e3, line()));
        }
    }

    pub(super) fn into_report(mut self) -> Report {
        for (group, cpu_time) in self.cpu_times().into_iter().enumerate() {
            self.groups[group].cpu_time = cpu_time;
        }
        let (groups, waits) = self.groups.into_reports();
        let worked = || self.ps.iter().map(|p| Duration::from_nanos(p.worked));
        let (working, most) = (worked().sum::<Duration>(), worked().max());
        let if_any = |waits: &mut [u64]| (!waits.is_empty()).then(|| Waits::of(waits));
        Report {
            deadlocked: self.alive as u64 - self.report.unfinished,
            imbalance: match most.filter(|most| !most.is_zero()) {
                Some(most) => most.div_duration_f64(working) * self.ps.len() as f64,
                None => 1.0,
            },
            working,
            waits,
            urgent_waits: if_any(&mut self.urgent_waits),
            urgent_latency: if_any(&mut self.urgent_latencies),
            groups,
            ..self.report
        }
    }
}

fn take_due(deadlines: &mut Deadlines, now: u64) -> impl Iterator<Item = (u64, usize)> {
    deadlines.extract_if(..=(now, usize::MAX), |_| true)
}
