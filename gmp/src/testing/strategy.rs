//! How the choices of one run are made.
//!
//! Each choice has a *usual* answer, which is what `testing::run` does. A strategy sees only the
//! numbers of goroutines and of their steps, so nothing of the machine can reach its answers.

use std::collections::BTreeMap;

use super::schedule::{Choice, Number, Schedule, Seed, Step};

pub(super) enum Strategy {
    /// The usual answer, but for these.
    Replay(BTreeMap<Step, Choice>),
    Random(RandomWalk),
    Pct(Pct),
}

/// The choice of who runs next.
pub(super) struct Turn<I> {
    /// The step that has just ended.
    pub(super) after: Step,
    /// Whether its goroutine has yielded, or has had a long turn.
    pub(super) gives_way: bool,
    /// At least two goroutines, the one that has been runnable longest first.
    pub(super) runnable: I,
    /// The position among those of the usual answer.
    pub(super) usual: usize,
}

impl Strategy {
    pub(super) fn of(seed: &Seed) -> Self {
        match seed {
            Seed::Number(number) => Self::Random(RandomWalk::new(*number)),
            Seed::Pct { seed, choices } => Self::Pct(Pct::new(*seed, *choices)),
            Seed::Schedule(schedule) => Self::replay(schedule),
        }
    }

    pub(super) fn replay(schedule: &Schedule) -> Self {
        Self::Replay(schedule.0.iter().copied().collect())
    }

    /// The position in `turn.runnable` of the goroutine that runs next.
    pub(super) fn next(&mut self, mut turn: Turn<impl ExactSizeIterator<Item = Number>>) -> usize {
        match self {
            // A choice that cannot be followed was made for another schedule, and is passed over.
            Self::Replay(choices) => match choices.get(&turn.after) {
                Some(&Choice::Run(wanted)) => turn.runnable.position(|g| g == wanted),
                _ => None,
            }
            .unwrap_or(turn.usual),
            Self::Random(walk) => walk.next(turn),
            Self::Pct(pct) => pct.next(turn),
        }
    }

    /// Which of its `cases` the select at `step` tries first.
    pub(super) fn case(&mut self, step: Step, cases: usize) -> usize {
        match self {
            Self::Replay(choices) => match choices.get(&step) {
                Some(&Choice::Case(case)) if case < cases => case,
                _ => usual_case(step, cases),
            },
            Self::Random(RandomWalk { random, .. }) | Self::Pct(Pct { random, .. }) => {
                random.index(cases)
            }
        }
    }
}

/// It varies from step to step, or a case that is always ready would starve the others.
pub(super) fn usual_case(step: Step, cases: usize) -> usize {
    SplitMix(u64::from(step.goroutine) << 40 ^ step.count).index(cases)
}

/// Picks any runnable goroutine alike, at some of the switch points.
pub(super) struct RandomWalk {
    random: SplitMix,
    /// A goroutine that could go on is up against the others at one step in this many. Some faults
    /// need many switches and some a long run without one, so it varies with the seed.
    one_in: usize,
}

impl RandomWalk {
    fn new(seed: u64) -> Self {
        let mut random = SplitMix(seed);
        let one_in = [1, 2, 4, 16][random.index(4)];
        Self { random, one_in }
    }

    fn next(&mut self, mut turn: Turn<impl ExactSizeIterator<Item = Number>>) -> usize {
        let count = turn.runnable.len();
        let could_go_on = turn.runnable.nth(turn.usual) == Some(turn.after.goroutine);
        if could_go_on && self.random.index(self.one_in) != 0 {
            return turn.usual;
        }
        self.random.index(count)
    }
}

/// Probabilistic concurrency testing. The goroutine with the highest of some random priorities
/// runs, and at `d - 1` random choices the one that ran last drops below all those. With `n`
/// goroutines and `k` choices, one run finds a fault that needs `d` orderings with a probability of
/// at least `1 / (n * k^(d-1))`.
pub(super) struct Pct {
    random: SplitMix,
    /// By number. Those that are drawn are above `MOST_CHANGES`.
    priorities: Vec<i64>,
    /// The choices at which a priority changes. It becomes the position in this list.
    changes: Vec<u64>,
    choices_made: u64,
    /// The priority of the goroutine that gave way last, which is 0 or less.
    lowest: i64,
}

const MOST_CHANGES: usize = 3;

impl Pct {
    /// `choices` is an estimate of how many a run has.
    fn new(seed: u64, choices: u64) -> Self {
        let mut random = SplitMix(seed);
        let count = random.index(MOST_CHANGES + 1);
        Self {
            changes: Vec::from_iter((0..count).map(|_| random.below(choices.max(1)))),
            random,
            priorities: Vec::new(),
            choices_made: 0,
            lowest: 0,
        }
    }

    fn next(&mut self, turn: Turn<impl Iterator<Item = Number>>) -> usize {
        let change = self.changes.iter().position(|&at| at == self.choices_made);
        self.choices_made += 1;
        if turn.gives_way {
            // Strict priorities would let a goroutine that polls starve the one that it waits for.
            self.lowest -= 1;
            *self.priority(turn.after.goroutine) = self.lowest;
        } else if let Some(position) = change {
            *self.priority(turn.after.goroutine) = position as i64;
        }
        let highest = turn
            .runnable
            .enumerate()
            .max_by_key(|&(_, g)| *self.priority(g));
        highest.map_or(turn.usual, |(position, _)| position)
    }

    fn priority(&mut self, goroutine: Number) -> &mut i64 {
        while self.priorities.len() <= goroutine as usize {
            let drawn = self.random.below(1 << 62) as i64;
            self.priorities.push(MOST_CHANGES as i64 + 1 + drawn);
        }
        &mut self.priorities[goroutine as usize]
    }
}

/// SplitMix64. A library's generator may change with its version, and every seed's history with it.
struct SplitMix(u64);

impl SplitMix {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * u128::from(limit)) >> 64) as u64
    }

    fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }
}
