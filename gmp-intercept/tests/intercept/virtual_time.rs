//! std's clocks, sleeps and timeouts inside a `gmp::testing` test.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use backon::{BlockingRetryable, ExponentialBuilder};
use gmp::testing::{self, FailureKind};

use crate::support::*;

/// A test that really waited for this would be killed.
const HOUR: Duration = Duration::from_secs(3600);

fn in_test(body: impl FnOnce() + Send + 'static) {
    enabled(|| testing::run(body));
}

/// Checks that `wait` moves each clock by exactly `time`.
#[track_caller]
fn lasts<R>(time: Duration, wait: impl FnOnce() -> R) -> R {
    let (instant, date) = (Instant::now(), SystemTime::now());
    assert_eq!(instant, gmp::time::now());
    let result = wait();
    assert_eq!((instant.elapsed(), date.elapsed().unwrap()), (time, time));
    assert_eq!(Instant::now(), gmp::time::now());
    result
}

#[test]
fn sleeps_and_the_timeouts_of_futexes_follow_the_virtual_clock() {
    in_test(|| {
        lasts(HOUR, || thread::sleep(HOUR));
        lasts(HOUR, || gmp::sleep_until(Instant::now() + HOUR));
        lasts(HOUR, || thread::park_timeout(HOUR));
        let (_sender, receiver) = mpsc::channel::<()>();
        lasts(HOUR, || receiver.recv_timeout(HOUR)).unwrap_err();
        let (lock, changed) = (Mutex::new(()), Condvar::new());
        let wait = || changed.wait_timeout_while(lock.lock().unwrap(), HOUR, |()| true);
        assert!(
            lasts(HOUR + Duration::from_nanos(1), wait)
                .unwrap()
                .1
                .timed_out()
        );
        drop(lasts(HOUR, || {
            changed.wait_timeout(lock.lock().unwrap(), HOUR)
        }));
        lasts(HOUR, || crossbeam_channel::after(HOUR).recv()).unwrap();
        let lock = parking_lot::Mutex::new(());
        let _held = lock.lock();
        assert!(lasts(HOUR, || lock.try_lock_for(HOUR)).is_none());
    });
}

#[test]
fn a_goroutine_that_waits_for_a_lock_lets_time_pass() {
    static SHARED: Mutex<()> = Mutex::new(());
    fn hold_for_an_hour<G>(lock: impl Fn() -> G + Sync) {
        let hold = || drop((lock(), thread::sleep(HOUR)));
        lasts(3 * HOUR, || {
            gmp::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(hold)))
        });
    }
    in_test(|| {
        let (mutex, rw_lock) = (Mutex::new(()), RwLock::new(()));
        hold_for_an_hour(|| mutex.lock());
        hold_for_an_hour(|| rw_lock.write());
        hold_for_an_hour(|| SHARED.lock());
    });
}

#[test]
fn the_timeouts_of_descriptors_follow_the_virtual_clock() {
    in_test(|| {
        let (mut socket, _silent_peer) = tcp_pair();
        socket.set_read_timeout(Some(HOUR)).unwrap();
        for _ in 0..2 {
            let error = lasts(HOUR, || socket.read(&mut [0])).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }

        let (reader, _writer) = io::pipe().unwrap();
        let (fd, millis) = (reader.as_raw_fd(), HOUR.as_millis() as i32);
        let (events, revents) = (libc::POLLIN, 0);
        let mut entry = libc::pollfd {
            fd,
            events,
            revents,
        };
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        // SAFETY: each call has one entry, which outlives it.
        unsafe {
            assert_eq!(lasts(HOUR, || libc::poll(&mut entry, 1, millis)), 0);
            let epoll = libc::epoll_create1(0);
            assert_eq!(
                lasts(HOUR, || libc::epoll_wait(epoll, &mut event, 1, millis)),
                0
            );
        }
    });
}

