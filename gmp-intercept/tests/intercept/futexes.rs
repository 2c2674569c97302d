use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Barrier, Condvar, Mutex, Once, RwLock, mpsc};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use crate::support::*;

#[test]
fn each_of_stds_waits_parks() {
    on_one_p(|| {
        static MUTEX: Mutex<bool> = Mutex::new(false);
        static CHANGED: Condvar = Condvar::new();
        static RW_LOCK: RwLock<()> = RwLock::new(());
        static ONCE: Once = Once::new();

        let held = MUTEX.lock();
        let waiting = spawn_parked(|| drop(MUTEX.lock()));
        drop(held);
        waiting.join().unwrap();

        let waiting = spawn_parked(|| drop(CHANGED.wait_while(MUTEX.lock().unwrap(), |set| !*set)));
        *MUTEX.lock().unwrap() = true;
        CHANGED.notify_one();
        waiting.join().unwrap();

        let held = RW_LOCK.read();
        let waiting = [
            spawn_parked(|| drop(RW_LOCK.write())),
            spawn_parked(|| drop(RW_LOCK.read())),
        ];
        drop(held);
        waiting
            .into_iter()
            .for_each(|waiting| waiting.join().unwrap());

        let mut waiting = None;
        ONCE.call_once(|| waiting = Some(spawn_parked(|| ONCE.wait())));
        waiting.unwrap().join().unwrap();

        let (sender, receiver) = mpsc::sync_channel(0);
        let waiting = spawn_parked(move || {
            sender.send(thread::current()).unwrap();
            thread::park();
        });
        let parked = receiver.recv().unwrap();
        until_parked(&waiting);
        parked.unpark();
        waiting.join().unwrap();
    });
}

#[test]
fn parking_lot_and_crossbeam_park() {
    on_one_p(|| {
        static MUTEX: parking_lot::Mutex<u8> = parking_lot::Mutex::new(7);
        let held = MUTEX.lock();
        let (sender, receiver) = crossbeam_channel::bounded(0);
        let sending = spawn_parked(move || sender.send(*MUTEX.lock()));
        let receiving = spawn_parked(move || receiver.recv());
        drop(held);
        assert_eq!(receiving.join().unwrap(), Ok(7));
        sending.join().unwrap().unwrap();
    });
}

#[test]
fn sleeps_yields_and_timed_waits_let_others_run() {
    on_one_p(|| {
        let waits: [fn(Duration); 3] = [
            thread::sleep,
            |time| {
                let (_sender, receiver) = mpsc::channel::<()>();
                let result = receiver.recv_timeout(time);
                assert_eq!(result, Err(mpsc::RecvTimeoutError::Timeout));
            },
            |time| {
                let (lock, changed) = (Mutex::new(()), Condvar::new());
                let (_held, result) = changed.wait_timeout(lock.lock().unwrap(), time).unwrap();
                assert!(result.timed_out());
            },
        ];
        for wait in waits {
            let start = Instant::now();
            wait(10 * MILLISECOND);
            assert!(start.elapsed() >= 10 * MILLISECOND);
            // A short wait may be over before it parks, if the thread loses its core.
            spawn_parked(move || wait(TIMEOUT));
        }
        let other = gmp::spawn(|| ());
        while !other.is_finished() {
            thread::yield_now();
        }
    });
}

