use std::future::{pending, poll_fn};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::thread;
use std::time::Instant;

use gmp::chan::bounded;
use gmp::{Aborted, Builder, Mode, block_on};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::common::{PATIENCE, each_setup, everywhere, watched};
use crate::placement::in_every_placement;
use crate::{CountsDrop, SHORT, aborted, fail, leak, park_for_ever, parked};

fn tokio_runtime() -> tokio::runtime::Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
}

#[test]
fn block_on_parks_only_its_goroutine() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        runtime.run(|| {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let waiter = parked(gmp::spawn(|| block_on(receiver)));
            sender.send(7).unwrap();
            assert_eq!(waiter.join().unwrap(), Ok(7));
        });
    });
}

#[test]
fn a_future_that_wakes_itself_lets_others_run() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        runtime.run(|| {
            let other = gmp::spawn(|| ());
            block_on(poll_fn(|context| {
                context.waker().wake_by_ref();
                if other.is_finished() {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            }));
        });
    });
}

#[test]
fn a_wake_up_survives_a_wait_inside_poll_and_a_stray_one_causes_no_poll() {
    everywhere(|| {
        let (mut polls, is_due) = (0, leak(AtomicBool::new(false)));
        block_on(poll_fn(|context| {
            polls += 1;
            let (waker, stray) = (context.waker().clone(), gmp::wait::Waker::current());
            match polls {
                1 => block_on(gmp::spawn(|| waker.wake())).unwrap(),
                2 => drop(thread::spawn(move || {
                    stray.wake();
                    thread::sleep(SHORT);
                    is_due.store(true, SeqCst);
                    waker.wake();
                })),
                _ => return Poll::Ready(()),
            }
            Poll::Pending
        }));
        assert!(is_due.load(SeqCst));
    });
}

#[test]
fn an_async_lock_works_across_goroutines_and_threads() {
    in_every_placement(|placement| {
        let total = tokio::sync::Mutex::new(0);
        placement.run(6, |_| {
            block_on(async {
                for _ in 0..50 {
                    let mut total = total.lock().await;
                    gmp::yield_now();
                    *total += 1;
                }
            });
        });
        assert_eq!(total.into_inner(), 300);
    });
}

#[test]
fn a_shutdown_drops_the_pending_future() {
    each_setup(|setup| {
        let (runtime, drops) = (setup.with_procs(1), leak(AtomicUsize::new(0)));
        let waiter = parked(runtime.spawn(|| {
            block_on(async {
                let _held = CountsDrop(drops);
                pending::<()>().await;
            });
        }));
        drop(runtime);
        assert_eq!(
            (aborted(waiter), drops.load(SeqCst)),
            (Aborted::Shutdown, 1)
        );
    });
}

async fn echo_over_tokio(byte: u8) -> std::io::Result<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut client = TcpStream::connect(listener.local_addr()?).await?;
    let server = tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await?;
        let byte = stream.read_u8().await?;
        stream.write_u8(byte).await
    });
    let start = Instant::now();
    tokio::time::sleep(SHORT).await;
    assert!(start.elapsed() >= SHORT);
    client.write_u8(byte).await?;
    server.await??;
    client.read_u8().await
}

#[test]
fn tokios_timers_sockets_and_tasks_work_under_an_entered_handle() {
    let tokio = tokio_runtime();
    each_setup(|setup| {
        // Its contract forbids holding the guard across a wait.
        if setup.mode == Mode::Shared {
            return;
        }
        let runtime = setup.with_procs(2);
        let clients = Vec::from_iter((0..8).map(|byte| {
            let handle = tokio.handle().clone();
            runtime.spawn(move || {
                assert!(tokio::runtime::Handle::try_current().is_err());
                let _entered = handle.enter();
                block_on(echo_over_tokio(byte)).unwrap()
            })
        }));
        assert!(clients.into_iter().map(|c| c.join().unwrap()).eq(0..8));
    });
}

#[test]
fn tokio_awaits_a_result_a_panic_and_a_shutdown() {
    let tokio = tokio_runtime();
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let (gate, opened) = bounded::<()>(0);
        let mut answer = runtime.spawn(move || opened.recv().map_or(42, |()| 0));
        let (panics, stuck) = (runtime.spawn(fail::<()>), runtime.spawn(park_for_ever));
        let stuck = tokio.spawn(stuck);
        tokio.block_on(async {
            tokio::time::timeout(SHORT, &mut answer).await.unwrap_err();
            // Another task, and so another waker, takes over the wait.
            let answer = tokio::spawn(answer);
            drop(gate);
            assert_eq!(answer.await.unwrap().unwrap(), 42);
            assert_eq!(panics.await.unwrap_err().downcast_ref(), Some(&"failed"));
        });
        drop(runtime);
        let why = tokio.block_on(stuck).unwrap().unwrap_err();
        assert_eq!(why.downcast_ref(), Some(&Aborted::Shutdown));
    });
}

#[test]
fn tokios_timeouts_on_a_channel_lose_no_message() {
    let (tokio, runtime) = (tokio_runtime(), Builder::new().build().unwrap());
    let (sender, receiver) = bounded(0);
    runtime.spawn(move || {
        for n in 0..60 {
            gmp::sleep(SHORT * (n % 3) / 2);
            sender.send(n).unwrap();
        }
    });
    let receive = tokio.spawn(async move {
        let (mut received, start) = (Vec::new(), Instant::now());
        while start.elapsed() < PATIENCE {
            match tokio::time::timeout(SHORT / 4, receiver.recv_async()).await {
                Ok(Ok(n)) => received.push(n),
                Ok(Err(_disconnected)) => break,
                Err(_elapsed) => {}
            }
        }
        received
    });
    let received = watched("a tokio task", || tokio.block_on(receive).unwrap());
    assert_eq!(received, Vec::from_iter(0..60));
}
