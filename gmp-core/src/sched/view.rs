//! The live runtime's [`Processors`]: what a policy sees while it queues a G.

use std::cell::OnceCell;
use std::time::Instant;

use super::Scheduler;
use crate::goroutine::Runnable;
use crate::policy::{Policy, Processors};
use crate::processor::{Processor, TableGuard};

/// Use it on the M's thread-locals, where the table of Ps keeps its reader's epoch.
pub(crate) struct View<'s, Pol: Policy<Runnable>> {
    scheduler: &'s Scheduler<Pol>,
    own: Option<&'s Processor<Pol>>,
    /// Read only if the policy looks at another P.
    table: OnceCell<TableGuard<'s, Processor<Pol>>>,
}

impl<'s, Pol: Policy<Runnable>> View<'s, Pol> {
    #[inline(always)]
    pub(crate) fn new(scheduler: &'s Scheduler<Pol>, own: Option<&'s Processor<Pol>>) -> Self {
        Self {
            scheduler,
            own,
            table: OnceCell::new(),
        }
    }

    #[inline]
    fn processor(&self, id: usize) -> &'s Processor<Pol> {
        let in_table = || self.table.get_or_init(|| self.scheduler.processors.read());
        let own = self.own.filter(|own| own.id == id);
        own.unwrap_or_else(|| in_table().get(id))
    }
}

impl<Pol: Policy<Runnable>> Processors for View<'_, Pol> {
    type G = Runnable;
    type Remote = Pol::Remote;

    #[inline]
    fn own(&self) -> Option<usize> {
        self.own.map(|own| own.id)
    }

    #[inline]
    fn count(&self) -> usize {
        self.scheduler.procs()
    }

    #[inline]
    fn is_idle(&self, processor: usize) -> bool {
        self.processor(processor).status.has_no_holder()
    }

    #[inline]
    fn remote(&self, processor: usize) -> &Pol::Remote {
        &self.processor(processor).remote
    }

    #[inline]
    fn running<R>(&self, processor: usize, look: impl FnOnce(&Runnable) -> R) -> Option<R> {
        let g = self.processor(processor).run.goroutine.get()?;
        Some(Runnable::look_at(g, look))
    }

    fn now(&self) -> Instant {
        self.scheduler.instant_now()
    }

    #[inline]
    fn coarse_now(&self) -> Instant {
        let last_reading = self.own.and_then(|own| own.run.since());
        last_reading.map_or_else(|| self.now(), |nanos| self.scheduler.instant(nanos))
    }
}
