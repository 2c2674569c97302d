//! The conformance kit: what it passes, and a broken policy for each check.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use gmp_core::policy::{G, M, P, Policy, Reason, Wake};
use gmp_policy::conformance::{Check, Conformance, Failure};
use gmp_policy::sim::VirtualG;
use gmp_policy::{GlobalFifo, Go, Spec};

use crate::text::random_spec;

#[test]
fn every_preset_passes_with_the_bound_that_it_claims() {
    for preset in Spec::presets() {
        println!("{}", preset.name());
        let spec = preset.spec();
        let kit = Conformance::new(|| spec.build());
        match preset.starvation_bound() {
            Some(bound) => kit.starvation_bound(bound).assert(),
            None => kit.assert(),
        }
    }
}

#[test]
fn the_hand_written_policies_pass() {
    // Fewer cases, and others than their presets had.
    fn assert_passes<Pol: Policy<VirtualG>>(make: fn() -> Pol, bound: u32) {
        let kit = Conformance::new(make).seed(1000).cases(100);
        kit.starvation_bound(bound).assert();
    }
    assert_passes(Go::new, 61);
    assert_passes(Go::tuned, 61);
    assert_passes(GlobalFifo::new, 1);
}

#[test]
fn no_spec_that_is_accepted_loses_or_strands_a_g() {
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..100 {
        let spec = random_spec(&mut random);
        let kit = Conformance::new(|| spec.build()).seed(8 * round).cases(8);
        kit.run()
            .unwrap_or_else(|failure| panic!("{spec}: {failure}"));
    }
}

#[test]
fn the_orders_that_are_only_just_accepted_pass() {
    for text in [
        "go,without=global-batch,global-every=1",
        "tuned,without=global-batch,global-every=1",
        "go,without=local,queue-size=0",
        "go,order=local+global-batch",
    ] {
        let spec: Spec = text.parse().unwrap();
        let result = Conformance::new(|| spec.build()).cases(100).run();
        result.unwrap_or_else(|failure| panic!("{spec}: {failure}"));
    }
}

#[test]
fn each_guard_against_starvation_is_needed() {
    for text in [
        "go,global-every=never",
        "tokio,without=global-check",
        "lifo",
        "priority,ageing=never",
        "deadline,ageing=never",
        "go,slice=3600s",
    ] {
        let spec: Spec = text.parse().unwrap();
        let kit = Conformance::new(|| spec.build()).cases(150);
        let failure = kit.starvation_bound(61).run();
        let check = failure.map_err(|failure| failure.check());
        assert_eq!(check, Err(Check::BoundedStarvation), "{text}");
    }
}

#[test]
fn a_claim_that_is_too_strong_fails() {
    let failure = Conformance::new(Go::new).starvation_bound(2).run();
    assert_eq!(failure.unwrap_err().check(), Check::BoundedStarvation);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    DropsYielded,
    LeaksWhenFull,
    SweepsLiveEntries,
    EvictsNothing,
    DeniesSharedWork,
    CountsWorkOfPeers,
    AlwaysHasWork,
    PanicsOnIo,
}

type Queue<T> = Mutex<VecDeque<T>>;

/// A queue on each P and no stealing. Gs from outside go to a shared queue.
pub(crate) struct Flawed<T>(Flaw, Queue<T>);

impl<T> Flawed<T> {
    pub(crate) fn new(flaw: Flaw) -> Self {
        Self(flaw, Mutex::default())
    }
}

impl<T: G> Policy<T> for Flawed<T> {
    type Local = Arc<Queue<T>>;
    type Remote = Arc<Queue<T>>;

    fn add_processor(&self, _: usize) -> (Self::Local, Self::Remote) {
        let queue = Arc::default();
        (Arc::clone(&queue), queue)
    }

    fn enqueue(&self, local: Option<&mut Self::Local>, g: T, reason: Reason) -> Wake {
        let mut queue = local.map_or(&self.1, |own| own).lock().unwrap();
        match (self.0, reason) {
            (Flaw::DropsYielded, Reason::Yielded) => drop(g),
            (Flaw::LeaksWhenFull, _) if queue.len() == 256 => std::mem::forget(g),
            (Flaw::PanicsOnIo, Reason::Io) => panic!("no rule for {reason:?}"),
            _ => queue.push_back(g),
        }
        Wake::Any
    }

    fn next(&self, own: &mut Self::Local, _: &impl P<G = T>, _: &impl M) -> Option<T> {
        let shared = || self.1.lock().unwrap().pop_front();
        own.lock().unwrap().pop_front().or_else(shared)
    }

    fn has_work<'a>(
        &self,
        own: &Self::Remote,
        mut peers: impl Iterator<Item = &'a Self::Remote>,
    ) -> bool {
        let holds = |queue: &Queue<T>| !queue.lock().unwrap().is_empty();
        match self.0 {
            Flaw::DeniesSharedWork => holds(own),
            Flaw::CountsWorkOfPeers => holds(own) || holds(&self.1) || peers.any(|q| holds(q)),
            Flaw::AlwaysHasWork => true,
            _ => holds(own) || holds(&self.1),
        }
    }

    fn evict(&self, own: &mut Self::Local) -> Vec<T> {
        match self.0 {
            Flaw::EvictsNothing => Vec::new(),
            _ => own.lock().unwrap().drain(..).collect(),
        }
    }

    fn join_runs_child(&self) -> bool {
        true
    }

    fn sweep(&self, own: &mut Self::Local) -> usize {
        let keeps_stale = self.0 == Flaw::SweepsLiveEntries;
        let mut own = own.lock().unwrap();
        own.retain(|g| g.is_stale() == keeps_stale);
        own.len()
    }
}

