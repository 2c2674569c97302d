//! The model of the core, which the simulator and the conformance kit share.
//!
//! | file | what it models in gmp-core |
//! |---|---|
//! | `world` | the Gs, the Ps and the clock |
//! | `idle` | `protocol::idle` |
//! | `slice` | `sched::slice` |
//! | `search` | `sched::search`, and the `P` and `M` traits |
//! | `execute` | `sched::execute` and `sched::calls` |
//! | here | `sched::machine` and `sched::resize` |
//!
//! `audit` holds the checks. Each P that is held has one event on the agenda,
//! its next turn. A turn takes effect at once, and what it cost decides when the
//! next one comes; other Ps act in between. There is always a thread for a P.

mod audit;
mod execute;
mod idle;
mod search;
mod slice;
mod world;

use std::time::Duration;

use gmp_core::policy::{Policy, Reason, Wake};

pub(crate) use self::audit::Scrutiny;
use self::world::{Event, Phase, World, nanos};
use super::script::Cue;
use super::{Fault, Report, Scenario, Simulation, VirtualG};

pub(crate) struct Driver<Pol: Policy<VirtualG>> {
    policy: Pol,
    locals: Vec<Pol::Local>,
    remotes: Vec<Pol::Remote>,
    world: World,
    scrutiny: Scrutiny,
    /// Spares the audit a walk over all Gs after each event.
    none_starves_until: u64,
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    pub(crate) fn new(policy: Pol, simulation: &Simulation, scrutiny: Scrutiny) -> Self {
        Self {
            policy,
            locals: Vec::new(),
            remotes: Vec::new(),
            world: World::new(simulation, scrutiny.keeps_history),
            scrutiny,
            none_starves_until: 0,
        }
    }

    /// Runs until nothing more can happen, or until the scrutiny's limits.
    pub(crate) fn play(&mut self, scenario: &Scenario) -> Result<(), Fault> {
        self.add_processors(self.world.procs);
        self.world.idle.extend((0..self.world.procs).rev());
        self.policy.resized(self.world.procs);
        // One cue at a time, so that those of one instant keep their order.
        let mut cues = scenario.cues.iter().peekable();
        let mut cue_is_booked = false;
        loop {
            if !std::mem::replace(&mut cue_is_booked, true)
                && let Some((time, _)) = cues.peek()
            {
                self.world.book(nanos(*time), Event::Cue);
            }
            let Some(event) = self.world.advance() else {
                return Ok(());
            };
            match event {
                Event::Turn(p) => self.turn(p)?,
                Event::Alarm => self.end_watch(),
                Event::Unblock(g) => self.unblock(g),
                Event::MonitorPolls => self.poll_for_monitor(),
                Event::Cue => {
                    self.obey(&cues.next().expect("it was booked").1);
                    cue_is_booked = false;
                }
            }
            self.audit()?;
            if self.scrutiny.has_seen_enough(&self.world) {
                return Ok(());
            }
        }
    }

    pub(crate) fn report(self) -> Report {
        self.world.into_report()
    }

    pub(crate) fn events(&self) -> u64 {
        self.world.events
    }

    pub(crate) fn take_history(&mut self) -> Vec<String> {
        self.world.history.take().unwrap_or_default()
    }

    fn turn(&mut self, p: usize) -> Result<(), Fault> {
        match self.world.ps[p].phase {
            Phase::Handed => {
                self.world.log(|| format!("P{p} wakes"));
                self.world.report.wake_ups += 1;
                self.world.acquire(p);
                self.world.ps[p].spinning = true;
                self.find_runnable(p)?;
            }
            Phase::Searching => self.find_runnable(p)?,
            Phase::Found(g) => {
                self.world.settle(p, Some(g));
                self.world.start_running(p, g);
            }
            Phase::Running(g) => self.act(p, g)?,
            Phase::Leaving => self.give_up(p, true)?,
            Phase::Idle | Phase::Retired => unreachable!("nobody holds P{p}"),
        }
        Ok(())
    }

