//! The turns of a recorded goroutine on its P, and those of a recorded thread outside the runtime.

use std::time::Duration;

use gmp_core::policy::{Policy, Reason, StopReason};
use gmp_core::steplog::Checkpoints;

use super::path::State;
use super::{Playback, Request, SPINS, Stage};
use crate::sim::driver::Driver;
use crate::sim::driver::world::{Event, Phase, World};
use crate::sim::program::{NONE, Op, Origin, Step};
use crate::sim::script::{Cursor, Pause, Work};
use crate::sim::{Fault, Prediction, Program, Scenario, Simulation, VirtualG};

impl World {
    fn playback(&mut self) -> &mut Playback {
        self.playback.as_mut().expect("a program is being played")
    }

    /// Makes the virtual G of `actor`.
    fn create_recorded(&mut self, actor: u32, deadline: Option<Duration>) -> usize {
        let now = self.time();
        let playback = self.playback.as_ref().expect("a program is being played");
        let recorded = &playback.program.actors[actor as usize];
        let group = playback.program.groups[recorded.group as usize].as_ref();
        let group = self.groups.index_of(group);
        let g = self.create_with(Cursor::default(), recorded.priority, deadline, group);
        let playback = self.playback();
        playback
            .actors
            .resize(playback.actors.len().max(g + 1), NONE);
        playback.actors[g] = actor;
        let player = playback.player(actor);
        (player.g, player.born_at) = (g as u32, now);
        g
    }

    /// `waker` has spawned or woken `actor`, on a P or from outside. Returns the G to be queued; a
    /// thread goes on by itself.
    fn pass_chain(&mut self, waker: u32, p: Option<usize>, actor: u32) -> Option<usize> {
        let now = self.time();
        let playback = self.playback();
        playback.spend(waker, State::Running, now);
        playback.player(actor).chain = playback.player(waker).chain;
        p.inspect(|&p| playback.runs.wake(actor, p, now));
        self.resume(actor)
    }

    fn resume(&mut self, actor: u32) -> Option<usize> {
        let g = self.playback().player(actor).g;
        if g == NONE {
            self.schedule(self.after(self.costs.wake_latency), Event::Outside(actor));
        }
        (g != NONE).then_some(g as usize)
    }

    /// The next G that the last step of `waker` has let go on.
    fn next_woken(&mut self, waker: u32, p: Option<usize>) -> Option<usize> {
        loop {
            let now = self.time();
            let actor = self.playback().take_woken(now)?;
            if let Some(g) = self.pass_chain(waker, p, actor) {
                return Some(g);
            }
        }
    }
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    pub(crate) fn replay(
        mut self,
        program: &Program,
        simulation: &Simulation,
    ) -> Result<Prediction, Fault> {
        self.world.playback = Some(Box::new(Playback::new(program, simulation)));
        for (actor, index) in program.0.actors.iter().zip(0..) {
            let first = program.0.steps.get(actor.first_step as usize);
            match (actor.origin, first) {
                (Origin::Thread, _) => self.world.schedule(0, Event::Outside(index)),
                (Origin::Unknown, Some(step)) => {
                    let first_seen = step.at.saturating_sub(step.burst);
                    self.world.schedule(first_seen, Event::Outside(index));
                }
                _ => {}
            }
        }
        self.play(&Scenario::default())?;
        let playback = self.world.playback.take().expect("it was put there above");
        Ok(playback.into_prediction(self.report()))
    }

    /// Nothing more can happen. Returns whether forcing a wait has changed that.
    pub(in crate::sim::driver) fn force_a_wait(&mut self) -> bool {
        let now = self.world.time();
        let Some(actor) = self.world.playback.as_mut().and_then(|it| it.force(now)) else {
            return false;
        };
        if let Some(g) = self.world.resume(actor) {
            self.inject(g, Reason::Woken);
        }
        true
    }

    /// Does the next thing that `g`, which runs on `p`, was recorded to do.
    pub(in crate::sim::driver) fn act_recorded(&mut self, p: usize, g: usize) -> Result<(), Fault> {
        let playback = self.world.playback();
        let actor = playback.actors[g];
        let Some(step) = playback.step_of(actor) else {
            self.end_recorded(p, g, actor);
            return Ok(());
        };
        if playback.player(actor).stage == Stage::BeforeBurst {
            playback.player(actor).stage = Stage::Action(SPINS);
            let working = &mut playback.tally(actor).working;
            *working = working.saturating_add(step.burst);
            let kind = match step.checkpoints {
                Checkpoints::Seen => Work::WithCheckpoints,
                _ => Work::Hog,
            };
            self.world.gs[g].work_left = (kind, Duration::from_nanos(step.burst));
        }
        let is_first_try = self.world.playback().player(actor).stage == Stage::Action(SPINS);
        let (kind, left) = self.world.gs[g].work_left;
        if !left.is_zero() {
            if !self.preempt(p, g, kind == Work::Hog) {
                self.world.compute(p, g, kind, left);
            }
        } else if !(is_first_try && is_checkpoint(step.op) && self.preempt(p, g, false)) {
            if is_first_try && !matches!(step.op, Op::Compute) {
                self.world.spend(self.world.costs.call);
            }
            self.world.ps[p].has_acted = true;
            let now = self.world.time();
            let request = self.world.playback().perform(actor, now);
            return self.grant(p, g, &step, request);
        }
        Ok(())
    }