/// Each G has its own P, which follows from its id, and no other P may run it.
struct Pinned<T> {
    wakes_its_p: bool,
    state: Mutex<(usize, Vec<T>)>,
}

impl<T: G> Pinned<T> {
    fn new(wakes_its_p: bool) -> Self {
        Self {
            wakes_its_p,
            state: Mutex::new((1, Vec::new())),
        }
    }

    fn first_for(&self, p: usize) -> Option<usize> {
        let (procs, gs) = &*self.state.lock().unwrap();
        gs.iter().position(|g| g.id() as usize % procs == p)
    }
}

impl<T: G> Policy<T> for Pinned<T> {
    type Local = ();
    type Remote = usize;

    fn add_processor(&self, id: usize) -> ((), usize) {
        ((), id)
    }

    fn enqueue(&self, _: Option<&mut ()>, g: T, _: Reason) -> Wake {
        let (procs, gs) = &mut *self.state.lock().unwrap();
        let p = g.id() as usize % *procs;
        gs.push(g);
        if self.wakes_its_p {
            Wake::Processor(p)
        } else {
            Wake::Any
        }
    }

    fn next(&self, _: &mut (), p: &impl P<G = T>, _: &impl M) -> Option<T> {
        let index = self.first_for(p.id())?;
        Some(self.state.lock().unwrap().1.remove(index))
    }

    fn has_work<'a>(&self, own: &usize, _: impl Iterator<Item = &'a usize>) -> bool {
        self.first_for(*own).is_some()
    }

    fn evict(&self, _: &mut ()) -> Vec<T> {
        Vec::new()
    }

    fn resized(&self, procs: usize) {
        self.state.lock().unwrap().0 = procs;
    }
}

fn failure_of(flaw: Flaw) -> Failure {
    let result = Conformance::new(|| Flawed::new(flaw)).run();
    result.expect_err(&format!("{flaw:?} passes"))
}

#[track_caller]
pub(crate) fn assert_fails(failure: &Failure, check: Check, words: &str) {
    println!("{failure}\n");
    assert_eq!(failure.check(), check);
    assert!(failure.to_string().contains(words));
}

#[test]
fn the_policy_that_the_flaws_are_put_in_passes_without_them() {
    Conformance::new(|| Flawed::new(Flaw::None)).assert();
}

#[test]
fn a_g_that_is_dropped_or_leaked_does_not_run_exactly_once() {
    for (flaw, words) in [
        (Flaw::DropsYielded, "dropped G0"),
        (Flaw::SweepsLiveEntries, "spawn [spawn [], join]"),
        (Flaw::LeaksWhenFull, "256 times [spawn []], join"),
    ] {
        assert_fails(&failure_of(flaw), Check::ExactlyOnce, words);
    }
}

#[test]
fn a_g_left_on_a_removed_p_is_stranded() {
    let failure = failure_of(Flaw::EvictsNothing);
    assert_fails(&failure, Check::NotStranded, "which was removed");
}

#[test]
fn a_g_whose_p_is_not_woken_is_stranded() {
    let failure = Conformance::new(|| Pinned::new(false)).run().unwrap_err();
    assert_fails(&failure, Check::NotStranded, "nobody woke it");
    assert!(!failure.to_string().contains("set the Ps"));
}

#[test]
fn a_g_whose_p_changes_in_a_resize_is_stranded() {
    let failure = Conformance::new(|| Pinned::new(true)).run().unwrap_err();
    assert_fails(&failure, Check::NotStranded, "set the Ps");
}

#[test]
fn has_work_may_lie_in_neither_direction() {
    for (flaw, words) in [
        (Flaw::DeniesSharedWork, "it said no"),
        (Flaw::CountsWorkOfPeers, "it said yes"),
        (Flaw::AlwaysHasWork, "it said yes"),
    ] {
        assert_fails(&failure_of(flaw), Check::WorkIsLeft, words);
    }
}

#[test]
fn a_queue_that_is_only_served_last_starves() {
    let kit = Conformance::new(|| Flawed::new(Flaw::None));
    let failure = kit.starvation_bound(61).run().unwrap_err();
    assert_fails(&failure, Check::BoundedStarvation, "more events");
}

#[test]
fn a_panic_is_a_failure_with_a_history() {
    let failure = failure_of(Flaw::PanicsOnIo);
    assert_fails(&failure, Check::NoPanic, "no rule for Io");
    assert!(failure.to_string().contains("spawn [io "));
}

#[test]
fn a_failure_has_the_shortest_history_and_a_seed_that_repeats_it() {
    let failure = failure_of(Flaw::DropsYielded);
    let (text, seed) = (failure.to_string(), failure.seed());
    assert!(
        text.contains("on 1 P:\nat 0ns: spawn [yield]\n\n"),
        "{text}"
    );
    assert!(text.contains(&format!(".seed({seed})")), "{text}");
    assert_eq!(failure.history().len(), 5, "{text}");

    let kit = Conformance::new(|| Flawed::new(Flaw::DropsYielded));
    assert_eq!(kit.seed(seed).cases(1).run(), Err(failure));
}

#[test]
#[should_panic = "each G runs exactly once"]
fn assert_panics_with_the_failure() {
    Conformance::new(|| Flawed::new(Flaw::DropsYielded)).assert();
}
