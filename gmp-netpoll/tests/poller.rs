//! The black-box suite, the same for every backend.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use gmp_netpoll::Direction::{self, Read as In, Write as Out};
use gmp_netpoll::{Mark, Poller, Registration, Wait};
use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Reached only by a test that fails.
const PATIENCE: Duration = Duration::from_secs(30);
const BRIEF: Duration = Duration::from_millis(20);

type Socket = Registration<u32, UnixStream>;

fn pair(poller: &Poller<u32>) -> (Socket, UnixStream) {
    let (socket, peer) = UnixStream::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    (poller.register(socket).unwrap(), peer)
}

fn setup() -> (Poller<u32>, Socket, UnixStream) {
    let poller = Poller::new().unwrap();
    let (socket, peer) = pair(&poller);
    (poller, socket, peer)
}

fn queue(socket: &Socket, direction: Direction, id: u32) -> Wait<'_, u32> {
    let wait = socket.wait(direction, socket.mark(direction), id);
    wait.unwrap().expect("no edge since the mark")
}

fn poll(poller: &Poller<u32>) -> Vec<u32> {
    let mut ready = Vec::new();
    let count = poller.poll(|id| ready.push(id)).unwrap();
    assert_eq!(count, ready.len());
    ready
}

/// Waits, and fails if only the timeout ended the wait.
fn wait(poller: &Poller<u32>) -> Vec<u32> {
    let (mut ready, start) = (Vec::new(), Instant::now());
    poller.wait(Some(PATIENCE), |id| ready.push(id)).unwrap();
    assert!(start.elapsed() < PATIENCE, "nothing ended the wait");
    ready
}

fn assert_times_out(poller: &Poller<u32>, timeout: Duration) {
    let start = Instant::now();
    assert_eq!(poller.wait(Some(timeout), drop).unwrap(), 0);
    assert!(start.elapsed() >= timeout, "the wait ended early");
}

fn fill(socket: &Socket) -> usize {
    std::iter::from_fn(|| socket.get_ref().write(&[0; 4096]).ok()).sum()
}

#[test]
fn an_edge_releases_all_waiters_oldest_first_and_only_once() {
    let (poller, socket, mut peer) = setup();
    let _waits = [1, 2, 3].map(|id| queue(&socket, In, id));
    assert_eq!(poll(&poller), []);
    peer.write_all(b"x").unwrap();
    assert_eq!(wait(&poller), [1, 2, 3]);
    let _wait = queue(&socket, In, 4);
    assert_eq!(poll(&poller), [], "unread data is not a new edge");
}

#[test]
fn an_edge_between_mark_and_wait_refuses_the_wait() {
    let (poller, socket, mut peer) = setup();
    let mark = socket.mark(In);
    peer.write_all(b"x").unwrap();
    assert_eq!(poll(&poller), []);
    assert!(socket.wait(In, mark, 1).unwrap().is_none());
    assert!(socket.wait(In, Mark::START, 1).unwrap().is_none());
}

#[test]
fn readiness_from_before_the_registration_is_an_edge() {
    let poller = Poller::new().unwrap();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"x").unwrap();
    let reader = poller.register(reader).unwrap();
    let _wait = reader.wait(In, Mark::START, 1).unwrap();
    assert_eq!(wait(&poller), [1]);
}

#[test]
fn the_directions_are_independent() {
    let (poller, socket, mut peer) = setup();
    let sent = fill(&socket);
    let _waits = (queue(&socket, In, 1), queue(&socket, Out, 2));
    peer.read_exact(&mut vec![0; sent]).unwrap();
    assert_eq!(wait(&poller), [2]);
    peer.write_all(b"x").unwrap();
    assert_eq!(wait(&poller), [1]);
}

#[test]
fn a_hang_up_releases_both_directions() {
    let (poller, socket, peer) = setup();
    fill(&socket);
    let _waits = (queue(&socket, In, 1), queue(&socket, Out, 2));
    drop(peer);
    assert_eq!(wait(&poller), [1, 2]);
}

#[test]
fn a_withdrawn_waiter_is_not_released() {
    let (poller, socket, mut peer) = setup();
    let [first, second, third] = [1, 2, 3].map(|id| queue(&socket, In, id));
    assert_eq!(second.withdraw(), Some(2));
    drop(first);
    peer.write_all(b"x").unwrap();
    assert_eq!(wait(&poller), [3]);
    assert_eq!(third.withdraw(), None);
}