    fn grant(&mut self, p: usize, g: usize, step: &Step, request: Request) -> Result<(), Fault> {
        let (now, playback) = (self.world.time(), self.world.playback());
        let actor = playback.actors[g];
        match request {
            Request::Nothing if step.is_exit() && step.next == NONE => {
                self.end_recorded(p, g, actor)
            }
            Request::Nothing => {
                while let Some(woken) = self.world.next_woken(actor, Some(p)) {
                    self.ready(p, woken, Reason::Woken);
                }
                self.go_on(p, g);
            }
            Request::Spin => {
                let pause = self.world.costs.spin;
                self.world.proceed(p, Phase::Running(g), pause);
            }
            Request::Park(why) => {
                playback.runs.stop(p, why, now);
                self.park(p, g);
            }
            Request::Join(child) => {
                playback.runs.stop(p, "join", now);
                match playback.player(child).g {
                    NONE => self.park(p, g),
                    child => self.park_for(p, g, child as usize),
                }
            }
            Request::Spawn(child, deadline) => {
                let new = self.world.create_recorded(child, deadline);
                self.world.pass_chain(actor, Some(p), child);
                self.ready(p, new, Reason::Spawned);
                self.go_on(p, g);
            }
            Request::Yield => self.requeue(p, g, StopReason::Yielded),
            Request::Pause(_, due) if due <= now => self.go_on(p, g),
            Request::Pause(state, due) => {
                let (pause, why) = match state {
                    State::Network => (Pause::Io, "network"),
                    _ => (Pause::Sleep, "sleep"),
                };
                playback.runs.stop(p, why, now);
                return self.pause_recorded(p, g, pause, state, due);
            }
            Request::Block { hands_off, until } => {
                let pause = if hands_off {
                    Pause::Block
                } else {
                    Pause::BlockUnannounced
                };
                return self.pause_recorded(p, g, pause, State::Blocked, until);
            }
            Request::SetGroup(group) => {
                playback.player(actor).group = group;
                let group = playback.program.groups[group as usize].clone();
                self.set_group(p, g, group.as_ref());
            }
            Request::SetPriority(priority) => self.set_priority(p, g, priority),
        }
        Ok(())
    }

    fn pause_recorded(
        &mut self,
        p: usize,
        g: usize,
        pause: Pause,
        state: State,
        until: u64,
    ) -> Result<(), Fault> {
        let (now, playback) = (self.world.time(), self.world.playback());
        let actor = playback.actors[g];
        playback.spend(actor, State::Running, now);
        playback.spend(actor, state, until);
        self.pause(p, g, pause, Duration::from_nanos(until - now))
    }

    /// The first G that its exit wakes is its joiner, which may inherit the slice.
    fn end_recorded(&mut self, p: usize, g: usize, actor: u32) {
        let (now, playback) = (self.world.time(), self.world.playback());
        playback.spend(actor, State::Running, now);
        let player = playback.player(actor);
        let (chain, lifetime) = (player.chain, now.saturating_sub(player.born_at));
        (player.g, playback.last_chain) = (NONE, chain);
        playback.tally(actor).lifetimes.push(lifetime);

        self.world.gs[g].joiner = self.world.next_woken(actor, Some(p));
        while let Some(woken) = self.world.next_woken(actor, Some(p)) {
            self.ready(p, woken, Reason::Woken);
        }
        self.end(p, g);
        self.world.free_gs.push(g);
    }

    /// The turn of a thread, or the arrival of a goroutine whose spawn was not recorded.
    pub(in crate::sim::driver) fn act_outside(&mut self, actor: u32) {
        let (now, playback) = (self.world.time(), self.world.playback());
        playback.spend(actor, State::Sleeping, now);
        if playback.program.actors[actor as usize].origin != Origin::Thread {
            let g = self.world.create_recorded(actor, None);
            return self.inject(g, Reason::Spawned);
        }
        let Some(step) = playback.step_of(actor) else {
            return;
        };
        let next_turn = if playback.player(actor).stage == Stage::BeforeBurst {
            playback.player(actor).stage = Stage::Action(0);
            now.saturating_add(step.burst)
        } else {
            match playback.perform(actor, now) {
                Request::Park(_) | Request::Join(_) => return,
                Request::Pause(_, until) | Request::Block { until, .. } => until.max(now),
                Request::Spawn(child, deadline) => {
                    let g = self.world.create_recorded(child, deadline);
                    self.world.pass_chain(actor, None, child);
                    self.inject(g, Reason::Spawned);
                    now
                }
                _ => now,
            }
        };
        while let Some(woken) = self.world.next_woken(actor, None) {
            self.inject(woken, Reason::Woken);
        }
        self.world.schedule(next_turn, Event::Outside(actor));
    }
}

/// Whether gmp looks for a request to yield as it begins this. It never does on the way out of a lock.
fn is_checkpoint(op: Op) -> bool {
    use Op::{Acquire, Block, Lock, Receive, Send, Spawn};
    matches!(
        op,
        Spawn { .. } | Block(..) | Lock { .. } | Send { .. } | Receive(_) | Acquire { .. }
    )
}
