//! After a request for a P, either a search has found the urgent G or the running G is to yield.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::preemption::{Preemptible, Preemption};
use crate::sync::AtomicBool;
use crate::{fork, join_all, model_with_preemptions, race};

const P: usize = 0;

struct Machine {
    flag: AtomicBool,
    processor: Option<usize>,
}

impl Machine {
    fn new(processor: Option<usize>) -> Arc<Self> {
        let flag = AtomicBool::new(false);
        Arc::new(Self { flag, processor })
    }

    fn is_asked(&self) -> bool {
        self.flag.load(Relaxed)
    }
}

impl Preemptible for Machine {
    fn flag(&self) -> &AtomicBool {
        &self.flag
    }

    fn ask_to_yield(&self) {
        // It stands for a plain store, which loom could put out of order with the M's swap.
        self.flag.swap(true, Relaxed);
    }

    fn processor(&self) -> Option<usize> {
        self.processor
    }

    fn count_slice(&self) {}
}

struct Processor {
    preemption: Preemption<Machine>,
    holder: Arc<Machine>,
    /// Whether each of two urgent Gs is queued. Only the request publishes that.
    queued: [AtomicBool; 2],
}

impl Processor {
    fn held_by(holder: Arc<Machine>) -> Arc<Self> {
        let preemption = Preemption::new();
        preemption.set_holder(&holder);
        Arc::new(Self {
            preemption,
            holder,
            queued: Default::default(),
        })
    }

    /// Its G has run out of time, so that the next slice begins by clearing the flag.
    fn at_the_end_of_a_slice() -> Arc<Self> {
        let p = Self::held_by(Machine::new(Some(P)));
        p.holder.ask_to_yield();
        p
    }

    fn queue_urgent(&self, g: usize) {
        self.queued[g].store(true, Relaxed);
        self.preemption.request(P);
    }

    /// Searches and begins a slice, as `Machine::search` does. Returns which Gs it saw.
    fn search(&self) -> [bool; 2] {
        if self.holder.is_asked() {
            self.preemption.end_request();
        }
        let seen = self.queued.each_ref().map(|queued| queued.load(Relaxed));
        self.preemption.begin_slice(&self.holder);
        seen
    }
}

#[test]
fn a_request_outlives_the_start_of_a_slice() {
    loom::model(|| {
        let p = Processor::at_the_end_of_a_slice();
        let ((), seen) = race(&p, |p| p.queue_urgent(0), Processor::search);
        assert!(seen[0] || p.holder.is_asked(), "the request is lost");
    });
}

#[test]
fn a_search_that_ends_two_requests_sees_the_gs_of_both() {
    model_with_preemptions(3, || {
        let p = Processor::at_the_end_of_a_slice();
        let requesters = [0, 1].map(|g| fork(&p, move |p| p.queue_urgent(g)));
        let seen = p.search();
        join_all(requesters);
        assert!(seen == [true; 2] || p.holder.is_asked());
    });
}

#[test]
fn a_request_reaches_an_m_that_takes_up_the_p_without_a_search() {
    // An M that regains a P has it by then, and one that is resumed is yet to be given it.
    for processor in [Some(P), None] {
        loom::model(move || {
            let (p, next) = (
                Processor::held_by(Machine::new(Some(P + 1))),
                Machine::new(processor),
            );
            let taker = Arc::clone(&next);
            let take_up = move |p: &Processor| p.preemption.set_holder(&taker);
            race(&p, |p| p.queue_urgent(0), take_up);
            assert!(next.is_asked(), "the request is lost");
            assert!(!p.holder.is_asked(), "it has gone on to another P");
        });
    }
}