#[test]
fn drained_holds_until_an_edge_and_never_after_a_hang_up() {
    let (poller, socket, mut peer) = setup();
    let drain = || socket.set_drained(In, socket.mark(In));
    let is_drained = || socket.is_drained(In, socket.mark(In));
    assert!(!is_drained());
    drain();
    assert!(is_drained());
    peer.write_all(b"x").unwrap();
    poll(&poller);
    assert!(!is_drained());
    assert!(!socket.mark(In).is_exceptional());
    peer.shutdown(Shutdown::Write).unwrap();
    poll(&poller);
    assert!(socket.mark(In).is_exceptional());
    drain();
    assert!(!is_drained());
}

#[test]
fn only_a_wait_that_may_end_without_an_edge_needs_rechecks() {
    fn needs(io: impl AsFd + 'static) -> [bool; 2] {
        let registration = Poller::<u32>::new().unwrap().register(io).unwrap();
        [In, Out].map(|direction| registration.recheck_interval(direction).is_some())
    }
    let (unix, _peer) = UnixStream::pair().unwrap();
    assert_eq!(needs(unix), [false, cfg!(target_os = "linux")]);
    let (pipe, _writer) = std::io::pipe().unwrap();
    assert_eq!(needs(pipe), [cfg!(target_os = "macos"); 2]);
    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    assert_eq!(needs(udp), [false; 2]);
}

#[test]
fn wake_releases_waiters_without_an_edge() {
    let (_poller, socket, _peer) = setup();
    let (mark, _wait) = (socket.mark(In), queue(&socket, In, 1));
    let mut ready = Vec::new();
    socket.wake(In, |id| ready.push(id));
    assert_eq!((ready, socket.mark(In)), (vec![1], mark));
}

#[test]
fn close_releases_waiters_and_fails_later_waits() {
    let (_poller, socket, _peer) = setup();
    let _waits = (queue(&socket, In, 1), queue(&socket, Out, 2));
    let mut ready = Vec::new();
    socket.close(|id| ready.push(id));
    assert_eq!(ready, [1, 2]);
    let error = socket.wait(In, socket.mark(In), 3).unwrap_err();
    assert!(error.to_string().contains("closed"), "{error}");
}

#[test]
fn shut_down_releases_everyone_and_refuses_more() {
    let (poller, socket, peer) = setup();
    let (other, _other_peer) = pair(&poller);
    let _waits = (queue(&socket, In, 1), queue(&other, In, 2));
    let mut ready = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(wait(&poller), []));
        poller.shutdown(|id| ready.push(id));
    });
    assert_eq!(ready, [1, 2]);
    let error = socket.wait(In, socket.mark(In), 3).unwrap_err();
    assert!(error.to_string().contains("shut down"), "{error}");
    assert!(poller.register(peer).is_err());
}

#[test]
fn a_stale_event_does_not_reach_a_reused_descriptor() {
    let poller = Poller::new().unwrap();
    let [(first, mut first_peer), (second, mut second_peer)] = [(); 2].map(|()| pair(&poller));
    poll(&poller);
    std::mem::forget((queue(&first, In, 0), queue(&second, In, 1)));
    first_peer.write_all(b"x").unwrap();
    second_peer.write_all(b"x").unwrap();
    // One poll fetches both events. The first callback replaces the other event's socket.
    let (mut sockets, mut successor) = ([Some(first), Some(second)], None);
    let released = poller.poll(|id| {
        sockets[1 - id as usize] = None;
        successor = Some(pair(&poller));
    });
    assert_eq!(released.unwrap(), 1);
    assert_eq!(successor.unwrap().0.mark(In), Mark::START);
}

#[test]
fn a_callback_may_queue_again_and_stays_queued() {
    let (poller, socket, mut peer) = setup();
    let mut waits = vec![queue(&socket, In, 1), queue(&socket, In, 2)];
    peer.write_all(b"x").unwrap();
    let released = poller.poll(|id| waits.push(queue(&socket, In, id + 10)));
    assert_eq!(released.unwrap(), 2);
    let left: Vec<_> = waits.into_iter().filter_map(Wait::withdraw).collect();
    assert_eq!(left, [11, 12]);
}

#[test]
fn waiters_are_counted() {
    let (poller, socket, _peer) = setup();
    assert!(!poller.has_waiters());
    let wait = queue(&socket, In, 1);
    assert!(poller.has_waiters());
    drop(wait);
    assert!(!poller.has_waiters());
    std::mem::forget(queue(&socket, In, 2));
    let socket = socket.into_inner();
    assert!(!poller.has_waiters());
    poller.register(socket).expect("it is no longer watched");
}

