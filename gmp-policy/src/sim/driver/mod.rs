//! The model of the core, which the simulator and the conformance kit share.
//!
//! | file | what it models | Go's names |
//! |---|---|---|
//! | here | the scheduling loop, giving up a P, and resizing | `schedule`, `handoffp`, `procresize` |
//! | `search` | one search for a G, and the `P` and `M` traits | `findRunnable` |
//! | `execute` | what a G does, and who gets its P when it stops | `execute`, `gopark`, `goready` |
//! | `playback` | the same for a recorded program, with its locks and channels | |
//! | `idle` | idle Ps, spinners, the polling M and wake-ups | `wakep`, `startm` |
//! | `runs` | telling the policy of each run, and charging a group | |
//! | `monitor` | slices that end, preemption, hogs and blocked threads | `sysmon`, `retake` |
//! | `view` | the `Processors` trait | |
//! | `slice` | a P's time slice | `inheritTime` |
//! | `world` | the Ps and the clock | |
//! | `goroutines`, `groups`, `settings` | the Gs, their groups, and the policy's fixed answers | |
//!
//! `audit` holds the checks on the policy, and `claims` those that are judged at the end.
//!
//! This is a discrete-event simulation. Each P that a thread holds has one event in the event
//! queue: its next turn. A turn takes effect at once, and what it cost decides when the next one
//! comes, so other Ps act in between. There is always a thread for a P.

mod audit;
mod claims;
mod execute;
mod goroutines;
mod groups;
mod idle;
mod monitor;
mod playback;
mod runs;
mod search;
mod settings;
mod slice;
mod view;
mod world;

use std::time::Duration;

use gmp_core::policy::{Policy, Reason, StartReason, Wake};

pub(crate) use self::audit::AuditOptions;
pub(crate) use self::claims::Claim;
use self::claims::Span;
use self::groups::ROOT;
use self::settings::Settings;
use self::view::View;
use self::world::{Event, Phase, World, nanos};
use super::script::Input;
use super::{Fault, Report, Scenario, Simulation, VirtualG};

pub(crate) struct Driver<Pol: Policy<VirtualG>> {
    policy: Pol,
    locals: Vec<Pol::Local>,
    remotes: Vec<Pol::Remote>,
    world: World,
    audit_options: AuditOptions,
    /// Spares the audit a walk over all Gs after each event.
    none_starves_until: u64,
    /// What a claim is judged by, once its time has come.
    span: Option<Span>,
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    pub(crate) fn new(policy: Pol, simulation: &Simulation, audit_options: AuditOptions) -> Self {
        let settings = Settings::of(&policy);
        Self {
            policy,
            locals: Vec::new(),
            remotes: Vec::new(),
            world: World::new(simulation, settings, audit_options.keeps_history),
            audit_options,
            none_starves_until: 0,
            span: None,
        }
    }

    /// Runs until nothing more can happen, the scenario stops, or a limit of the audit is reached.
    pub(crate) fn play(&mut self, scenario: &Scenario) -> Result<(), Fault> {
        self.add_processors(self.world.procs);
        self.world.idle.extend((0..self.world.procs).rev());
        self.policy.resized(self.world.procs);
        // Ties in the event queue are broken at random. So only one of the scenario's inputs is in
        // it at a time, and those of one instant keep their order.
        let mut inputs = scenario.inputs.iter().peekable();
        let mut input_is_scheduled = false;
        loop {
            if !std::mem::replace(&mut input_is_scheduled, true)
                && let Some((time, _)) = inputs.peek()
            {
                self.world.schedule(nanos(*time), Event::Input);
            }
            let Some(event) = self.world.advance() else {
                if self.force_a_wait() {
                    continue;
                }
                return Ok(());
            };
            match event {
                Event::Turn(p, _) => self.turn(p)?,
                Event::PollerWakes => self.end_poll(),
                Event::Unblock(g) => self.unblock(g),
                Event::MonitorPolls => self.poll_for_monitor(),
                Event::MonitorLooks => self.look_for_monitor(),
                Event::Outside(actor) => self.act_outside(actor),
                Event::Input => {
                    match &inputs.next().expect("it was scheduled").1 {
                        Input::Spawn(script) => {
                            let g = self.world.create(script, ROOT);
                            self.inject(g, Reason::Spawned);
                        }
                        Input::Signal(semaphore) => self.signal_from_outside(*semaphore),
                        Input::Resize(procs) => self.resize(*procs),
                        Input::Stop => {
                            self.world.stop();
                            return self.audit_stop();
                        }
                    }
                    input_is_scheduled = false;
                }
            }
            self.audit()?;
            if self.audit_options.limit_is_reached(&self.world) {
                return Ok(());
            }
        }
    }