#[test]
fn goroutines_of_two_runtimes_and_threads_share_locks() {
    enabled(|| {
        const ROUNDS: usize = 2000;
        let shared = Arc::new((Mutex::new(0), RwLock::new([0; 2]), Barrier::new(10)));
        let work = |shared: Arc<(Mutex<usize>, RwLock<[usize; 2]>, Barrier)>| {
            let (count, pair, barrier) = &*shared;
            for round in 0..ROUNDS {
                let mut count = count.lock().unwrap();
                let before = *count;
                thread::yield_now();
                *count = before + 1;
                drop(count);
                if round % 4 == 0 {
                    let mut pair = pair.write().unwrap();
                    pair[0] += 1;
                    thread::yield_now();
                    pair[1] += 1;
                } else {
                    let [first, second] = *pair.read().unwrap();
                    assert_eq!(first, second);
                }
                if round % 50 == 0 {
                    barrier.wait();
                }
            }
        };
        let runtimes = [one_p(), one_p()];
        thread::scope(|scope| {
            let spawn = |index: usize| {
                let shared = shared.clone();
                runtimes[index % 2].spawn(move || work(shared))
            };
            let goroutines = Vec::from_iter((0..8).map(spawn));
            (0..2).for_each(|_| _ = scope.spawn(|| work(shared.clone())));
            goroutines.into_iter().for_each(|g| g.join().unwrap());
        });
        assert_eq!(*shared.0.lock().unwrap(), 10 * ROUNDS);
    });
}

pub(crate) fn futex(
    word: &AtomicU32,
    command: i32,
    value: u32,
    time: *const libc::timespec,
    bitset: u32,
) -> Result<i64, i32> {
    let operation = command | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word is valid, and serves as the second too. Callers pass a valid time, or a count.
    let result =
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, time, word, bitset) };
    if result < 0 { Err(errno()) } else { Ok(result) }
}

#[test]
fn a_wake_counts_whom_it_woke_and_heeds_their_bits() {
    on_one_p(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        let wait = |bits| {
            spawn_parked(move || futex(&WORD, libc::FUTEX_WAIT_BITSET, 0, ptr::null(), bits))
        };
        let waiting = [1, 2, 2, 3, 4].map(wait);
        let wake = |most, bits| futex(&WORD, libc::FUTEX_WAKE_BITSET, most, ptr::null(), bits);
        assert_eq!([wake(9, 8), wake(2, 2), wake(9, 3)], [Ok(0), Ok(2), Ok(2)]);
        assert_eq!(
            futex(
                &WORD,
                libc::FUTEX_CMP_REQUEUE,
                0,
                ptr::without_provenance(9),
                0
            ),
            Ok(1)
        );
        assert_eq!(waiting.map(|g| g.join().unwrap()), [Ok(0); 5]);
    });
}

#[test]
fn threads_that_always_wait_do_not_starve_a_goroutine() {
    enabled(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        let wait = || futex(&WORD, libc::FUTEX_WAIT, 0, ptr::null(), 0);
        let runtime = one_p();
        let waiting = runtime.spawn(wait);
        until_parked(&waiting);
        for _ in 0..5 {
            let (report, reported) = mpsc::channel();
            let thread = thread::spawn(move || {
                report.send(nix::unistd::gettid()).unwrap();
                wait()
            });
            let path = format!("/proc/self/task/{}/syscall", reported.recv().unwrap());
            let in_the_wait = format!("{} {:p} ", libc::SYS_futex, &WORD);
            while !std::fs::read_to_string(&path)
                .unwrap()
                .starts_with(&in_the_wait)
            {
                thread::yield_now();
            }
            assert_eq!(futex(&WORD, libc::FUTEX_WAKE, 1, ptr::null(), 0), Ok(1));
            assert_eq!(thread.join().unwrap(), Ok(0));
        }
        assert_eq!(waiting.join().unwrap(), Ok(0));
    });
}

#[test]
fn an_intercepted_wait_leaves_an_earlier_wake_up_for_gmps_own_park() {
    on_one_p(|| {
        static IS_WOKEN: AtomicBool = AtomicBool::new(false);
        let waker = gmp::wait::Waker::current();
        gmp::spawn(move || {
            IS_WOKEN.store(true, SeqCst);
            waker.wake();
        });
        thread::sleep(MILLISECOND);
        gmp::wait::park("a wake-up that came during the sleep");
        assert!(IS_WOKEN.load(SeqCst));
    });
}