#[test]
fn more_events_than_one_batch_all_arrive() {
    let poller = Poller::new().unwrap();
    let (socket, mut peer) = UnixStream::pair().unwrap();
    let register = |_| poller.register(socket.try_clone().unwrap()).unwrap();
    let sockets: Vec<_> = (0..150).map(register).collect();
    let _waits: Vec<_> = (sockets.iter().zip(0..).map(|(s, id)| queue(s, In, id))).collect();
    peer.write_all(b"x").unwrap();
    let mut ready = Vec::new();
    while poller.has_waiters() {
        ready.extend(wait(&poller));
    }
    ready.sort_unstable();
    assert_eq!(ready, Vec::from_iter(0..150));
}

#[test]
fn an_interrupt_stays_until_one_blocking_poll_consumes_it() {
    let poller = Poller::new().unwrap();
    poller.interrupt();
    poller.interrupt();
    poll(&poller);
    assert_eq!(wait(&poller), []);
    assert_times_out(&poller, BRIEF);
}

#[test]
fn polling_threads_do_not_swallow_the_interrupt_of_a_blocked_one() {
    let poller = Poller::new().unwrap();
    thread::scope(|scope| {
        let (back, rounds) = std::sync::mpsc::channel();
        let poller = &poller;
        scope.spawn(move || (0..200).for_each(|_| back.send(wait(poller)).unwrap()));
        for _ in 0..200 {
            poller.interrupt();
            poll(poller);
            assert_eq!(rounds.recv().unwrap(), []);
        }
    });
}

#[test]
fn a_second_blocking_thread_is_refused() {
    let poller = Poller::<u32>::new().unwrap();
    let block = || {
        let result = poller.wait(Some(Duration::MAX), drop);
        poller.interrupt();
        result.err().map(|error| error.kind())
    };
    let results = thread::scope(|s| [s.spawn(block), s.spawn(block)].map(|t| t.join().unwrap()));
    assert!(results.contains(&Some(ErrorKind::ResourceBusy)) && results.contains(&None));
}

#[test]
fn edges_that_nobody_awaits_do_not_end_a_wait() {
    let (poller, _socket, mut peer) = setup();
    peer.write_all(b"x").unwrap();
    assert_times_out(&poller, BRIEF);
}

#[test]
fn signals_do_not_end_a_wait() {
    extern "C" fn ignore(_: i32) {}
    let action = SigAction::new(
        SigHandler::Handler(ignore),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler does nothing, and no other test uses this signal.
    unsafe { sigaction(Signal::SIGUSR1, &action) }.unwrap();
    let (poller, done) = (Poller::<u32>::new().unwrap(), AtomicBool::new(false));
    let (target, start) = (pthread_self() as usize, Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                pthread_kill(target as _, Signal::SIGUSR1).unwrap();
                thread::sleep(BRIEF / 20);
            }
        });
        let result = poller.wait(Some(BRIEF), drop);
        done.store(true, SeqCst);
        assert!(start.elapsed() >= BRIEF);
        assert_eq!(result.unwrap(), 0);
    });
}

/// Load can delay any one wait, but with rounding none could ever take under a millisecond.
fn assert_finer_than_a_millisecond(poller: &Poller<u32>) {
    let first = Instant::now();
    loop {
        let start = Instant::now();
        assert_times_out(poller, Duration::from_micros(100));
        if start.elapsed() < Duration::from_millis(1) {
            return;
        }
        assert!(first.elapsed() < PATIENCE, "timeouts are rounded up");
    }
}

#[test]
fn timeouts_are_finer_than_a_millisecond() {
    assert_finer_than_a_millisecond(&Poller::new().unwrap());
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// Makes `epoll_pwait2` fail on this thread alone, as it does on an old kernel.
    fn remove_epoll_pwait2() {
        use libc::*;
        let step = |code: u32, jf, k| sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let mut steps = [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_epoll_pwait2 as u32),
            step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | ENOSYS as u32),
            step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
        ];
        let program = sock_fprog {
            len: 4,
            filter: steps.as_mut_ptr(),
        };
        // SAFETY: the kernel only reads `program` and its four steps, which outlive the call.
        unsafe {
            assert_eq!(
                prctl(PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize),
                0
            );
            assert_eq!(
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &program),
                0
            );
        }
    }

    #[test]
    fn timed_waits_work_without_epoll_pwait2() {
        let test = thread::spawn(|| {
            remove_epoll_pwait2();
            let (poller, socket, mut peer) = setup();
            assert_finer_than_a_millisecond(&poller);
            let _wait = queue(&socket, In, 1);
            peer.write_all(b"x").unwrap();
            assert_eq!(wait(&poller), [1]);
            thread::scope(|scope| {
                scope.spawn(|| poller.interrupt());
                assert_eq!(wait(&poller), []);
            });
        });
        test.join().unwrap();
    }

    #[test]
    fn a_regular_file_is_refused() {
        let poller = Poller::<u32>::new().unwrap();
        let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
        let error = poller.register(file).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
    }
}

