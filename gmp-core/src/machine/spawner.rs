//! Creating Ms: Go's `newm` and `templateThread`.
//!
//! One *spawner* thread creates every M but the first. So no P stalls while a thread is created,
//! and no M inherits what a locked G has done to its own thread. In between, it makes stacks
//! ahead of a burst, and runs the [scavenger](Scavenger).

use std::io;
use std::sync::Arc;
use std::thread;

use super::{Machine, MachineShared};
use crate::context::{SignalStack, fill_pool};
use crate::goroutine::Runnable;
use crate::policy::Policy;
use crate::sched::{Scavenger, Scheduler, SpawnRequest, ThreadShortage};
use crate::stats::ignore_this_thread;
use crate::util::{abort_on_panic, warn};

/// An M's own stack holds only the scheduler, the policy and a few destructors.
const MACHINE_STACK_SIZE: usize = 1 << 20;
/// How many free stacks the spawner tries to stay ahead of a burst. The pool keeps this many of the
/// default size, so the trimmer need not free them when the burst is over.
const STACKS_AHEAD: usize = 64;

/// Starts the first M and the spawner, or else shuts the scheduler down.
pub(crate) fn start<Pol: Policy<Runnable>>(scheduler: &Arc<Scheduler<Pol>>) -> io::Result<()> {
    let started = new_machine(scheduler, true).and_then(|()| {
        let shared = Arc::clone(scheduler);
        let spawner = thread::Builder::new().name("gmp-spawner".into());
        let spawner = spawner.spawn(move || abort_on_panic(|| serve_requests(&shared)))?;
        scheduler.threads.set_spawner(spawner);
        Ok(())
    });
    started.inspect_err(|_| _ = scheduler.shut_down(None))
}

fn serve_requests<Pol: Policy<Runnable>>(scheduler: &Arc<Scheduler<Pol>>) {
    ignore_this_thread();
    let (mut warned, mut scavenger) = (false, Scavenger::new());
    while let Some(request) = scheduler.threads.wait_for_request() {
        match request {
            SpawnRequest::ForPendingP { stack } => {
                if let Some(kind) = stack {
                    fill_pool(kind, 1);
                }
                // A failure loses nothing: the P waits for an M that is free, or for the next try.
                if let Err(error) = new_machine(scheduler, false)
                    && !std::mem::replace(&mut warned, true)
                {
                    let shortage = ThreadShortage::System(error.to_string());
                    warn(format_args!("work is waiting: {shortage}"));
                }
            }
            // The M that waits to be locked reports a failure itself.
            SpawnRequest::ForThreadLock => _ = new_machine(scheduler, true),
            SpawnRequest::Helper(job) => job(),
            SpawnRequest::CheckCallQueue => scheduler.check_call_queue(),
            SpawnRequest::MakeStacks => {
                if fill_pool(scheduler.config.stacks, STACKS_AHEAD) {
                    scheduler.threads.request_stacks();
                }
            }
            SpawnRequest::Scavenge => scavenger.step(scheduler),
        }
    }
}

/// Creates an M if a pending P still needs one, or `regardless` of that.
fn new_machine<Pol: Policy<Runnable>>(
    scheduler: &Arc<Scheduler<Pol>>,
    regardless: bool,
) -> io::Result<()> {
    if !scheduler.idle.expect_thread(regardless) {
        return Ok(());
    }
    let spawn = |shared: Arc<MachineShared>| {
        // The signal stack is mapped here, where a failure can still be reported.
        let (scheduler, signal_stack) = (Arc::clone(scheduler), SignalStack::new()?);
        thread::Builder::new()
            .name(format!("gmp-m{}", shared.id))
            .stack_size(MACHINE_STACK_SIZE)
            .spawn(move || abort_on_panic(|| Machine::main(&scheduler, &shared, signal_stack)))
    };
    scheduler
        .threads
        .add(spawn)
        .inspect_err(|_| scheduler.idle.cancel_thread())
}
