//! The claims that are judged over a span of time: shares, caps, and an urgent G's wait.
//!
//! Each goes by what the Gs were seen to want, and not by what the case was meant to be. So a case
//! that is cut down until a group runs out of work does not fail for that.

use std::time::Duration;

use super::world::{World, nanos};
use crate::sim::{Check, Fault};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Claim {
    /// Each tolerance is a part of the CPU time that a group should get.
    Shares {
        tolerance: f64,
    },
    Caps {
        tolerance: f64,
    },
    UrgentWait {
        bound: Duration,
        percentile: u32,
    },
}

/// What has happened since the span began.
pub(super) struct Span {
    began: u64,
    cpu_times: Vec<u64>,
    urgent_waits: usize,
    /// For each group, whether it has had a G for every P all along.
    is_backlogged: Vec<bool>,
    /// The time that all Ps together have been idle, up to `seen_at`.
    idle_time: f64,
    idle_ps: usize,
    seen_at: u64,
    /// By how much the claim was broken, once it has been judged so.
    pub(super) excess: f64,
}

/// How a claim was broken.
struct Breach {
    detail: String,
    /// What was measured over what was allowed, less one.
    excess: f64,
}

impl Breach {
    /// There is one if `measured` is more than `allowed`.
    fn of(measured: f64, allowed: f64, detail: String) -> Option<Self> {
        let excess = measured / allowed - 1.0;
        (measured > allowed).then_some(Self { detail, excess })
    }
}

/// What a group got, as a share of the time of all Ps.
struct Usage {
    name: String,
    got: f64,
    weight: f64,
    cap: Option<f64>,
    is_backlogged: bool,
}

impl Span {
    pub(super) fn begin(world: &World) -> Self {
        Self {
            began: world.now,
            cpu_times: world.cpu_times(),
            urgent_waits: world.urgent_latencies.len(),
            is_backlogged: vec![true; world.groups.iter().len()],
            idle_time: 0.0,
            idle_ps: 0,
            seen_at: world.now,
            excess: 0.0,
        }
    }

    /// Call it after each event.
    pub(super) fn observe(&mut self, world: &World) {
        self.idle_time += (world.now - self.seen_at) as f64 * self.idle_ps as f64;
        (self.idle_ps, self.seen_at) = (world.idle.len(), world.now);
        for (is_backlogged, group) in self.is_backlogged.iter_mut().zip(world.groups.iter()) {
            *is_backlogged &= group.active >= world.procs;
        }
    }

    pub(super) fn judge(&mut self, claim: Claim, world: &World) -> Result<(), Fault> {
        let all_time = (world.now - self.began).max(1) as f64 * world.procs as f64;
        let (usage, idle) = (self.usage(world, all_time), self.idle_time / all_time);
        let (check, broken) = match claim {
            Claim::Shares { tolerance } => (Check::Shares, unfair(&usage, idle, tolerance)),
            Claim::Caps { tolerance } => (Check::Caps, off_cap(&usage, idle, tolerance)),
            Claim::UrgentWait { bound, percentile } => {
                (Check::UrgentWait, self.too_late(world, bound, percentile))
            }
        };
        let [from, to] = [self.began, world.now].map(Duration::from_nanos);
        broken.map_or(Ok(()), |Breach { detail, excess }| {
            self.excess = excess;
            let detail = format!("from {from:.1?} to {to:.1?}, {detail}");
            Err(Fault { check, detail })
        })
    }

    fn usage(&self, world: &World, all_time: f64) -> Vec<Usage> {
        let groups = world.groups.iter().zip(world.cpu_times()).enumerate();
        Vec::from_iter(groups.map(|(index, (group, cpu_time))| {
            let before = self.cpu_times.get(index).copied().unwrap_or(0);
            Usage {
                name: group.describe(),
                got: cpu_time.saturating_sub(before) as f64 / all_time,
                weight: f64::from(group.info().weight()),
                cap: group.info().cap(),
                is_backlogged: self.is_backlogged.get(index) == Some(&true),
            }
        }))
    }

    fn too_late(&self, world: &World, bound: Duration, percentile: u32) -> Option<Breach> {
        // With more of them than Ps, they would wait for each other.
        let urgent = (0..world.gs.len()).filter(|&g| world.is_urgent(g));
        if urgent.count() > world.procs {
            return None;
        }
        let waits = &world.urgent_latencies[self.urgent_waits..];
        let late = waits.iter().filter(|&&wait| wait > nanos(bound)).count();
        let excused = (waits.len() * (100 - percentile as usize)).div_ceil(100);
        let longest = Duration::from_nanos(*waits.iter().max()?);
        let all = waits.len();
        let detail = format!(
            "{late} of {all} urgent waits were over {bound:?}; the longest was {longest:.1?}"
        );
        Breach::of(longest.as_secs_f64(), bound.as_secs_f64(), detail).filter(|_| late > excused)
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The groups that always had work must split what they got by their weights, and leave no P idle.
fn unfair(usage: &[Usage], idle: f64, tolerance: f64) -> Option<Breach> {
    let rivals = || {
        usage
            .iter()
            .filter(|it| it.is_backlogged && it.cap.is_none())
    };
    let got: f64 = rivals().map(|it| it.got).sum();
    let weight: f64 = rivals().map(|it| it.weight).sum();
    let due = |it: &Usage| got * it.weight / weight;
    let error = |it: &Usage| (it.got - due(it)).abs() / due(it).max(f64::MIN_POSITIVE);
    let worst = rivals().max_by(|a, b| error(a).total_cmp(&error(b)))?;
    let name = &worst.name;
    let (got, due, idle_share) = (percent(worst.got), percent(due(worst)), percent(idle));
    let uneven = format!("{name} got {got} of the CPU, and was due {due}");
    let unused = format!("the Ps were {idle_share} idle, though {name} always had work for all");
    Breach::of(error(worst), tolerance, uneven).or(Breach::of(idle, tolerance, unused))
}

/// A group may not pass its cap, nor be held below it while Ps are idle.
fn off_cap(usage: &[Usage], idle: f64, tolerance: f64) -> Option<Breach> {
    usage.iter().find_map(|it| {
        let (cap, name, got) = (it.cap?, &it.name, percent(it.got));
        let (error, idle_share) = (it.got / cap - 1.0, percent(idle));
        let over = format!("{name} got {got} of the CPU");
        let under = format!(
            "{name} always had work and got only {got} of the CPU, with the Ps {idle_share} idle"
        );
        let under =
            Breach::of(-error, tolerance, under).filter(|_| it.is_backlogged && idle > tolerance);
        Breach::of(error, tolerance, over).or(under)
    })
}
