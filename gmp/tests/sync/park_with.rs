//! `park_with` as the base of a user's own wait, on goroutines and plain threads alike.

use std::sync::Mutex;
use std::time::Instant;

use gmp::wait::{Waker, park_with};

use crate::SHORT;
use crate::placement::in_every_placement;

/// Two parties take turns. Each publishes its waker in `commit`, unless its turn has come by then.
#[test]
fn a_wait_that_is_committed_in_it_loses_no_wake_up() {
    in_every_placement(|placement| {
        let shared = Mutex::new((0, None::<Waker>));
        let turn = || shared.lock().unwrap().0;
        placement.run(2, |party| {
            for round in 0..200 {
                let mine = 2 * round + party;
                while turn() != mine {
                    let waker = Waker::current();
                    park_with("a turn", None, || {
                        let (turn, waiter) = &mut *shared.lock().unwrap();
                        if *turn != mine {
                            *waiter = Some(waker);
                        }
                        *turn != mine
                    });
                }
                let mut shared = shared.lock().unwrap();
                shared.0 += 1;
                let other = shared.1.take();
                drop(shared);
                other.into_iter().for_each(Waker::wake);
            }
        });
        assert_eq!(turn(), 400);
    });
}

#[test]
fn a_committed_park_lasts_until_its_deadline() {
    in_every_placement(|placement| {
        placement.run(3, |_| {
            let (deadline, mut parks) = (Instant::now() + SHORT, 0);
            while Instant::now() < deadline {
                park_with("a deadline", Some(deadline), || true);
                parks += 1;
            }
            // A park may return for no reason, but one that did not wait would do so thousands of
            // times.
            assert!(parks < 10, "{parks} parks");
        });
    });
}
