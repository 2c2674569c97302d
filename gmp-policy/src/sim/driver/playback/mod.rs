//! Plays a recorded [`Program`] in place of scripts.
//!
//! | file | what it holds |
//! |---|---|
//! | here | where each actor is in its steps, and what a step does to the others |
//! | `act` | what it does to the Ps: the same calls of the driver that a script makes |
//! | `objects` | locks, channels, semaphores and events |
//! | `path`, `usage` | the critical path; the figures for each site, and the timeline |
//!
//! # Why a replay never deadlocks
//!
//! There are two kinds of wait. One for an *event* (a join, a wait group, a closed channel, a
//! wake-up) depends on particular steps, all of which were recorded before it. One for a lock, a
//! channel or a semaphore depends on no step: whoever comes first is served, or the order that one P
//! gave them would be forced on many.
//!
//! The second kind can come out so that nothing more can happen, where the program would have gone
//! another way: a `try_lock` would have failed, or a `select` taken another arm. The wait that was
//! recorded first is then *forced*: it goes through. So each step is done in the end, whatever the
//! file holds. That wait is the earliest step not yet done, so it is not one for an event, and no
//! goroutine ever goes on before what it has joined or awaited.
//!
//! The workers of a pool take each other's places: the nth to come to their channel goes on with the
//! nth turn that was recorded there. None of those turns is left without a worker, since each of the
//! first n follows a step that was recorded before it.

mod act;
mod objects;
mod path;
mod usage;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use gmp_core::policy::StopReason;

use self::objects::{Objects, Woken};
use self::path::{Chain, Chains, State};
use self::usage::{Runs, Tallies, Tally};
use crate::sim::program::{Event, Linked, NONE, Op, Step};
use crate::sim::{Network, Prediction, Program, Report, Simulation};

/// How often gmp's mutex looks again at a taken lock before it parks.
const SPINS: u8 = 4;

pub(super) struct Playback {
    program: Arc<Linked>,
    network: Network,
    /// One for each actor.
    players: Vec<Player>,
    /// The actor that each virtual G plays.
    actors: Vec<u32>,
    objects: Objects,
    /// How many turns each pool has taken.
    turns: Vec<usize>,
    /// When each actor's last tick was due.
    ticks: HashMap<u32, i128>,
    /// The step and the actor of each wait for an object.
    parked: BTreeSet<(u32, u32)>,
    forced_waits: u64,
    forced_time: u64,
    chains: Chains,
    /// That of the goroutine that has ended last.
    last_chain: Chain,
    tallies: Tallies,
    runs: Runs,
}

/// Where an actor is.
struct Player {
    step: u32,
    stage: Stage,
    /// Its virtual G, while it has one.
    g: u32,
    group: u32,
    chain: Chain,
    born_at: u64,
    /// When it first parked in this step.
    waits_since: u64,
}

/// How far an actor is in its step.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    BeforeBurst,
    /// The burst has been begun. Afterwards it does the action, or if that is a lock that is taken,
    /// spins for this many more looks.
    Action(u8),
    Parked,
    /// It has been woken to try for its lock again.
    Competing,
    Done,
}

/// What a step asks of the scheduler.
enum Request {
    Nothing,
    Spin,
    Park(&'static str),
    /// A park for this actor, which may not have started.
    Join(u32),
    Spawn(u32, Option<Duration>),
    Yield,
    /// A wait until this time.
    Pause(State, u64),
    /// A blocking call until this time, which gives up its P at once or not.
    Block {
        hands_off: bool,
        until: u64,
    },
    SetGroup(u32),
    SetPriority(i32),
}

impl Playback {
    pub(super) fn new(program: &Program, simulation: &Simulation) -> Self {
        let program = Arc::clone(&program.0);
        let players = program.actors.iter().map(|actor| Player {
            step: actor.first_step,
            stage: Stage::BeforeBurst,
            g: NONE,
            group: actor.group,
            chain: Chain::default(),
            born_at: 0,
            waits_since: 0,
        });
        Self {
            network: simulation.network,
            players: players.collect(),
            actors: Vec::new(),
            objects: Objects::new(&program),
            turns: vec![0; program.pools.len()],
            ticks: HashMap::new(),
            parked: BTreeSet::new(),
            forced_waits: 0,
            forced_time: 0,
            chains: Chains::new(),
            last_chain: Chain::default(),
            tallies: Tallies::default(),
            runs: Runs::new(simulation.timeline, simulation.procs),
            program,
        }
    }

