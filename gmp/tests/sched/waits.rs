//! What other crates build their waits from: `park`, `park_with` and `Waker`.

use std::panic::{catch_unwind, panic_any};
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};
use std::thread;
use std::time::Instant;

use gmp::wait::{Waker, park, park_until, park_with};

use crate::common::{Count, each_setup, everywhere, join_all};
use crate::{MILLISECOND, until_parked};

/// Runs `test` on a plain thread too.
fn on_threads_and_goroutines(test: fn()) {
    test();
    everywhere(test);
}

#[test]
fn a_wake_up_that_comes_first_is_kept() {
    on_threads_and_goroutines(|| {
        Waker::current().wake();
        park("token");
        Waker::current().wake();
        gmp::yield_now();
        park_with("token", None, || true);
    });
}

#[test]
fn a_park_ends_at_its_deadline() {
    on_threads_and_goroutines(|| {
        park_until("past", Some(Instant::now() - MILLISECOND));
        park_until("soon", Some(Instant::now() + MILLISECOND));
        park_with("soon", Some(Instant::now() + MILLISECOND), || true);
    });
}

#[test]
fn a_commit_runs_off_the_goroutine_and_may_call_the_park_off() {
    on_threads_and_goroutines(|| {
        let mut seen = None;
        park_with("called off", None, || {
            seen = Some(gmp::in_goroutine());
            false
        });
        assert_eq!(seen, Some(false));
    });
}

#[test]
fn a_commit_runs_on_another_stack() {
    everywhere(|| {
        let address = |place: &u8| std::ptr::from_ref(std::hint::black_box(place)).addr();
        let (own, mut distance) = (0, 0);
        park_with("measure", None, || {
            let other = 0;
            distance = address(&own).abs_diff(address(&other));
            false
        });
        assert!(distance > 64 << 10, "{distance}");
    });
}

#[test]
fn a_panic_in_a_commit_is_the_caller_s() {
    on_threads_and_goroutines(|| {
        let panic = catch_unwind(|| park_with("fails", None, || panic_any(5_u8)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&5_u8));
        gmp::sleep(MILLISECOND);
    });
}

#[test]
fn a_waker_that_is_published_by_the_commit_is_never_too_early() {
    on_threads_and_goroutines(|| {
        let (publish, published) = mpsc::channel::<Waker>();
        let waking = thread::spawn(move || published.iter().map(Waker::wake).count());
        for _ in 0..100 {
            let waker = Waker::current();
            park_with("published", None, || publish.send(waker).is_ok());
        }
        drop(publish);
        assert_eq!(gmp::blocking(|| waking.join().unwrap()), 100);
    });
}

#[test]
fn a_turn_goes_round_a_thread_and_the_goroutines_of_two_runtimes() {
    const PLAYERS: usize = 5;
    type Seats = Arc<Mutex<[Option<Waker>; PLAYERS]>>;

    fn play(seat: usize, seats: &Seats, turns: &Count) {
        let waker = Waker::current();
        seats.lock().unwrap()[seat] = Some(waker);
        for round in 0..50 {
            while turns.get() != round * PLAYERS + seat {
                park("turn");
            }
            turns.add();
            let next = seats.lock().unwrap()[(seat + 1) % PLAYERS].clone();
            next.into_iter().for_each(Waker::wake);
        }
    }

    each_setup(|setup| {
        let runtimes = [setup.unmonitored(2), setup.unmonitored(1)];
        let (seats, turns) = (Seats::default(), Count::default());
        let players = [(1, 0), (2, 0), (3, 1), (4, 0)].map(|(seat, runtime)| {
            let seats = Arc::clone(&seats);
            runtimes[runtime].spawn(turns.lend(move |turns| play(seat, &seats, turns)))
        });
        play(0, &seats, &turns);
        join_all(players);
        assert_eq!(turns.get(), 50 * PLAYERS);
    });
}

#[test]
fn a_waker_outlives_its_goroutine_and_its_runtime() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        let ended = runtime.run(Waker::current);
        ended.wake_by_ref();

        let (publish, published) = mpsc::channel();
        let leaked = runtime.spawn(move || {
            publish.send(Waker::current()).unwrap();
            park("for ever");
        });
        until_parked(&leaked);
        assert_eq!(runtime.shutdown_leaking(), Some(1));
        ended.wake();
        published.recv().unwrap().wake();
        assert_eq!(crate::aborted(leaked), gmp::Aborted::Leaked);
    });
}

#[test]
fn a_future_s_waker_that_panics_harms_nobody_else() {
    struct Faulty(Count);

    impl std::task::Wake for Faulty {
        fn wake(self: Arc<Self>) {
            self.0.add();
            panic_any(());
        }
    }

    everywhere(|| {
        let calls = Count::default();
        let faulty = std::task::Waker::from(Arc::new(Faulty(calls.clone())));
        let (release, released) = gmp::chan::bounded::<()>(0);
        let mut g = gmp::spawn(move || released.recv().is_err());
        assert!(
            pin!(&mut g)
                .poll(&mut Context::from_waker(&faulty))
                .is_pending()
        );
        drop(release);
        crate::common::until(|| calls.get() == 1);
        assert!(g.join().unwrap());
        Waker::from(faulty).wake();
        assert_eq!(calls.get(), 2);
    });
}

#[test]
fn a_handle_is_a_future_that_wakes_whoever_polled_it() {
    everywhere(|| {
        let (release, released) = gmp::chan::bounded::<()>(0);
        let mut future = pin!(gmp::spawn(move || released.recv().is_err()));
        let idle = &mut Context::from_waker(std::task::Waker::noop());
        assert!(future.as_mut().poll(idle).is_pending());

        let waker = Arc::new(Waker::current()).into();
        let mut release = Some(release);
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return assert!(result.unwrap()),
                Poll::Pending => drop(release.take()),
            }
            park("future");
        }
    });
}
