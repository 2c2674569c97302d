//! How the signal handler finds its thread's [`HandlerState`] without a thread-local.
//!
//! In a library that was loaded with `dlopen`, the first use of a thread-local may allocate, which
//! a handler must not. A worker may also have switched to other thread-locals, as gmp's do.
//!
//! So there is a list of nodes, which are reused and never freed so that it can be walked at any
//! time. A node belongs to the thread whose id it holds. Only that thread and its own handler touch
//! the state, and the thread cannot free it while it is in the handler.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicPtr, compiler_fence};
use std::{iter, ptr};

use nix::unistd::gettid;

use crate::suspend::HandlerState;

const VACANT: libc::pid_t = 0;

static HEAD: AtomicPtr<Node> = AtomicPtr::new(ptr::null_mut());

#[derive(Default)]
struct Node {
    tid: AtomicI32,
    state: AtomicPtr<HandlerState>,
    next: AtomicPtr<Node>,
}

fn nodes() -> impl Iterator<Item = &'static Node> {
    fn follow(link: &AtomicPtr<Node>) -> Option<&'static Node> {
        // SAFETY: a link is null or points to a leaked node, published by the CAS in `add_node`.
        unsafe { link.load(Acquire).as_ref() }
    }
    iter::successors(follow(&HEAD), |node| follow(&node.next))
}

fn add_node(tid: libc::pid_t) -> &'static Node {
    let node: &Node = Box::leak(Box::new(Node {
        tid: tid.into(),
        ..Node::default()
    }));
    // The release pairs with the load in `nodes`.
    let _ = HEAD.fetch_update(Release, Acquire, |head| {
        node.next.store(head, Relaxed);
        Some(ptr::from_ref(node).cast_mut())
    });
    node
}

/// Calls `visit` with each state of the calling thread, one per registration.
pub(super) fn for_this_thread(mut visit: impl FnMut(&HandlerState)) {
    let tid = gettid().as_raw();
    for node in nodes().filter(|node| node.tid.load(Relaxed) == tid) {
        // SAFETY: only this thread frees the state, after clearing the pointer. (If an earlier
        // thread with this id leaked its entry, nobody does.) Pairs with `TableEntry::new`.
        if let Some(state) = unsafe { node.state.load(Acquire).as_ref() } {
            visit(state);
        }
    }
}

/// The calling thread's entry in the table.
pub(crate) struct TableEntry {
    node: &'static Node,
    _not_send: PhantomData<*const ()>,
}

impl TableEntry {
    pub(crate) fn new(state: HandlerState) -> Self {
        let tid = gettid().as_raw();
        // The acquire pairs with the store of `VACANT` in `drop`.
        let claim = |node: &&Node| {
            node.tid.load(Relaxed) == VACANT
                && node
                    .tid
                    .compare_exchange(VACANT, tid, Acquire, Relaxed)
                    .is_ok()
        };
        let node = nodes().find(claim).unwrap_or_else(|| add_node(tid));
        // Pairs with the load in `for_this_thread`.
        node.state.store(Box::into_raw(Box::new(state)), Release);
        Self {
            node,
            _not_send: PhantomData,
        }
    }
}

impl Drop for TableEntry {
    fn drop(&mut self) {
        // A signal that the monitor has just sent is delivered on the way back from this system
        // call, while the handler can still tell that it is ours.
        if gettid().as_raw() != self.node.tid.load(Relaxed) {
            // After a fork, or on a stack that changed threads. The owner's handler may be
            // using the state, so leak it.
            return;
        }
        let state = self.node.state.swap(ptr::null_mut(), Relaxed);
        // Pairs with the handler's load: it must see null before the state is freed.
        compiler_fence(SeqCst);
        // Pairs with the claim in `new`.
        self.node.tid.store(VACANT, Release);
        // SAFETY: it came from `Box::into_raw` in `new`, and no handler can reach it any more.
        drop(unsafe { Box::from_raw(state) });
    }
}
