//! Reads a step log, and numbers what it names.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::io::Read;

use gmp_core::policy::DEFAULT_WEIGHT;
use gmp_core::steplog::{self, Action, Entry, Reader};

use super::{Actor, Event, Linked, MAX_STEPS, NONE, Op, Origin, ProgramError, Step};
use crate::sim::Group;

/// Ten years. With this bound, sums and differences of two times cannot overflow.
const LONGEST: u64 = 10 * 365 * 24 * 3600 * 1_000_000_000;
/// By how much a burst may seem to have begun before the recording did.
const SLACK: u64 = 1_000_000_000;

pub(super) fn load(input: impl Read) -> Result<Linked, ProgramError> {
    let mut reader = Reader::new(input)?;
    let mut loader = Loader::default();
    loader.sites.number(None);
    loader.groups.number(0);
    for entry in &mut reader {
        loader.add(entry?)?;
    }
    loader.program.was_cut_short = reader.was_cut_short();
    loader.finish()
}

/// Numbers keys from 0, as they first come.
struct Numbering<K>(HashMap<K, u32>);

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> Numbering<K> {
    fn number(&mut self, key: K) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(key).or_insert(next)
    }

    fn into_keys(self) -> impl Iterator<Item = K> {
        let mut keys = Vec::from_iter(self.0);
        keys.sort_unstable_by_key(|(_, number)| *number);
        keys.into_iter().map(|(key, _)| key)
    }
}

#[derive(Default)]
struct Loader {
    program: Linked,
    actors: Numbering<steplog::Actor>,
    objects: Numbering<u64>,
    sites: Numbering<Option<u32>>,
    groups: Numbering<u64>,
    site_names: HashMap<u32, String>,
    group_settings: HashMap<u64, Group>,
}

impl Loader {
    fn add(&mut self, entry: Entry) -> Result<(), ProgramError> {
        let program = &mut self.program;
        match entry {
            Entry::Step(step) => return self.add_step(step),
            Entry::Runtime { procs, policy } => program.runtime = Some((procs as usize, policy)),
            Entry::Site { id, name } => _ = self.site_names.insert(id, name),
            Entry::Group {
                id,
                name,
                weight,
                priority,
                cap,
            } => {
                // The reader has checked the weight and the cap.
                let group = Group::new(name, weight).with_priority(priority);
                let group = cap.into_iter().fold(group, Group::with_cap);
                self.group_settings.insert(id, group);
            }
            Entry::Lost { steps } => program.lost_steps = program.lost_steps.saturating_add(steps),
            _ => {}
        }
        Ok(())
    }

    fn add_step(&mut self, step: steplog::Step) -> Result<(), ProgramError> {
        // No checksum covers the block in which a file was cut, and a wild time would take a replay
        // for ever.
        let blocked = match step.action {
            Action::Block { time, .. } => time,
            _ => 0,
        };
        if step.at > LONGEST || step.burst.max(blocked) > step.at + SLACK {
            let cause = "a step took longer than the program had run";
            return Err(ProgramError::Impossible(cause));
        } else if self.program.steps.len() == MAX_STEPS {
            return Err(ProgramError::TooLong);
        }
        if matches!(step.actor, steplog::Actor::Goroutine(_)) {
            self.program.elapsed = self.program.elapsed.max(step.at);
        }
        let actor = self.actor(step.actor);
        let op = self.op(actor, step.action);
        self.program.steps.push(Step {
            at: step.at,
            burst: step.burst,
            op,
            actor,
            next: NONE,
            pool: NONE,
            checkpoints: step.checkpoints,
        });
        Ok(())
    }

    fn actor(&mut self, actor: steplog::Actor) -> u32 {
        let number = self.actors.number(actor);
        if number as usize == self.program.actors.len() {
            let (id, origin) = match actor {
                steplog::Actor::Goroutine(id) => (id, Origin::Unknown),
                _ => (0, Origin::Thread),
            };
            self.program.actors.push(Actor {
                id,
                first_step: NONE,
                origin,
                site: 0,
                group: 0,
                priority: 0,
            });
        }
        number
    }