    pub(crate) fn report(self) -> Report {
        self.world.into_report()
    }

    pub(crate) fn stands_still_at(&self) -> Option<Duration> {
        let stands_still = self.audit_options.time_stands_still(&self.world);
        stands_still.then(|| Duration::from_nanos(self.world.now))
    }

    pub(crate) fn events(&self) -> u64 {
        self.world.events
    }

    /// By how much a claim about time was broken: 0.5 if by half of what it allows, and else 0.
    pub(crate) fn excess(&self) -> f64 {
        self.span.as_ref().map_or(0.0, |span| span.excess)
    }

    pub(crate) fn take_history(&mut self) -> Vec<String> {
        self.world.history.take().unwrap_or_default()
    }

    /// Does the next thing that the thread which holds `p` would do.
    fn turn(&mut self, p: usize) -> Result<(), Fault> {
        match self.world.ps[p].phase {
            Phase::Pending => {
                self.world.log(|| format!("P{p} wakes"));
                self.world.report.wake_ups += 1;
                self.world.acquire(p);
                self.world.ps[p].spinning = true;
                self.find_runnable(p)?;
            }
            Phase::Searching => self.find_runnable(p)?,
            Phase::Found(g) => {
                // The time in which the P had no work is not this G's.
                if self.world.ps[p].spinning {
                    self.pause_clock(p);
                }
                self.world.send_pending_wake(p, Some(g));
                self.execute(p, g);
            }
            Phase::Running(g) => self.act(p, g)?,
            Phase::Blocked(g, until) => self.look_at_blocked(p, g, until)?,
            Phase::Withheld(g) => self.queue_suspended(p, g)?,
            Phase::Leaving => self.give_up(p, true)?,
            Phase::Idle | Phase::Retired => unreachable!("nobody holds P{p}"),
        }
        Ok(())
    }

    fn signal_from_outside(&mut self, semaphore: u32) {
        if let Some(g) = self.world.signal(semaphore) {
            self.inject(g, Reason::Woken);
        }
    }

    /// Makes the P idle, then looks once more for work that it could take. Whoever queued a G
    /// during the search woke nobody if this thread was a spinner, so without that look the G
    /// would be stranded. `will_park` is false if the thread goes on into a blocking call, or is
    /// the monitor's.
    fn give_up(&mut self, p: usize, will_park: bool) -> Result<(), Fault> {
        self.pause_clock(p);
        let was_spinning = self.world.ps[p].spinning;
        if !self.world.release(p) {
            return Ok(());
        }
        let policy_has_work = self.has_work(p);
        self.world
            .log(|| format!("P{p} goes idle; has_work says {policy_has_work}"));
        let throttled_until = (!policy_has_work)
            .then(|| self.throttled_until(p))
            .flatten();
        if let Some(time) = throttled_until {
            let time = Duration::from_nanos(time);
            self.world.log(|| format!("throttled_until says {time:?}"));
        }
        let is_due = throttled_until.is_some_and(|time| time <= self.world.time());
        if let Some(time) = throttled_until.filter(|&time| !is_due && time != u64::MAX) {
            self.world.set_alarm(p, time);
        }
        if !policy_has_work && !is_due {
            self.audit_no_work(p, throttled_until)?;
        }
        self.audit_fruitless(p, was_spinning, policy_has_work, throttled_until.is_some())?;
        if policy_has_work || is_due || self.world.any_run_next() {
            self.world.restart(p, will_park);
        } else if !will_park && !self.world.has_polling_m {
            // This thread will not wait for timers and sockets, so another has to.
            self.world.wake_any();
        }
        Ok(())
    }

