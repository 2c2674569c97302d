//! Go's policy: `runqput` and the order of `findRunnable`.

use std::fmt;
use std::time::Duration;

use gmp_core::Runnable;
use gmp_core::policy::{DEFAULT_TIME_SLICE, G, M, P, Policy, Processors, Reason, Wake};

use crate::global_queue::GlobalQueue;
use crate::hogs::Hogs;
use crate::local_queue::{LocalQueue, Thief};
use crate::shared_queue::Discipline;
use crate::spec::Spec;
use crate::spec::settings::{Place, RunNext};
use crate::steps::{MAX_PASSES, Stealing, Steps};

/// Go's queues and order, written out by hand. A [`Spec`] composes the same steps in
/// any order.
///
/// # Where a runnable G goes
///
/// This is Go's `runqput`. A G that is spawned or woken goes to its P's *runnext*, a place for one
/// G, and the G that was there goes to the back of the P's own queue. When that queue holds 256 Gs,
/// its older half moves to the global queue. A G that yields, is preempted, or comes from a thread
/// with no P goes to the global queue.
///
/// # Which G runs next
///
/// This is Go's `findRunnable`. A P tries each step in turn, until one gives it a G.
///
/// 1. **Its timers.** It queues the Gs whose timers are due, for the steps below to find.
/// 2. **The global queue, on every 61st time slice.** Otherwise Gs that keep the P's own queue
///    full would starve the global one.
/// 3. **Runnext.** That G was just woken by the one before it, so its data is in the cache. It
///    inherits the time slice, so two Gs that wake each other cannot keep the P for ever.
/// 4. **Its own queue** (`runqget`), oldest first.
/// 5. **A batch from the global queue** (`globrunqget`): its fair share, and 128 Gs at most.
/// 6. **The network.** A G whose socket is ready costs no other P its work.
/// 7. **Other Ps** (`stealWork`). The M becomes a spinner, if spinners are fewer than half the busy
///    Ps. It goes round the other Ps four times in a random order, and takes half of the first
///    queue that holds any Gs (`runqsteal`, `runqgrab`). The last pass also takes their due timers
///    and their runnext.
///
/// # Stalled peers
///
/// A P whose Gs keep yielding or waking each other never gets to step 7. So about every 250 µs a
/// search begins with a look at some other Ps. If one of them has not searched for 1 ms, this P
/// takes over its due timers, or one G from its queue or its runnext. While Gs wait in its own
/// queue or the global one, it gives at most one time slice in four to such Gs.
///
/// # Hogs
///
/// With [`preempt`](Self::preempt), a G that a timer or the network wakes while every P is busy
/// preempts one of them, and runs first. A G that had to be stopped waits in a queue of its own,
/// which comes after step 7. Such Gs keep about a quarter of a P, however many others want it.
///
/// # Where it departs from Go
///
/// - Go leaves a stalled P to sysmon. Here there may be no monitor.
/// - `join` runs a child that has not started, since a started G here holds a whole stack.
/// - When a queue overflows with Gs that have not started, the few that have stay in it. A first
///   start costs far more here, so a G that a timer has woken must not wait behind a whole burst.
/// - A thief runs the oldest G that it took, where Go's runs the newest.
///
/// # Example
///
/// ```
/// let policy = gmp_policy::Go::new().global_every(31).queue_size(1024);
/// assert_eq!(gmp_core::Builder::new(policy).build()?.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias("findRunnable", "runqput"))]
pub struct Go<T = Runnable> {
    global: GlobalQueue<T>,
    hogs: Hogs<T>,
    numbers: Numbers,
}

/// The settings. The method of the same name on [`Go`] explains each.
#[derive(Clone, Copy, Debug)]
struct Numbers {
    global_every: u64,
    queue_size: usize,
    global_batch: usize,
    stealing: Stealing,
    time_slice: Duration,
    run_next: bool,
    run_next_first: bool,
    local_yield: bool,
    join_runs_child: bool,
    preempt: bool,
}

impl<T: G> Go<T> {
    /// With Go's numbers.
    pub fn new() -> Self {
        Self {
            global: GlobalQueue::new(),
            hogs: Hogs::new(),
            numbers: Numbers {
                global_every: 61,
                queue_size: 256,
                global_batch: 128,
                stealing: Stealing::GO,
                time_slice: DEFAULT_TIME_SLICE,
                run_next: true,
                run_next_first: false,
                local_yield: false,
                join_runs_child: true,
                preempt: false,
            },
        }
    }

    /// With [`local_yield`](Self::local_yield), which spares the global lock,
    /// [`run_next_first`](Self::run_next_first) and [`preempt`](Self::preempt).
    pub fn tuned() -> Self {
        Self::new()
            .local_yield(true)
            .run_next_first(true)
            .preempt(true)
    }