    fn player(&mut self, actor: u32) -> &mut Player {
        &mut self.players[actor as usize]
    }

    fn tally(&mut self, actor: u32) -> &mut Tally {
        let site = self.program.actors[actor as usize].site;
        self.tallies.of(site, self.players[actor as usize].group)
    }

    /// Says that `actor` has been in `state`, or will be, until that time.
    fn spend(&mut self, actor: u32, state: State, until: u64) {
        let chain = &mut self.players[actor as usize].chain;
        self.chains.extend(chain, actor, state, until);
    }

    /// The step that `actor` is at, once it has left one that is done. `None` after its last.
    fn step_of(&mut self, actor: u32) -> Option<Step> {
        let player = &mut self.players[actor as usize];
        if player.stage == Stage::Done {
            player.step = self.program.steps[player.step as usize].next;
            player.stage = Stage::BeforeBurst;
        }
        self.program.steps.get(player.step as usize).copied()
    }

    /// Does the action of the step that `actor` is at.
    fn perform(&mut self, actor: u32, now: u64) -> Request {
        let player = &mut self.players[actor as usize];
        let mut step = &self.program.steps[player.step as usize];
        if let Some(taken) = self.turns.get_mut(step.pool as usize) {
            player.step = self.program.pools[step.pool as usize][*taken];
            step = &self.program.steps[player.step as usize];
            *taken += 1;
        }
        let (step, stage) = (*step, std::mem::replace(&mut player.stage, Stage::Done));
        match step.op {
            Op::Compute | Op::Create(_) => Request::Nothing,
            Op::Spawn { child, deadline } => {
                let deadline = (deadline != u64::MAX).then(|| Duration::from_nanos(deadline));
                Request::Spawn(child, deadline)
            }
            Op::Yield => Request::Yield,
            Op::Sleep(time) => Request::Pause(State::Sleeping, now.saturating_add(time)),
            Op::Tick { is_first, after } => {
                let due = self.ticks.entry(step.actor).or_insert(now.into());
                *due = if is_first { now.into() } else { *due } + i128::from(after);
                Request::Pause(State::Sleeping, (*due).clamp(0, u64::MAX.into()) as u64)
            }
            Op::Network(time) => match self.network {
                // A socket that is ready at once is still found only by a poll.
                Network::ClosedLoop => {
                    Request::Pause(State::Network, now.saturating_add(time.max(1)))
                }
                Network::OpenLoop => Request::Pause(State::Network, step.at),
            },
            Op::Block(call, time) => Request::Block {
                hands_off: call == gmp_core::steplog::Call::Blocking,
                until: now.saturating_add(time),
            },
            Op::SetGroup(group) => Request::SetGroup(group),
            Op::SetPriority(priority) => Request::SetPriority(priority),
            op => self.use_object(actor, op, stage, now),
        }
    }

    fn use_object(&mut self, actor: u32, op: Op, stage: Stage, now: u64) -> Request {
        let (objects, players) = (&mut self.objects, &mut self.players);
        let waited = |actor: u32| now.saturating_sub(players[actor as usize].waits_since);
        let must_wait = |goes_on: bool, why| (!goes_on).then_some(why);
        let why = match op {
            Op::Lock { object, shared } => match stage {
                _ if shared => must_wait(objects.lock_shared(object, actor), "lock"),
                Stage::Action(spins @ 1..) if objects.is_worth_spinning(object) => {
                    players[actor as usize].stage = Stage::Action(spins - 1);
                    return Request::Spin;
                }
                Stage::Competing => must_wait(objects.compete(object, waited(actor)), "lock"),
                _ => must_wait(objects.lock(object, actor), "lock"),
            },
            Op::Send { object, capacity } => {
                must_wait(objects.send(object, capacity, actor), "chan send")
            }
            Op::Receive(object) => must_wait(objects.receive(object, actor), "chan receive"),
            Op::Acquire {
                object, permits, ..
            } => must_wait(objects.acquire(object, permits, actor), "semaphore"),
            Op::Await { event, count } => must_wait(objects.wait(event, count, actor), "wait"),
            Op::Unlock { object, shared } => {
                objects.unlock(object, shared, |waiter, limit| waited(waiter) > limit);
                None
            }
            Op::Release { object, permits } => {
                objects.release(object, permits);
                None
            }
            Op::Signal { event, nth } => {
                objects.signal(event, nth);
                None
            }
            _ => unreachable!("it uses no object"),
        };
        let Some(why) = why else {
            if stage == Stage::Competing {
                self.count_lock_wait(actor, now);
            }
            return Request::Nothing;
        };
        let player = &mut self.players[actor as usize];
        player.stage = Stage::Parked;
        if stage != Stage::Competing {
            player.waits_since = now;
        }
        self.parked.insert((player.step, actor));
        match op {
            Op::Await {
                event: Event::Exit(child),
                ..
            } => Request::Join(child),
            _ => Request::Park(why),
        }
    }