/// A waker that counts its wake-ups. The `Arc` counts who keeps it.
#[derive(Default)]
struct Wakes(AtomicUsize);

impl std::task::Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn polls_keep_only_their_latest_waker_and_disturb_no_other_waiter() {
    let poller = Poller::<Waker>::new().unwrap();
    let (socket, mut peer) = UnixStream::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    let socket = poller.register(socket).unwrap();
    let read = |wakes: &Arc<Wakes>| {
        let waker = Waker::from(wakes.clone());
        let context = Context::from_waker(&waker);
        let polled = socket.poll_io(In, &context, |mut s| s.read(&mut [0; 8]));
        polled.map_err(|error| error.kind())
    };
    let [early, latest, other] = [(); 3].map(|()| Arc::new(Wakes::default()));
    let queued = socket.wait(In, socket.mark(In), other.clone().into());
    for wakes in [&early, &latest] {
        (0..100).for_each(|_| assert!(read(wakes).is_pending()));
    }
    assert_eq!([&early, &latest].map(Arc::strong_count), [1, 2]);

    peer.write_all(b"x").unwrap();
    assert_eq!(poller.wait(Some(PATIENCE), Waker::wake).unwrap(), 2);
    assert_eq!(
        [&early, &latest, &other].map(|w| w.0.load(SeqCst)),
        [0, 1, 1]
    );
    assert!(!poller.has_waiters() && !socket.has_waiters());
    assert_eq!(read(&latest), Poll::Ready(Ok(1)));

    assert!(read(&latest).is_pending() && socket.has_waiters());
    drop(queued);
    drop(socket);
    assert!(!poller.has_waiters() && Arc::strong_count(&latest) == 1);
}

#[test]
fn a_poll_is_ready_after_an_edge_and_fails_after_a_shutdown() {
    let poller = Poller::<Waker>::new().unwrap();
    let (socket, _peer) = UnixStream::pair().unwrap();
    let socket = poller.register(socket).unwrap();
    let poll = |mark| socket.poll_edge(Out, mark, &Context::from_waker(Waker::noop()));
    poller.poll(drop).unwrap();
    assert!(matches!(poll(Mark::START), Poll::Ready(Ok(()))));
    assert!(poll(socket.mark(Out)).is_pending());
    poller.shutdown(drop);
    assert!(matches!(poll(socket.mark(Out)), Poll::Ready(Err(_))));
}

#[test]
fn one_poller_nests_in_another_with_more_events_than_one_batch() {
    let (outer, inner) = (Poller::<u32>::new().unwrap(), Poller::new().unwrap());
    let pairs = Vec::from_iter((0..150).map(|_| pair(&inner)));
    inner.poll_all(drop).unwrap();
    let nested = outer.register(inner.clone()).unwrap();
    let _outer_wait = nested.wait(In, nested.mark(In), 7).unwrap();
    let _waits = Vec::from_iter(pairs.iter().map(|(socket, _)| queue(socket, In, 1)));
    assert_eq!(poll(&outer), []);

    for (_, peer) in &pairs {
        (&*peer).write_all(b"x").unwrap();
    }
    assert_eq!(wait(&outer), [7]);
    assert_eq!(inner.poll_all(drop).unwrap(), pairs.len());
}

#[test]
fn a_mark_tells_which_direction_has_hung_up() {
    let (poller, socket, mut peer) = setup();
    let hung_up = || {
        poll(&poller);
        [In, Out].map(|direction| socket.mark(direction).is_hung_up())
    };
    peer.write_all(b"x").unwrap();
    assert_eq!(hung_up(), [false, false]);
    peer.shutdown(Shutdown::Write).unwrap();
    assert_eq!(hung_up(), [true, false]);
    assert!(!socket.mark(In).has_error());
    drop(peer);
    assert_eq!(hung_up(), [true, true]);
}

#[test]
fn a_mark_tells_of_a_reset() {
    let poller = Poller::new().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let stream = poller.register(stream).unwrap();
    let _queued = stream.wait(In, stream.mark(In), 1).unwrap();
    // A socket that is closed with data unread resets its connection.
    stream.get_ref().write_all(b"x").unwrap();
    let (peer, _) = listener.accept().unwrap();
    peer.peek(&mut [0]).unwrap();
    drop(peer);
    assert_eq!(wait(&poller), [1]);
    assert!(stream.mark(In).has_error() && stream.mark(In).is_hung_up());
    let error = stream.get_ref().take_error().unwrap().unwrap();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}