    /// Looks at the global queue first on every `slices`th slice; Go has 61.
    /// With 0 it never does, and a busy P can starve that queue.
    #[must_use]
    pub fn global_every(mut self, slices: u64) -> Self {
        self.numbers.global_every = slices;
        self
    }

    /// How many Gs a P's queue holds before half of them move to the global
    /// queue; Go has 256.
    ///
    /// # Panics
    /// If it is 0.
    #[must_use]
    #[track_caller]
    pub fn queue_size(mut self, gs: usize) -> Self {
        assert!(gs > 0, "`queue_size` must be 1 or more");
        self.numbers.queue_size = gs.min(usize::MAX - 1);
        self
    }

    /// The most Gs that a P takes from the global queue at once; Go has 128.
    ///
    /// # Panics
    /// If it is 0.
    #[must_use]
    #[track_caller]
    pub fn global_batch(mut self, gs: usize) -> Self {
        assert!(gs > 0, "`global_batch` must be 1 or more");
        self.numbers.global_batch = gs;
        self
    }

    /// How often a spinner goes round the other Ps before it sleeps; Go has 4.
    /// More than 1,000 count as 1,000, since the global queue waits meanwhile.
    ///
    /// # Panics
    /// If it is 0.
    #[must_use]
    #[track_caller]
    pub fn passes(mut self, passes: u32) -> Self {
        assert!(passes > 0, "`passes` must be 1 or more");
        self.numbers.stealing.passes = passes.min(MAX_PASSES);
        self
    }

    /// An M that runs out of work spins only while spinners are fewer than this
    /// share of the busy Ps; Go has 50.
    #[must_use]
    pub fn spin_limit(mut self, percent: usize) -> Self {
        self.numbers.stealing.spinner_percent = percent;
        self
    }

    /// How long a thief leaves a G in runnext to its own P; Go has 3 µs.
    /// A longer time than 1 ms counts as 1 ms, and the wait ends when the G is gone.
    #[must_use]
    pub fn steal_next(mut self, grace: Duration) -> Self {
        self.numbers.stealing.run_next_grace = Some(grace);
        self
    }

    /// How long a G, or a chain of Gs from runnext, may keep a P; Go has 10 ms.
    #[must_use]
    pub fn time_slice(mut self, length: Duration) -> Self {
        self.numbers.time_slice = length;
        self
    }

    /// Whether a G that is spawned or woken runs next on that P, as in Go.
    #[doc(alias = "runnext")]
    #[must_use]
    pub fn run_next(mut self, enabled: bool) -> Self {
        self.numbers.run_next = enabled;
        self
    }

    /// Whether runnext comes before the periodic look at the global queue. In
    /// Go it comes after, so now and then a G whose timer has fired waits for
    /// a second hog's whole slice.
    #[must_use]
    pub fn run_next_first(mut self, enabled: bool) -> Self {
        self.numbers.run_next_first = enabled;
        self
    }

    /// Whether a G that yields goes behind the others on its P, if there are
    /// any. In Go it always goes to the global queue.
    #[must_use]
    pub fn local_yield(mut self, enabled: bool) -> Self {
        self.numbers.local_yield = enabled;
        self
    }

    /// Whether `join` runs a child that has not started.
    #[must_use]
    pub fn join_runs_child(mut self, enabled: bool) -> Self {
        self.numbers.join_runs_child = enabled;
        self
    }

    /// Whether Gs that a timer or the network wakes preempt [those that only compute](Self#hogs).
    /// That takes a monitor. In Go they wait for the end of a slice, and often of several.
    #[must_use]
    pub fn preempt(mut self, enabled: bool) -> Self {
        self.numbers.preempt = enabled;
        self
    }

    /// Whether a G goes to its P's own queue, and not to the global one.
    #[inline]
    fn stays_local(&self, local: &LocalQueue<T>, reason: Reason) -> bool {
        match reason {
            Reason::Yielded => self.numbers.local_yield && local.has_others_to_yield_to(),
            Reason::Preempted => false,
            _ => true,
        }
    }
}

impl<T: G> Policy<T> for Go<T> {
    type Local = LocalQueue<T>;
    type Remote = Thief<T>;

    fn add_processor(&self, id: usize) -> (LocalQueue<T>, Thief<T>) {
        LocalQueue::new(id, self.numbers.queue_size, Discipline::Fifo)
    }

    #[inline(always)]
    fn enqueue(&self, local: Option<&mut LocalQueue<T>>, g: T, reason: Reason) -> Wake {
        if let Some(local) = &local {
            local.note_enqueue(reason);
        }
        match local {
            Some(local) if self.stays_local(local, reason) => local.push(g, &self.global),
            _ => self.global.push(g),
        }
        Wake::Any
    }

