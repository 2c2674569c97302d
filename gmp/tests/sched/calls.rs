//! Announced calls, with no monitor to hand the P on.

use std::panic::{catch_unwind, panic_any};
use std::sync::{Arc, Barrier};
use std::thread;

use crate::MILLISECOND;
use crate::common::{Count, each_setup, everywhere, join_all};

#[test]
fn more_goroutines_than_ps_can_block_at_once() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let barrier = Arc::new(Barrier::new(8));
        let leaders = join_all((0..8).map(|index| {
            let barrier = Arc::clone(&barrier);
            runtime.spawn(move || match index % 2 {
                0 => gmp::syscall(|| barrier.wait().is_leader()),
                _ => gmp::blocking(|| barrier.wait().is_leader()),
            })
        }));
        assert_eq!(leaders.into_iter().filter(|&leader| leader).count(), 1);
    });
}

#[test]
fn a_goroutine_needs_a_p_again_before_it_goes_on() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let steps = Count::default();
        join_all((0..4).map(|_| {
            runtime.spawn(steps.lend(|steps| {
                for _ in 0..20 {
                    gmp::blocking(|| thread::sleep(MILLISECOND / 20));
                    let before = steps.add();
                    thread::sleep(MILLISECOND / 10);
                    assert_eq!(steps.get(), before + 1, "two ran on one P");
                }
            }))
        }));
    });
}

#[test]
fn inside_a_call_waits_block_the_thread_and_spawn_still_works() {
    everywhere(|| {
        let result = gmp::syscall(|| {
            assert!(!gmp::in_goroutine());
            gmp::sleep(MILLISECOND);
            gmp::yield_now();
            gmp::blocking(|| gmp::spawn(gmp::in_goroutine).join().unwrap())
        });
        assert!(result && gmp::in_goroutine());
    });
}

#[test]
fn a_panic_leaves_a_call_as_a_return_does() {
    everywhere(|| {
        catch_unwind(|| gmp::syscall(|| panic_any(()))).unwrap_err();
        catch_unwind(|| gmp::blocking(|| panic_any(()))).unwrap_err();
        catch_unwind(|| gmp::with_os_thread_locals(|| panic_any(()))).unwrap_err();
        assert!(gmp::in_goroutine() && !thread::panicking());
        assert_eq!(gmp::spawn(|| 3).join().unwrap(), 3);
    });
}
