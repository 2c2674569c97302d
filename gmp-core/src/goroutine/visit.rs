//! Reading the parts of a G that only its owner may touch, for a dump.
//!
//! **Its stack.** The visitor takes a waiting G as its owner, and parks it again
//! afterwards. A waker or a timer that comes meanwhile leaves a token, as for a
//! running G, and the visitor then queues it. So no wake-up is lost.
//!
//! **Its name**, in any state. The reader announces the options that it is about
//! to read, and then checks that the G still has them. Whoever frees options
//! takes them from the G, and then waits while they are announced. All four steps
//! are `SeqCst`, so one side sees the other.

use std::ops::Range;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use super::{Entry, Goroutine, Options, Stack, Tenant};
use crate::policy::Reason;
use crate::protocol::status::Parked;
use crate::util::lock;

/// One visitor at a time, so that none takes a G in another's hands for running.
static VISITING: Mutex<()> = Mutex::new(());
static BEING_READ: AtomicPtr<Options> = AtomicPtr::new(ptr::null_mut());

impl Goroutine {
    /// Calls `read` with the tenant and the stack of a G that is waiting, and
    /// keeps it so meanwhile. `read` must not unwind.
    pub(super) fn visit<R>(
        &'static self,
        read: impl FnOnce(&Tenant, Range<usize>) -> R,
    ) -> Option<R> {
        let visiting = lock(&VISITING);
        if !self.status.begin_visit() {
            return None;
        }
        // SAFETY: the visit makes the cell ours.
        let result = match unsafe { &*self.stack.get() } {
            Stack::Left(slot) | Stack::Locked(slot) => read(slot.tenant(), slot.frames()),
            _ => unreachable!("a G waits that left no slot"),
        };
        let parked = self.status.park();
        drop(visiting);
        if let Parked::Woken(ticket) = parked {
            Entry::open(self, ticket).send_to_runtime(Reason::Woken);
        }
        Some(result)
    }

    /// The name of whichever G has the record. Call it off the G's side, since
    /// whoever frees that name spins meanwhile.
    pub(super) fn copy_name(&self) -> Option<String> {
        let options = Some(self.options.load(SeqCst)).filter(|options| !options.is_null())?;
        let _visiting = lock(&VISITING);
        BEING_READ.store(options, SeqCst);
        let current = self.options.load(SeqCst);
        // SAFETY: they were announced while the G had them, so they are not freed yet.
        let name = (current == options).then(|| unsafe { &*current }.name.clone());
        BEING_READ.store(ptr::null_mut(), SeqCst);
        name.flatten()
    }

    /// # Safety
    /// It has options, and neither the G nor its joiner uses them any more.
    #[inline(never)]
    pub(super) unsafe fn free_options(&self) {
        let options = self.options.swap(ptr::null_mut(), SeqCst);
        while BEING_READ.load(SeqCst) == options {
            std::thread::yield_now();
        }
        // SAFETY: `create` made it from a box, and no reader can reach it now.
        drop(unsafe { Box::from_raw(options) });
    }
}