    fn has_work(&self, p: usize) -> bool {
        let (below, rest) = self.remotes[..self.world.visible].split_at(p);
        self.policy
            .has_work(&rest[0], below.iter().chain(&rest[1..]))
    }

    fn throttled_until(&self, p: usize) -> Option<u64> {
        let (below, rest) = self.remotes[..self.world.visible].split_at(p);
        let peers = below.iter().chain(&rest[1..]);
        Some(
            self.world
                .time_of(self.policy.throttled_until(&rest[0], peers)?),
        )
    }

    /// The polling M takes a P for what is due.
    fn end_poll(&mut self) {
        let p = self.world.end_poll();
        for g in self.world.ready_sockets() {
            let entry = self.world.make_runnable(g);
            self.queue(p, entry, Reason::Io);
        }
    }

    /// The way back from a blocking call: any idle P, else a queue.
    fn unblock(&mut self, g: usize) {
        match self.world.take_idle(self.world.gs[g].last_processor) {
            Some(p) => {
                self.world
                    .log(|| format!("G{g} is back from its call, on P{p}"));
                self.world.acquire(p);
                self.start_run(p, g, StartReason::Regained);
                self.world.proceed(p, Phase::Running(g), Duration::ZERO);
            }
            None => self.inject(g, Reason::Syscall),
        }
    }

    /// Makes a G runnable on behalf of a thread that holds no P.
    fn inject(&mut self, g: usize, reason: Reason) {
        let entry = self.world.make_runnable(g);
        self.send(entry, reason);
    }

    /// Queues an entry from outside any P, and wakes a P for it.
    fn send(&mut self, entry: VirtualG, reason: Reason) {
        match self.enqueue(None, entry, reason) {
            Wake::Nobody => self.world.wake_any(),
            wake => self.world.wake(wake),
        }
    }

    fn enqueue(&mut self, p: Option<usize>, entry: VirtualG, reason: Reason) -> Wake {
        let (g, shared_before) = (entry.index(), self.policy.global_len());
        let local = p.map(|p| &mut self.locals[p]);
        let view = View::new(p, &self.remotes, &mut self.world);
        let wake = self.policy.enqueue_with(local, entry, reason, &&view);
        let went_global = self.policy.global_len() > shared_before;
        self.world.note_enqueue(p, g, reason, wake, went_global);
        wake
    }

    fn add_processors(&mut self, procs: usize) {
        for id in self.locals.len()..procs {
            let (local, remote) = self.policy.add_processor(id);
            self.locals.push(local);
            self.remotes.push(remote);
            self.world.ps.push(Default::default());
        }
    }

    fn resize(&mut self, procs: usize) {
        if procs != self.world.procs {
            self.world
                .log(|| format!("the number of Ps is set to {procs}"));
            self.add_processors(procs);
            self.policy.resized(procs);
            self.world.resize(procs);
        }
    }

    /// Moves all that a surplus P holds to the others.
    fn retire(&mut self, p: usize) {
        self.pause_clock(p);
        self.world.send_pending_wake(p, None);
        let next = self.world.ps[p].next.take().map(|(entry, _)| entry);
        let evicted = self.policy.evict(&mut self.locals[p]);
        self.world
            .log(|| format!("P{p} is removed; evict returns {evicted:?}"));
        for entry in next.into_iter().chain(evicted) {
            self.send(entry, Reason::Evicted);
        }
        self.world.retire(p);
    }
}