    fn count_lock_wait(&mut self, actor: u32, now: u64) {
        let waited = now.saturating_sub(self.player(actor).waits_since);
        if self.player(actor).g != NONE {
            let total = &mut self.tally(actor).lock_waits;
            *total = total.saturating_add(waited);
        }
    }

    /// The next actor that the last step has let go on.
    fn take_woken(&mut self, now: u64) -> Option<u32> {
        let (actor, how) = self.objects.woken.pop_front()?;
        let player = &mut self.players[actor as usize];
        self.parked.remove(&(player.step, actor));
        if how == Woken::ToCompete {
            player.stage = Stage::Competing;
            return Some(actor);
        }
        player.stage = Stage::Done;
        if matches!(self.program.steps[player.step as usize].op, Op::Lock { .. }) {
            self.count_lock_wait(actor, now);
        }
        Some(actor)
    }

    /// Lets the wait through that was recorded first, and returns its actor.
    fn force(&mut self, now: u64) -> Option<u32> {
        let &(step, actor) = self.parked.first()?;
        let op = self.program.steps[step as usize].op;
        self.objects.force(op, actor);
        let waited = now.saturating_sub(self.player(actor).waits_since);
        self.forced_waits += 1;
        self.forced_time = self.forced_time.saturating_add(waited);
        self.spend(actor, State::Sleeping, now);
        self.take_woken(now)
    }

    /// `g` has got `p`.
    pub(super) fn start_run(&mut self, p: usize, g: usize, now: u64) {
        let actor = self.actors[g];
        let since = self.chains.end_of(self.players[actor as usize].chain);
        self.tally(actor).waits.push(now.saturating_sub(since));
        self.spend(actor, State::Runnable, now);
        let recorded = &self.program.actors[actor as usize];
        self.runs.start(p, actor, recorded, now);
    }

    /// `g` leaves `p`.
    pub(super) fn stop_run(&mut self, p: usize, g: usize, reason: StopReason, now: u64) {
        let actor = self.actors[g];
        // The chain of a parked G will be replaced by its waker's.
        if self.player(actor).stage != Stage::Parked {
            self.spend(actor, State::Running, now);
        }
        let why = match reason {
            StopReason::Yielded => "yield",
            StopReason::Blocked => "blocked",
            StopReason::Ended => "exit",
            _ => "preempted",
        };
        self.runs.stop(p, why, now);
    }

    pub(super) fn into_prediction(self, mut report: Report) -> Prediction {
        // The driver's figure leaves out the cost of the last call.
        report.elapsed = Duration::from_nanos(self.chains.end_of(self.last_chain));
        let (program, mut timeline) = (&*self.program, self.runs.timeline);
        timeline.sites.clone_from(&program.sites);
        let group_name = |group: usize| match &program.groups[group] {
            Some(group) => group.name().to_owned(),
            None => String::new(),
        };
        Prediction {
            report,
            sites: (self.tallies).by(|site, _| site, |site| program.sites[site].clone()),
            groups: self.tallies.by(|_, group| group, group_name),
            critical_path: self.chains.parts(self.last_chain, program),
            forced_waits: self.forced_waits,
            forced_time: Duration::from_nanos(self.forced_time),
            timeline,
        }
    }
}
