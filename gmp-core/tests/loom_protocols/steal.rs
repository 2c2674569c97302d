//! A P's ring, which its M fills and takes from while thieves take from it too.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::ring::{FullAt, Ring};
use crate::sync::AtomicU64;
use crate::{fork, model_with_preemptions};

/// Both halves of an entry hold its number, so a torn read shows.
type Slot = [AtomicU64; 2];

/// Returns whether there was room.
fn push<const N: usize>(ring: &Ring<Slot, N>, full_at: &FullAt, number: u64) -> bool {
    let fill = |slot: &Slot, number| slot.iter().for_each(|half| half.store(number, Relaxed));
    ring.push(full_at, number, fill).is_ok()
}

fn pop<const N: usize>(ring: &Ring<Slot, N>) -> Option<u64> {
    let [first, second] = ring.pop(|slot| slot.each_ref().map(|half| half.load(Relaxed)))?;
    assert_eq!(first, second, "took parts of two entries");
    Some(first)
}

#[test]
fn each_entry_is_taken_once_and_whole_while_its_slot_is_filled_again() {
    model_with_preemptions(3, || {
        let (ring, full_at) = (Arc::new(Ring::<Slot, 1>::new()), FullAt::default());
        let thief = fork(&ring, pop);
        let (mut pushed, mut taken) = (Vec::new(), Vec::new());
        for number in 1..=3 {
            if push(&ring, &full_at, number) {
                pushed.push(number);
            } else {
                taken.extend(pop(&ring));
            }
        }
        taken.extend(thief.join().unwrap());
        taken.extend(pop(&ring));
        taken.sort_unstable();
        assert_eq!(taken, pushed);
    });
}

#[test]
fn two_thieves_share_the_entries_and_never_see_the_ends_crossed() {
    model_with_preemptions(2, || {
        let (ring, full_at) = (Arc::new(Ring::<Slot, 2>::new()), FullAt::default());
        let thieves = [(); 2].map(|()| fork(&ring, |ring| (ring.len(), pop(ring))));
        assert!(push(&ring, &full_at, 1) && push(&ring, &full_at, 2));
        let mut taken = Vec::from_iter(thieves.into_iter().flat_map(|t| t.join().unwrap().1));
        taken.extend(std::iter::from_fn(|| pop(&ring)));
        taken.sort_unstable();
        assert_eq!(taken, [1, 2]);
    });
}