    #[inline(always)]
    fn enqueue_with(
        &self,
        local: Option<&mut LocalQueue<T>>,
        g: T,
        reason: Reason,
        processors: &impl Processors<G = T, Remote = Thief<T>>,
    ) -> Wake {
        if Hogs::<T>::takes(local.is_some(), reason) && self.numbers.preempt {
            local.inspect(|local| local.note_enqueue(reason));
            let slice = self.numbers.time_slice;
            return self.hogs.enqueue(g, reason, slice, processors);
        }
        self.enqueue(local, g, reason)
    }

    #[inline(always)]
    fn next(
        &self,
        local: &mut LocalQueue<T>,
        p: &impl P<G = T, Remote = Thief<T>>,
        m: &impl M,
    ) -> Option<T> {
        let (global, numbers) = (&self.global, &self.numbers);
        let local = &*local;
        let steps = Steps {
            global,
            local,
            p,
            m,
            enqueue: move |g, _| {
                local.push(g, global);
                Wake::Any
            },
        };
        // Only with `preempt`: a G that has preempted this P, or a hog whose turn it is.
        if self.hogs.len() > 0
            && let Some(g) = steps.hogs_first(&self.hogs, numbers.time_slice)
        {
            return Some(g);
        }
        steps
            // Now and then, before all else, a G that waits on a P which has stopped searching.
            .stall_check(&numbers.stealing, || self.global_len())
            // Due timers only queue their Gs, as a rule in runnext, for a step below to find.
            .or_else(|| steps.timers())
            // `tuned` has runnext here, so that a G woken by a timer need not wait for a hog from
            // the global queue.
            .or_else(|| numbers.run_next_first.then(|| steps.run_next())?)
            // Without this turn, a P that always has Gs of its own would starve the global queue.
            .or_else(|| steps.global_check(numbers.global_every, || p.tick()))
            // The P's own Gs, the one with the warmest cache first. Nearly every search ends here.
            .or_else(|| (!numbers.run_next_first).then(|| steps.run_next())?)
            .or_else(|| steps.local())
            // The P has run dry. It first takes work that belongs to no other P.
            .or_else(|| steps.global_batch(numbers.global_batch))
            .or_else(|| steps.network())
            // Stealing comes last, since it touches other Ps' cache lines and moves their Gs.
            .or_else(|| steps.steal(&numbers.stealing))
            .or_else(|| self.hogs.last(local, p, numbers.time_slice))
    }

    #[inline(always)]
    fn next_after_yield(&self, local: &mut LocalQueue<T>, tick: u64) -> Option<T> {
        if !self.numbers.local_yield || self.hogs.len() > 0 {
            return None;
        }
        local.pop_after_yield(self.numbers.global_every, tick)
    }

    fn has_work<'a>(&self, own: &Thief<T>, mut peers: impl Iterator<Item = &'a Thief<T>>) -> bool {
        self.global_len() > 0 || !own.is_empty() || peers.any(|peer| !peer.is_empty())
    }

    fn evict(&self, local: &mut LocalQueue<T>) -> Vec<T> {
        local.drain()
    }

    #[inline]
    fn uses_run_next(&self, reason: Reason) -> bool {
        self.numbers.run_next && matches!(reason, Reason::Spawned | Reason::Woken | Reason::Timer)
    }

    #[inline]
    fn join_runs_child(&self) -> bool {
        self.numbers.join_runs_child
    }

    #[inline]
    fn time_slice(&self) -> Duration {
        self.numbers.time_slice
    }

    fn sweep(&self, local: &mut LocalQueue<T>) -> usize {
        local.sweep() + self.global.sweep()
    }

    fn name(&self) -> String {
        let numbers = &self.numbers;
        // The two presets have their steps in different orders.
        let preset = if numbers.run_next_first {
            "tuned"
        } else {
            "go"
        };
        Spec::text_of(preset, |settings| {
            settings.global_every = numbers.global_every;
            settings.capacity = numbers.queue_size;
            settings.global_batch = numbers.global_batch;
            settings.stealing = numbers.stealing;
            settings.slice = numbers.time_slice;
            settings.join_runs_child = numbers.join_runs_child;
            settings.preempt = numbers.preempt;
            settings.run_next = if numbers.run_next {
                RunNext::On
            } else {
                RunNext::Off
            };
            settings.yielded = if numbers.local_yield {
                Place::Local
            } else {
                Place::Global
            };
        })
    }

    fn local_len(&self, remote: &Thief<T>) -> usize {
        remote.len()
    }

    fn global_len(&self) -> usize {
        self.global.len() + self.hogs.len()
    }

    fn preempts(&self) -> bool {
        self.numbers.preempt
    }

    fn preempts_only_hogs(&self) -> bool {
        self.numbers.preempt
    }
}

impl<T: G> Default for Go<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Go<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Go").field(&self.numbers).finish()
    }
}
