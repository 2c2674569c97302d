//! The critical path of a replay.
//!
//! Each actor has a chain of spans that leads from the present back to time zero without a gap. One
//! that is spawned or woken takes over the chain of whoever did that, since its own wait decided
//! nothing. The critical path is the chain of the goroutine that ends last.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::sim::PathPart;
use crate::sim::program::{Linked, Origin};

/// What an actor does during a span.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Running,
    Runnable,
    Sleeping,
    Network,
    Blocked,
}

/// The latest span of a chain. The default is the empty chain.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain(u32);

/// It starts where the one before it ends.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Span {
    until: u64,
    before: Chain,
    actor: u32,
    state: State,
}

pub(super) struct Chains(Vec<Span>);

impl Chains {
    pub(super) fn new() -> Self {
        Self(vec![Span {
            until: 0,
            before: Chain(0),
            actor: 0,
            state: State::Running,
        }])
    }

    pub(super) fn end_of(&self, chain: Chain) -> u64 {
        self.0[chain.0 as usize].until
    }

    /// Makes `chain` reach to `until`, unless it does already.
    pub(super) fn extend(&mut self, chain: &mut Chain, actor: u32, state: State, until: u64) {
        // Past 2^32 spans, which take 80 GB, the path ends early.
        if let Ok(index) = u32::try_from(self.0.len())
            && until > self.end_of(*chain)
        {
            self.0.push(Span {
                until,
                before: *chain,
                actor,
                state,
            });
            *chain = Chain(index);
        }
    }

    pub(super) fn parts(&self, mut chain: Chain, program: &Linked) -> Vec<PathPart> {
        let mut parts: BTreeMap<Option<u32>, PathPart> = BTreeMap::new();
        while chain.0 != 0 {
            let span = self.0[chain.0 as usize];
            let actor = &program.actors[span.actor as usize];
            let site = Some(actor.site).filter(|_| actor.origin != Origin::Thread);
            let part = parts.entry(site).or_insert_with(|| PathPart {
                site: site.map(|site| program.sites[site as usize].clone()),
                ..PathPart::default()
            });
            *match span.state {
                State::Running => &mut part.running,
                State::Runnable => &mut part.runnable,
                State::Sleeping => &mut part.sleeping,
                State::Network => &mut part.network,
                State::Blocked => &mut part.blocked,
            } += Duration::from_nanos(span.until - self.end_of(span.before));
            chain = span.before;
        }
        let mut parts = Vec::from_iter(parts.into_values());
        parts.sort_by_key(|part| Reverse(part.total()));
        parts
    }
}
