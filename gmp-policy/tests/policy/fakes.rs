//! A `G`, a `P` and an `M` with no thread or clock behind them, and a harness that
//! calls a policy through them, one search at a time.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp_core::policy::{Event, G, M, P, Policy, Reason, Wake};

#[derive(Debug, Default)]
pub(crate) struct FakeG {
    pub(crate) id: u64,
    pub(crate) priority: i32,
    pub(crate) deadline: Option<Instant>,
    pub(crate) started: bool,
    pub(crate) stale: Arc<AtomicBool>,
}

pub(crate) fn g(id: u64) -> FakeG {
    FakeG {
        id,
        ..FakeG::default()
    }
}

impl G for FakeG {
    fn id(&self) -> u64 {
        self.id
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn has_started(&self) -> bool {
        self.started
    }

    fn is_stale(&self) -> bool {
        self.stale.load(Relaxed)
    }
}

/// What the core would hold for one P.
#[derive(Default)]
pub(crate) struct CoreState {
    pub(crate) next: Cell<Option<u64>>,
    pub(crate) due: RefCell<Vec<u64>>,
}

/// What a policy did in one search, apart from picking a G.
#[derive(Debug, Default)]
pub(crate) struct Trace {
    pub(crate) events: Vec<Event>,
    pub(crate) announced: Vec<Wake>,
    /// The Ps whose queues it looked at, in order.
    pub(crate) probed: Vec<usize>,
    pub(crate) graces: Vec<Duration>,
    pub(crate) polls: usize,
    pub(crate) clock_readings: usize,
    pub(crate) spun: bool,
}

pub(crate) struct Harness<Pol: Policy<FakeG>> {
    pub(crate) policy: Pol,
    pub(crate) locals: Vec<Pol::Local>,
    pub(crate) remotes: Vec<Pol::Remote>,
    pub(crate) core: Vec<CoreState>,
    pub(crate) ready_sockets: RefCell<Vec<u64>>,
    /// Stays as it is set. At first it is no periodic check's turn.
    pub(crate) tick: u64,
    /// Stays as it is set, so at first no peer is ever stalled.
    pub(crate) now: Instant,
    /// Whether the M is a spinner when its search begins.
    pub(crate) spinning: bool,
    pub(crate) other_spinners: usize,
    pub(crate) busy: usize,
    /// Of the last search.
    pub(crate) trace: Trace,
}

impl<Pol: Policy<FakeG>> Harness<Pol> {
    pub(crate) fn new(policy: Pol, procs: usize) -> Self {
        let (locals, remotes) = (0..procs).map(|id| policy.add_processor(id)).unzip();
        let mut harness = Self {
            policy,
            locals,
            remotes,
            core: Vec::from_iter((0..procs).map(|_| CoreState::default())),
            ready_sockets: RefCell::default(),
            tick: 1,
            now: Instant::now(),
            spinning: false,
            other_spinners: 0,
            busy: procs,
            trace: Trace::default(),
        };
        // The first search of a P has the global queue's first turn.
        (0..procs).for_each(|p| assert_eq!(harness.next(p), None));
        harness
    }

    pub(crate) fn enqueue(&mut self, p: Option<usize>, g: FakeG, reason: Reason) {
        let local = p.map(|p| &mut self.locals[p]);
        assert_eq!(self.policy.enqueue(local, g, reason), Wake::Any);
    }

    pub(crate) fn spawn_on(&mut self, p: usize, ids: impl IntoIterator<Item = u64>) {
        ids.into_iter()
            .for_each(|id| self.enqueue(Some(p), g(id), Reason::Spawned));
    }

    pub(crate) fn inject(&mut self, ids: impl IntoIterator<Item = u64>) {
        ids.into_iter()
            .for_each(|id| self.enqueue(None, g(id), Reason::Spawned));
    }

