use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gmp::sync::{Once, OnceState};

use crate::placement::in_every_placement;
use crate::{SHORT, panic_of};

#[test]
fn one_caller_initialises_and_the_others_wait_for_it() {
    in_every_placement(|placement| {
        let (once, runs) = (Once::new(), AtomicUsize::new(0));
        let seen = placement.run(6, |_| {
            once.call_once(|| {
                assert_eq!(once.state(), OnceState::InProgress);
                gmp::sleep(SHORT);
                runs.fetch_add(1, SeqCst);
            });
            runs.load(SeqCst)
        });
        assert_eq!((seen, once.is_completed()), (vec![1; 6], true));
    });
}

#[test]
fn a_panic_poisons_it_until_a_forced_call_succeeds() {
    let once = Once::new();
    assert_eq!(once.state(), OnceState::New);
    assert_eq!(panic_of(|| once.call_once(|| panic!("first"))), "first");
    assert!(panic_of(|| once.call_once(|| ())).contains("poisoned"));
    let mut found = None;
    once.call_once_force(|state| found = Some(state));
    assert_eq!(found, Some(OnceState::Poisoned));
    once.call_once(|| panic!("it is done"));
}
