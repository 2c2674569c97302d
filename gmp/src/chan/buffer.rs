//! The messages that wait in a channel, in memory that follows their number.
//!
//! One growing ring would keep its peak for good, or else be copied whole under the spin lock. So the
//! ring grows only to the size of one *segment*, and later messages overflow into a list of further
//! segments, each of which is freed as it empties.
//!
//! The ring's messages are older than any in the overflow. So once that has begun, it takes every new
//! message until it is empty again. The ring itself is kept: were it the newest segment that stayed,
//! it would lie above all the others in the heap, and `malloc` could not give those to the kernel.

use std::collections::VecDeque;
use std::iter;

use super::waiter::{Packet, unpack};

const SEGMENT_BYTES: usize = 16 << 10;
/// However large the messages, so that not each of them costs an allocation.
const FEWEST_PER_SEGMENT: usize = 4;

pub(super) struct Buffer<T> {
    ring: VecDeque<T>,
    /// Oldest first. None is empty.
    overflow: VecDeque<VecDeque<T>>,
    len: usize,
}

// Messages are moved only in small functions that call little else. A debug build gives every move its
// own copy on the stack, and so large messages would add up along the calls.
impl<T> Buffer<T> {
    /// The messages in a segment. It is a power of two, which a ring that doubles fills exactly.
    const SEGMENT: usize = match SEGMENT_BYTES.checked_div(size_of::<T>()) {
        None => usize::MAX,
        Some(..FEWEST_PER_SEGMENT) => FEWEST_PER_SEGMENT,
        Some(fit) => 1 << fit.ilog2(),
    };

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Adds the message in `from` as the newest.
    #[inline]
    pub(super) fn push(&mut self, from: &Packet<T>) {
        self.len += 1;
        let segment = if self.len <= Self::SEGMENT && self.overflow.is_empty() {
            &mut self.ring
        } else {
            self.overflow_with_room()
        };
        segment.push_back(unpack(from));
    }

    /// Adds the message in `from` as the oldest.
    pub(super) fn push_front(&mut self, from: &Packet<T>) {
        self.len += 1;
        self.ring.push_front(unpack(from));
    }

    /// Moves the oldest message to `to`, or leaves that empty if there is none.
    #[inline]
    pub(super) fn pop(&mut self, to: &Packet<T>) {
        if self.ring.is_empty() {
            return self.pop_overflow(to);
        }
        self.len -= 1;
        to.set(self.ring.pop_front());
    }

    /// Every message, oldest first.
    pub(super) fn into_messages(self) -> impl Iterator<Item = T> {
        iter::once(self.ring).chain(self.overflow).flatten()
    }

    #[inline(never)]
    fn overflow_with_room(&mut self) -> &mut VecDeque<T> {
        if (self.overflow.back()).is_none_or(|newest| newest.len() == Self::SEGMENT) {
            (self.overflow).push_back(VecDeque::with_capacity(Self::SEGMENT));
        }
        self.overflow.back_mut().expect("just made")
    }

    #[inline(never)]
    fn pop_overflow(&mut self, to: &Packet<T>) {
        let Some(oldest) = self.overflow.front_mut() else {
            return;
        };
        self.len -= 1;
        to.set(oldest.pop_front());
        if oldest.is_empty() {
            self.overflow.pop_front();
            // This copies a few words for each segment that is left, and no message.
            if self.overflow.len() <= self.overflow.capacity() / 8 {
                self.overflow.shrink_to(2 * self.overflow.len());
            }
        }
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self {
            ring: VecDeque::new(),
            overflow: VecDeque::new(),
            len: 0,
        }
    }
}
