//! Starting a thread that inherits nothing from a locked G.
//!
//! A new thread inherits its creator's CPU affinity, nice value, signal mask and namespaces. A G
//! that is locked to its M may have changed those. So, as with Go's `templateThread`, a locked M
//! has another thread create threads for it.

use std::cell::OnceCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{Builder, JoinHandle};

use super::on_machine_tls;
use crate::util::lock;

/// The creation of one thread.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// Queues a job for the template thread, or gives it back if the caller should run it.
type Submit = Box<dyn Fn(Job) -> Result<(), Job>>;

thread_local! {
    static TEMPLATE: OnceCell<Submit> = const { OnceCell::new() };
}

/// Tells the calling M's thread how to reach its runtime's template thread.
pub(crate) fn set_template_thread(submit: impl Fn(Job) -> Result<(), Job> + 'static) {
    TEMPLATE.with(|template| _ = template.set(Box::new(submit)));
}

/// As `builder.spawn(work)`, for a thread that serves more goroutines than the calling one.
///
/// A goroutine that is [locked to its thread](crate::lock_os_thread) may have changed that
/// thread's CPU affinity or nice value. The new thread does not inherit those changes.
///
/// # Errors
/// The system refuses the thread.
///
/// # Panics
/// As `Builder::spawn` does, if the name has a null byte.
pub fn spawn_helper_thread<F, T>(builder: Builder, work: F) -> io::Result<JoinHandle<T>>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // If the thread is refused, `work` must be dropped here and not by the template thread.
    let work = Arc::new(Mutex::new(Some(work)));
    let for_thread = Arc::clone(&work);
    let run = move || {
        let work = lock(&for_thread).take();
        work.expect("a thread starts once")()
    };
    let (reply, spawned) = mpsc::sync_channel(1);
    let job: Job =
        Box::new(move || _ = reply.send(catch_unwind(AssertUnwindSafe(|| builder.spawn(run)))));
    let spawn = || {
        let mut unsent = Some(job);
        // This fails only on a thread that is ending, which no G is locked to.
        let _ = TEMPLATE.try_with(|template| {
            if let Some(submit) = template.get() {
                unsent = unsent.take().and_then(|job| submit(job).err());
            }
        });
        if let Some(job) = unsent {
            job();
        }
        spawned.recv().expect("every job is run")
    };
    on_machine_tls(spawn).unwrap_or_else(|panic| resume_unwind(panic))
}
