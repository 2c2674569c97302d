//! What an M does with a task that stops between two polls, and with the stack that it leaves.
//!
//! Such a task yields or parks as any G does, but its stack is then as free as that of a G which has
//! ended. If a direct switch follows, to a G that needs a stack, that G gets this very one, whose
//! thread-locals are installed already. `goroutine/future.rs` has the task's own side.

use std::time::Instant;

use super::{DeferredWake, Machine};
use crate::context::GStack;
use crate::goroutine::{self, ClaimedG, RunState, Runnable, SwitchReason};
use crate::policy::{Policy, Reason};
use crate::processor::PinnedP;

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Takes its stack from a task that has stopped between two polls. The caller must queue or park
    /// the task.
    #[inline(never)]
    pub(super) fn free_stack_of_task(
        &self,
        p: Option<&mut PinnedP<'s, Pol>>,
        mut stack: GStack,
    ) -> ClaimedG {
        let task = goroutine::leave_stack(&mut stack);
        match p {
            Some(p) => p.stacks.put(stack),
            None => self.scheduler.put_stack(stack),
        }
        task
    }

    /// As `park`, for a task that has stopped between two polls.
    #[inline(never)]
    pub(super) fn park_task(&self, mut p: Option<&mut PinnedP<'s, Pol>>, stack: GStack) {
        let deadline = stack.state().deadline.take();
        let task = self.free_stack_of_task(p.as_deref_mut(), stack);
        self.park_claimed(p, task, deadline);
    }

    /// Whether the G that has `stopped` is done with its stack, and `next` can run on that.
    #[inline(always)]
    pub(super) fn can_pass_stack(&self, stopped: &RunState, next: &ClaimedG) -> bool {
        (stopped.is_leaving_stack() || stopped.reason.get() == SwitchReason::Exit)
            && self.uses_plain_stack(stopped.options())
            && self.uses_plain_stack(next.options())
    }

    /// A direct switch without the switch: `next` takes the place of the G on the current stack.
    #[inline(never)]
    pub(super) fn pass_stack(
        &self,
        p: &mut Option<PinnedP<'s, Pol>>,
        stack: &mut GStack,
        next: ClaimedG,
    ) {
        let mut p = p.take().expect("a direct switch needs a P");
        if stack.state().reason.get() == SwitchReason::Yield {
            let task = goroutine::leave_stack(stack);
            next.start_on(stack, p.processor.id);
            self.queue_yielded(Some(&mut p), task.unclaim());
        } else if stack.state().is_leaving_stack() {
            let deadline = stack.state().deadline.take();
            let task = goroutine::leave_stack(stack);
            // As in any direct switch, the next G is current by the time that the last is parked.
            next.start_on(stack, p.processor.id);
            self.park_claimed(Some(&mut p), task, deadline);
        } else {
            // It has left no joiner for us to queue, or there would be no direct switch.
            goroutine::finish(stack, &self.context.g_cache);
            next.start_on(stack, p.processor.id);
        }
        if self.deferred_wake.get() != DeferredWake::NONE {
            self.flush_wake(None);
        }
        self.unpin_p(p);
    }

    #[inline(always)]
    fn park_claimed(
        &self,
        p: Option<&mut PinnedP<'s, Pol>>,
        g: ClaimedG,
        deadline: Option<Instant>,
    ) {
        let goroutine = g.goroutine();
        match (g.park(), deadline) {
            (Err(woken), _) => self.queue_or_inject(p, woken, Reason::Woken),
            (Ok(wait), Some(deadline)) => self.set_timer(p, goroutine, wait, deadline),
            (Ok(_), None) => {}
        }
    }
}