    pub(crate) fn next(&mut self, id: usize) -> Option<u64> {
        let search = Search {
            id,
            tick: self.tick,
            now: self.now,
            remotes: &self.remotes,
            core: &self.core,
            ready_sockets: &self.ready_sockets,
            other_spinners: self.other_spinners,
            busy: self.busy,
            trace: RefCell::new(Trace {
                spun: self.spinning,
                ..Trace::default()
            }),
        };
        let found = self.policy.next(&mut self.locals[id], &search, &search);
        self.trace = search.trace.into_inner();
        found.map(|g| g.id)
    }

    /// All that P finds, in order.
    pub(crate) fn drain(&mut self, p: usize) -> Vec<u64> {
        std::iter::from_fn(|| self.next(p)).collect()
    }

    pub(crate) fn has_work(&self, p: usize) -> bool {
        let peers = (0..self.remotes.len()).filter(|&peer| peer != p);
        self.policy
            .has_work(&self.remotes[p], peers.map(|peer| &self.remotes[peer]))
    }

    pub(crate) fn evict(&mut self, p: usize) -> Vec<u64> {
        Vec::from_iter(self.policy.evict(&mut self.locals[p]).iter().map(G::id))
    }

    /// The length of each P's queue, and of the global one.
    pub(crate) fn lengths(&self) -> (Vec<usize>, usize) {
        let locals = self.remotes.iter().map(|end| self.policy.local_len(end));
        (locals.collect(), self.policy.global_len())
    }
}

struct Search<'a, Remote> {
    id: usize,
    tick: u64,
    now: Instant,
    remotes: &'a [Remote],
    core: &'a [CoreState],
    ready_sockets: &'a RefCell<Vec<u64>>,
    other_spinners: usize,
    busy: usize,
    trace: RefCell<Trace>,
}

fn admit(ids: Vec<u64>, reason: Reason, mut enqueue: impl FnMut(FakeG, Reason) -> Wake) -> bool {
    for &id in &ids {
        assert_eq!(enqueue(g(id), reason), Wake::Any);
    }
    !ids.is_empty()
}

impl<Remote> P for Search<'_, Remote> {
    type G = FakeG;
    type Remote = Remote;

    fn id(&self) -> usize {
        self.id
    }

    fn count(&self) -> usize {
        self.remotes.len()
    }

    fn tick(&self) -> u64 {
        self.tick
    }

    /// Downwards, which no policy would come to by counting for itself.
    fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.count()).rev().filter(|&peer| peer != self.id)
    }

    fn is_idle(&self, _: usize) -> bool {
        false
    }

    fn remote(&self, peer: usize) -> &Remote {
        self.trace.borrow_mut().probed.push(peer);
        &self.remotes[peer]
    }

    fn take_next(&self) -> Option<FakeG> {
        self.core[self.id].next.take().map(g)
    }

    fn steal_next(&self, peer: usize, grace: Duration) -> Option<FakeG> {
        self.trace.borrow_mut().graces.push(grace);
        self.core[peer].next.take().map(g)
    }

    fn fire_timers(&self, owner: usize, enqueue: impl FnMut(FakeG, Reason) -> Wake) -> bool {
        admit(self.core[owner].due.take(), Reason::Timer, enqueue)
    }

    fn poll_network(&self, enqueue: impl FnMut(FakeG, Reason) -> Wake) -> bool {
        self.trace.borrow_mut().polls += 1;
        admit(self.ready_sockets.take(), Reason::Io, enqueue)
    }

    fn announce(&self, wake: Wake) {
        self.trace.borrow_mut().announced.push(wake);
    }

    fn note(&self, event: Event) {
        self.trace.borrow_mut().events.push(event);
    }

    fn now(&self) -> Instant {
        self.trace.borrow_mut().clock_readings += 1;
        self.now
    }

    fn pause(&self, _: Duration) {
        unreachable!("no built-in step pauses")
    }
}

impl<Remote> M for Search<'_, Remote> {
    fn is_spinning(&self) -> bool {
        self.trace.borrow().spun
    }

    fn start_spinning(&self) {
        self.trace.borrow_mut().spun = true;
    }

    fn spinners(&self) -> usize {
        self.other_spinners + usize::from(self.is_spinning())
    }

    fn busy_processors(&self) -> usize {
        self.busy
    }
}