#[test]
fn a_real_librarys_back_off_is_tested_in_no_time() {
    in_test(|| {
        let (start, mut attempts) = (Instant::now(), Vec::new());
        let connect = || {
            attempts.push(start.elapsed().as_secs());
            Err::<(), _>("the server is down")
        };
        let policy = ExponentialBuilder::new().with_max_times(8);
        connect.retry(policy).call().unwrap_err();
        assert_eq!(attempts, [0, 1, 3, 7, 15, 31, 63, 123, 183]);
    });
}

#[test]
fn threads_and_announced_calls_keep_the_real_clock() {
    let is_real = |before: (Instant, SystemTime)| {
        let start = Instant::now();
        thread::sleep(MILLISECOND);
        start.elapsed() >= MILLISECOND
            && before.0.elapsed() < HOUR
            && before.1.elapsed().unwrap() < HOUR
    };
    enabled(|| {
        let before = (Instant::now(), SystemTime::now());
        testing::run(move || {
            thread::sleep(HOUR);
            assert!(!is_real(before));
            assert!(thread::spawn(move || is_real(before)).join().unwrap());
            assert!(gmp::syscall(|| is_real(before)));
            assert!(gmp::with_os_thread_locals(|| is_real(before)));
        });
        assert!(is_real(before) && gmp::run(move || is_real(before)));
        // In threads mode std's waits block the thread, so its clock must be the kernel's too.
        let builder = testing::Builder::new().mode(gmp::Mode::Threads);
        assert!(builder.run(move || (gmp::sleep(HOUR), is_real(before)).1));
    });
}

#[test]
fn a_runtime_that_a_test_builds_keeps_the_real_clock() {
    in_test(|| {
        thread::sleep(HOUR);
        let runtime = one_p();
        let (sender, receiver) = mpsc::channel();
        runtime.spawn(move || {
            let start = Instant::now();
            thread::sleep(5 * MILLISECOND);
            sender.send(start.elapsed())
        });
        let slept = gmp::syscall(|| receiver.recv_timeout(TIMEOUT / 2)).unwrap();
        assert!(slept >= 5 * MILLISECOND);
    });
}

#[test]
fn tests_side_by_side_have_a_clock_each() {
    enabled(|| {
        let all_running = Arc::new(Barrier::new(3));
        thread::scope(|scope| {
            for period in [1, 2, 3].map(|hours| hours * HOUR) {
                let all_running = all_running.clone();
                let test = move || {
                    for _ in 0..20 {
                        lasts(period, || {
                            thread::sleep(period);
                            gmp::syscall(|| all_running.wait());
                        });
                    }
                };
                scope.spawn(|| testing::run(test));
            }
        });
    });
}

#[test]
fn a_static_lock_that_is_held_outside_is_no_deadlock_and_takes_no_time() {
    static SHARED: Mutex<()> = Mutex::new(());
    enabled(|| {
        // An earlier test has found the lock to be its own, which says nothing of the next.
        testing::run(|| {
            let held = SHARED.lock().unwrap();
            gmp::spawn(|| drop(SHARED.lock()));
            testing::settle();
            drop(held);
        });
        let held = SHARED.lock().unwrap();
        let (sender, is_locking) = mpsc::channel();
        let test = move || {
            let sleeper = gmp::spawn(|| thread::sleep(HOUR));
            sender.send(()).unwrap();
            lasts(Duration::ZERO, || drop(SHARED.lock()));
            sleeper.join().unwrap();
        };
        let test = thread::spawn(|| testing::run(test));
        is_locking.recv().unwrap();
        thread::sleep(5 * MILLISECOND);
        drop(held);
        test.join().unwrap();
    });
}

#[test]
fn a_deadlock_on_stds_locks_fails_the_test() {
    enabled(|| {
        let failure = testing::Builder::new().try_run(|| {
            let lock = Mutex::new(());
            drop((lock.lock(), lock.lock()));
        });
        let failure = failure.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Deadlock);
        assert!(failure.to_string().contains("futex"), "{failure}");
    });
}

#[test]
fn a_reply_from_a_thread_comes_before_the_timeout_of_stds_socket() {
    in_test(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            thread::sleep(20 * MILLISECOND);
            stream.write_all(b"x")
        });
        let mut client = TcpStream::connect(address).unwrap();
        client.set_read_timeout(Some(HOUR)).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 1);
    });
}