    fn goroutine(&mut self, id: u64) -> u32 {
        self.actor(steplog::Actor::Goroutine(id))
    }

    #[rustfmt::skip] // One line for each makes a table of it.
    fn op(&mut self, actor: u32, action: Action) -> Op {
        let signal = |event| Op::Signal { event, nth: 0 };
        let wait = |event| Op::Await { event, count: 0 };
        let mut it = |object| self.objects.number(object);
        match action {
            Action::Spawn { child, site, group, priority, deadline } => {
                let child = self.goroutine(child);
                let actor = &mut self.program.actors[child as usize];
                actor.site = self.sites.number(Some(site));
                actor.group = self.groups.number(group);
                actor.priority = priority;
                Op::Spawn { child, deadline: deadline.unwrap_or(u64::MAX) }
            }
            Action::Join { goroutine } => wait(Event::Exit(self.goroutine(goroutine))),
            Action::Exit => signal(Event::Exit(actor)),
            Action::Yield => Op::Yield,
            Action::Sleep { time } => Op::Sleep(time.min(LONGEST)),
            Action::SleepUntil { due } => Op::Tick { is_first: true, after: due.min(LONGEST) as i64 },
            // The rest of the wait was the recorded runtime's own delay, for all that is known. The
            // replay has its own.
            Action::Network { at_least, .. } => Op::Network(at_least.min(LONGEST)),
            Action::Block { call, time } => Op::Block(call, time),
            Action::Create { object } => Op::Create(it(object)),
            Action::Lock { object, shared } => Op::Lock { object: it(object), shared },
            Action::Unlock { object, shared } => Op::Unlock { object: it(object), shared },
            Action::Send { object, capacity } => {
                Op::Send { object: it(object), capacity: capacity.unwrap_or(u32::MAX) }
            }
            Action::Receive { object } => Op::Receive(it(object)),
            Action::Acquire { object, permits, total } => {
                Op::Acquire { object: it(object), permits, total }
            }
            Action::Release { object, permits } => Op::Release { object: it(object), permits },
            Action::Signal { object } => signal(Event::Object(it(object))),
            Action::Await { object } => wait(Event::Object(it(object))),
            Action::Wake { goroutine } => signal(Event::Wake(self.goroutine(goroutine))),
            Action::Park => wait(Event::Wake(actor)),
            Action::SetGroup { group } => Op::SetGroup(self.groups.number(group)),
            Action::SetPriority { priority } => Op::SetPriority(priority),
            _ => Op::Compute,
        }
    }

    fn finish(mut self) -> Result<Linked, ProgramError> {
        let mut program = self.program;
        let is_of_a_g = |step: &Step| program.actors[step.actor as usize].origin != Origin::Thread;
        if !program.steps.iter().any(is_of_a_g) {
            return Err(ProgramError::NoSteps);
        }
        program.objects = self.objects.0.len() as u32;
        let site = |id: Option<u32>| match id {
            Some(id) => (self.site_names.remove(&id)).unwrap_or_else(|| format!("(site {id})")),
            None => "(not recorded)".to_owned(),
        };
        program.sites = self.sites.into_keys().map(site).collect();

        // The simulator takes two groups with the same name and settings for one.
        let mut taken = HashSet::new();
        let group = |id: u64| {
            let unnamed = || Group::new(format!("(group {id})"), DEFAULT_WEIGHT);
            let mut group = self.group_settings.remove(&id).unwrap_or_else(unnamed);
            while !taken.insert(group.clone()) {
                group = group.renamed(format!("{} #{id}", group.name()));
            }
            Some(group).filter(|_| id != 0)
        };
        program.groups = self.groups.into_keys().map(group).collect();
        Ok(program)
    }
}
