//! Puts a program's steps in order, and works out what each of them waits for.
//!
//! A file may lack any step: it was cut, the recorder lost some, or the other side of a channel was
//! in another runtime. What is left is made whole here, so that the driver need not care.

use std::collections::HashMap;

use gmp_core::steplog::Checkpoints;

use super::{Counts, Event, Linked, NONE, Op, Origin};

pub(super) fn link(program: &mut Linked) {
    // The sort is stable, so steps of one instant keep the order of the file.
    program.steps.sort_by_key(|step| step.at);
    tell_objects_apart(program);
    drop_unpaired_locks(program);
    infer_permits(program);
    chain_steps(program);
    find_pools(program);
    infer_checkpoints(program);
}

/// Gives an object that took over another's address a number of its own. The two never lived at once
/// in the recording, but in a replay they may.
fn tell_objects_apart(program: &mut Linked) {
    let mut current = Vec::from_iter(0..program.objects);
    for step in &mut program.steps {
        match &mut step.op {
            Op::Create(object) => {
                current[*object as usize] = program.objects;
                program.objects += 1;
            }
            Op::Lock { object, .. }
            | Op::Unlock { object, .. }
            | Op::Send { object, .. }
            | Op::Receive(object)
            | Op::Acquire { object, .. }
            | Op::Release { object, .. }
            | Op::Signal {
                event: Event::Object(object),
                ..
            }
            | Op::Await {
                event: Event::Object(object),
                ..
            } => *object = current[*object as usize],
            _ => {}
        }
    }
}

/// A lock that is never released would stop all who come to it later in a replay than they did live.
fn drop_unpaired_locks(program: &mut Linked) {
    let mut held: HashMap<(u32, bool), Vec<usize>> = HashMap::new();
    for (index, step) in program.steps.iter_mut().enumerate() {
        match step.op {
            Op::Lock { object, shared } => held.entry((object, shared)).or_default().push(index),
            Op::Unlock { object, shared } => match held.get_mut(&(object, shared)) {
                Some(locks) if locks.len() > 1 => _ = locks.pop(),
                Some(_) => _ = held.remove(&(object, shared)),
                None => step.op = Op::Compute,
            },
            _ => {}
        }
    }
    for index in held.into_values().flatten() {
        program.steps[index].op = Op::Compute;
    }
}

/// A semaphore starts with what it had at its first use, less what had been added by then. If more
/// than that was ever out at once, a step that added some is missing.
fn infer_permits(program: &mut Linked) {
    let mut out: HashMap<u32, i64> = HashMap::new();
    for step in &program.steps {
        match step.op {
            Op::Acquire {
                object,
                permits,
                total,
            } => {
                let out = out.entry(object).or_default();
                let at_start = (program.permits.entry(object)).or_insert(i64::from(total) + *out);
                *out += i64::from(permits);
                *at_start = (*at_start).max(*out).max(0);
            }
            Op::Release { object, permits } => {
                *out.entry(object).or_default() -= i64::from(permits)
            }
            _ => {}
        }
    }
}

/// How many more sends and receives of a channel have a partner in the file, or room in its buffer.
#[derive(Clone, Copy, Default)]
struct Matched {
    sends: u32,
    receives: u32,
}

fn matched(program: &Linked) -> Vec<Matched> {
    let mut channels = vec![Matched::default(); program.objects as usize];
    for step in &program.steps {
        match step.op {
            Op::Send { object, capacity } => {
                let channel = &mut channels[object as usize];
                if channel.receives == 0 {
                    channel.sends = channel.sends.saturating_add(capacity);
                }
                channel.receives += 1;
            }
            Op::Receive(object) => {
                let channel = &mut channels[object as usize];
                channel.sends = channel.sends.saturating_add(1);
            }
            _ => {}
        }
    }
    channels
}

/// What is known of an actor up to some step.
#[derive(Clone, Copy)]
struct Progress {
    last_step: u32,
    /// How many of its wake-ups it has waited for.
    wakes_used: u32,
    /// When it took its last step, or was spawned.
    last_at: Option<u64>,
}