    fn obey(&mut self, cue: &Cue) {
        match cue {
            Cue::Spawn(script) => {
                let g = self.world.create(script);
                self.inject(g, Reason::Spawned);
            }
            Cue::Signal(semaphore) => {
                if let Some(g) = self.world.signal(*semaphore) {
                    self.inject(g, Reason::Woken);
                }
            }
            Cue::Resize(procs) => self.resize(*procs),
        }
    }

    /// Makes the P idle, then looks once more for work that it could take.
    fn give_up(&mut self, p: usize, will_rest: bool) -> Result<(), Fault> {
        let was_spinning = self.world.ps[p].spinning;
        if !self.world.release(p) {
            return Ok(());
        }
        let policy_has_work = self.has_work(p);
        self.world
            .log(|| format!("P{p} goes idle; has_work says {policy_has_work}"));
        self.audit_answer(p, policy_has_work, was_spinning)?;
        let visible = &self.world.ps[..self.world.visible];
        if policy_has_work || visible.iter().any(|peer| peer.next.is_some()) {
            self.world.hand_back(p, will_rest);
        } else if !will_rest && !self.world.watched {
            self.world.wake_any();
        }
        Ok(())
    }

    fn has_work(&self, p: usize) -> bool {
        let (below, rest) = self.remotes[..self.world.visible].split_at(p);
        (self.policy).has_work(&rest[0], below.iter().chain(&rest[1..]))
    }

    /// The thread that watched timers and sockets takes a P for what is due.
    fn end_watch(&mut self) {
        let p = self.world.end_watch();
        for g in self.world.ready_sockets() {
            let entry = self.world.make_runnable(g);
            self.queue(p, entry, Reason::Io);
        }
    }

    fn poll_for_monitor(&mut self) {
        for g in self.world.ready_sockets() {
            self.inject(g, Reason::Io);
        }
    }

    /// The way back from a blocking call: any idle P, else a queue.
    fn unblock(&mut self, g: usize) {
        match self.world.take_idle(self.world.gs[g].last_processor) {
            Some(p) => {
                self.world
                    .log(|| format!("G{g} is back from its call, on P{p}"));
                self.world.acquire(p);
                self.world.seat(p, g);
            }
            None => self.inject(g, Reason::Syscall),
        }
    }

    /// Makes a G runnable on behalf of a thread that holds no P.
    fn inject(&mut self, g: usize, reason: Reason) {
        let entry = self.world.make_runnable(g);
        self.send(entry, reason);
    }

    fn send(&mut self, entry: VirtualG, reason: Reason) {
        match self.enqueue(None, entry, reason) {
            Wake::Nobody => self.world.wake_any(),
            wake => self.world.wake(wake),
        }
    }

    fn enqueue(&mut self, p: Option<usize>, entry: VirtualG, reason: Reason) -> Wake {
        let (g, shared_before) = (entry.index(), self.policy.global_len());
        let local = p.map(|p| &mut self.locals[p]);
        let wake = self.policy.enqueue(local, entry, reason);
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
        self.world.settle(p, None);
        let next = self.world.ps[p].next.take().map(|(entry, _)| entry);
        let evicted = self.policy.evict(&mut self.locals[p]);
        self.world
            .log(|| format!("P{p} is removed; evict returns {evicted:?}"));
        for entry in next.into_iter().chain(evicted) {
            self.send(entry, Reason::Evicted);
        }
        self.world.retire(p);
    }

    /// Whether the monitor has asked for the P by now.
    fn is_asked(&self, p: usize) -> bool {
        self.slice_left(p).is_zero() || p >= self.world.procs
    }

    fn slice_left(&self, p: usize) -> Duration {
        let used = self.world.time() - self.world.ps[p].slice_began.min(self.world.time());
        (self.policy.time_slice()).saturating_sub(Duration::from_nanos(used))
    }
}
