//! The tree of contexts.
//!
//! | a node is | it holds | it becomes ended when |
//! |---|---|---|
//! | live | its parent, and weakly its children | it or an ancestor is cancelled, or someone sees that its deadline has passed |
//! | ended, for good | why, and no links | |
//!
//! Nothing runs at a deadline. A node copies the earliest deadline of its ancestors, and whoever
//! asks or waits compares that with the clock.
//!
//! No child misses a cancellation: it is added under the lock that ending takes the children
//! under, so it is either taken or finds its parent ended. No waiter does: the reason is set before
//! the timer fires, and a waiter subscribes to the timer before it looks for a reason.
//!
//! One lock is held at a time, and nothing recurses, so a chain may be as deep as memory allows.

use std::collections::BTreeMap;
use std::mem;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use super::error::{Cancelled, Cause};
use crate::chan::Receiver;
use crate::chan::timer::{Repeat, Timer};
use crate::util::ShortLock;

#[derive(Clone)]
pub(super) struct Deadline {
    pub(super) at: Instant,
    pub(super) cause: Option<Cause>,
}

pub(super) struct Node {
    pub(super) deadline: Option<Deadline>,
    /// Behind `done`: due at the deadline, or from when the node ended. It keeps the node alive,
    /// so that a cancellation reaches a receiver that has outlived its context.
    timer: Weak<Timer>,
    /// Set under the lock, as the links are taken.
    ended: OnceLock<Cancelled>,
    links: ShortLock<Option<Links>>,
}

// No user code runs while a node is half changed.
impl UnwindSafe for Node {}
impl RefUnwindSafe for Node {}

#[derive(Default)]
struct Links {
    /// With our key among its children. It keeps the way from our ancestors to us open.
    parent: Option<(Arc<Node>, u64)>,
    /// A slab would keep its peak, and a root may live as long as the process.
    children: BTreeMap<u64, Weak<Node>>,
}

impl Node {
    /// A root, and its `done`.
    pub(super) fn new(deadline: Option<Deadline>) -> (Arc<Node>, Receiver<()>) {
        let due = deadline.as_ref().map(|deadline| deadline.at);
        let mut node = None;
        let timer = Arc::new_cyclic(|timer| {
            let node = node.insert(Arc::new(Node {
                deadline,
                timer: timer.clone(),
                ended: OnceLock::new(),
                links: ShortLock::new(Some(Links::default())),
            }));
            Timer::new(due, Repeat::Always).owned_by(node.clone())
        });
        (node.expect("just made"), Receiver::from_timer(timer, drop))
    }

    /// Makes a new root, whose deadline is no later than ours, our child. False if we have ended.
    pub(super) fn add_child(self: &Arc<Self>, child: &Arc<Node>) -> bool {
        let Some(key) = self.edit(|links| links.insert_child(child)) else {
            return false;
        };
        // If this finds the child ended, we have taken our children and need not hear when this one
        // goes.
        child.edit(|links| links.parent = Some((self.clone(), key)));
        true
    }

    /// `None` if the node has ended.
    fn edit<R>(&self, change: impl FnOnce(&mut Links) -> R) -> Option<R> {
        self.links.with(|links| links.as_mut().map(change))
    }

    /// Why the node has ended, if it has.
    #[inline]
    pub(super) fn reason(&self) -> Option<&Cancelled> {
        if self.ended.get().is_none() {
            let now = self.deadline.as_ref().map(|_| crate::time::now())?;
            self.cancel(&self.timeout(now)?, now);
        }
        // Whoever ended it may not have got this far, and `done` must agree with our answer.
        self.fire_done();
        self.ended.get()
    }

    fn timeout(&self, now: Instant) -> Option<Cancelled> {
        let deadline = self.deadline.as_ref().filter(|d| d.at <= now)?;
        Some(Cancelled {
            is_timeout: true,
            cause: deadline.cause.clone(),
        })
    }

    /// Ends this node and all below it.
    pub(super) fn cancel(&self, reason: &Cancelled, now: Instant) {
        let mut pending = Vec::new();
        self.end(reason, now, &mut pending);
        while let Some(child) = pending.pop() {
            if let Some(child) = child.upgrade() {
                child.end(reason, now, &mut pending);
            }
        }
    }

    /// Ends this node, unless it has ended, and adds its children to `pending`.
    fn end(&self, reason: &Cancelled, now: Instant, pending: &mut Vec<Weak<Node>>) {
        // A deadline that has passed came first, even if nobody has looked since.
        let mut reason = Some(self.timeout(now).unwrap_or_else(|| reason.clone()));
        let links = self.links.with(|links| {
            self.ended.get_or_init(|| reason.take().expect("set above"));
            links.take()
        });
        self.fire_done();
        if let Some(mut links) = links {
            pending.extend(mem::take(&mut links.children).into_values());
            links.leave_parent();
        }
    }

    fn fire_done(&self) {
        if let Some(timer) = self.timer.upgrade() {
            timer.fire();
        }
    }

    fn take_links(&self) -> Option<Links> {
        self.links.lock().take()
    }
}

impl Links {
    /// Returns the child's key.
    fn insert_child(&mut self, child: &Arc<Node>) -> u64 {
        let key = self
            .children
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        self.children.insert(key, Arc::downgrade(child));
        key
    }

    /// Returns the parent, for the caller to drop.
    fn leave_parent(self) -> Option<Arc<Node>> {
        let (parent, key) = self.parent?;
        parent.edit(|links| links.children.remove(&key));
        Some(parent)
    }
}

impl Drop for Node {
    /// Also unlinks the ancestors that only we kept alive, so that their drops find nothing to do.
    fn drop(&mut self) {
        let mut links = self.take_links();
        while let Some(parent) = links.and_then(Links::leave_parent) {
            links = Arc::into_inner(parent).and_then(|parent| parent.take_links());
        }
    }
}