/// Joins each actor's steps, and says which signals each wait for an event needs.
fn chain_steps(program: &mut Linked) {
    let start = Progress {
        last_step: NONE,
        wakes_used: 0,
        last_at: None,
    };
    let mut progress = vec![start; program.actors.len()];
    let (mut signals, mut channels) = (Counts::new(program), matched(program));
    let mut last_ticks = HashMap::new();
    let mut exits = vec![false; program.actors.len()];
    for step in &program.steps {
        exits[step.actor as usize] |= step.is_exit();
    }
    for index in 0..program.steps.len() {
        let mut step = program.steps[index];
        let own = &mut progress[step.actor as usize];
        match std::mem::replace(&mut own.last_step, index as u32) {
            NONE => program.actors[step.actor as usize].first_step = index as u32,
            last => program.steps[last as usize].next = index as u32,
        }
        // This leaves out any time that the actor spent in a queue during its burst.
        let began = own.last_at.replace(step.at);
        let began = began.map_or(step.at, |last| (last + step.burst).min(step.at));
        let waited = step.at - began;

        let take = |left: &mut u32| left.checked_sub(1).map(|rest| *left = rest).is_some();
        let mut is_matched = true;
        match &mut step.op {
            Op::Spawn { child, .. } => match &mut progress[*child as usize].last_at {
                last_at @ None => {
                    *last_at = Some(step.at);
                    program.actors[*child as usize].origin = Origin::Spawned;
                }
                Some(_) => step.op = Op::Compute,
            },
            Op::Tick { is_first, after } => {
                let previous = last_ticks.insert(step.actor, *after);
                *is_first = previous.is_none();
                *after -= previous.unwrap_or(began as i64);
            }
            Op::Network(wait) => step.at = step.at.min(began + *wait),
            Op::Send { object, .. } => is_matched = take(&mut channels[*object as usize].sends),
            Op::Receive(object) => is_matched = take(&mut channels[*object as usize].receives),
            Op::Signal { event, nth } => {
                *nth = *signals.of(*event);
                *signals.of(*event) += 1;
            }
            Op::Await { event, count } => {
                *count = *signals.of(*event);
                is_matched = match event {
                    Event::Wake(_) => std::mem::replace(&mut own.wakes_used, *count) < *count,
                    // On several Ps, a join can be timed just before the exit that it has seen.
                    Event::Exit(child) => {
                        *count = 1;
                        exits[*child as usize]
                    }
                    // A wait group may be awaited with nothing in it.
                    Event::Object(_) => true,
                };
            }
            _ => {}
        }
        if !is_matched {
            step.op = Op::Sleep(waited);
            program.unmatched_waits += 1;
        }
        program.steps[index] = step;
    }
}

/// Finds the goroutines that take jobs from one channel in a loop, and are alike in all that the file
/// says of them.
///
/// On one P, one such worker takes every job for a whole time slice, and some get none. So a replay
/// must not tie a job to the worker that happened to get it. Finding the channel closed counts as a
/// turn too, or a worker that never got a job would be in no pool.
fn find_pools(program: &mut Linked) {
    let channel_of = |op: Op| match op {
        Op::Receive(object) => Some(object),
        Op::Await {
            event: Event::Object(object),
            ..
        } => Some(object),
        _ => None,
    };
    // Most channels of a big program carry one reply, and must cost nothing here.
    let mut receives = vec![0_u8; program.objects as usize];
    for step in &program.steps {
        if let Op::Receive(object) = step.op {
            receives[object as usize] = receives[object as usize].saturating_add(1);
        }
    }
    let mut turns: HashMap<_, Vec<u32>> = HashMap::new();
    for (step, index) in program.steps.iter().zip(0..) {
        let actor = &program.actors[step.actor as usize];
        if let Some(channel) = channel_of(step.op)
            && receives[channel as usize] > 1
            && actor.origin == Origin::Spawned
        {
            let kind = (channel, actor.site, actor.group, actor.priority);
            turns.entry(kind).or_default().push(index);
        }
    }
    for turns in turns.into_values() {
        let mut workers = Vec::from_iter(turns.iter().map(|&at| program.steps[at as usize].actor));
        workers.sort_unstable();
        workers.dedup();
        // There are several workers, and at least one came back for more.
        if (2..turns.len()).contains(&workers.len()) {
            for &turn in &turns {
                program.steps[turn as usize].pool = program.pools.len() as u32;
            }
            program.pools.push(turns);
        }
    }
}

/// A burst of which nothing is known is like most of those of its spawn site of which something is.
/// With no sign either way it has no checkpoints, since Rust's compiler plants none.
fn infer_checkpoints(program: &mut Linked) {
    let site_of = |actor: u32| program.actors[actor as usize].site as usize;
    let mut votes = vec![0_i64; program.sites.len()];
    for step in &program.steps {
        match step.checkpoints {
            Checkpoints::Seen => votes[site_of(step.actor)] += 1,
            Checkpoints::Absent => votes[site_of(step.actor)] -= 1,
            _ => {}
        }
    }
    for step in &mut program.steps {
        if step.checkpoints == Checkpoints::Unknown && votes[site_of(step.actor)] > 0 {
            step.checkpoints = Checkpoints::Seen;
        }
    }
}
