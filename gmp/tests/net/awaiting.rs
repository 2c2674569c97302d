//! Async calls, in gmp's tasks and under other executors.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use gmp::net::{TcpListener, TcpStream, UdpSocket, UnixListener, UnixStream};
use gmp::spawn_async;
use gmp::task::{timeout, yield_now};
use gmp_netpoll::Poller;
use socket2::SockRef;

use crate::common::{everywhere, join_all, watched};
use crate::{BRIEF, listen, once_waiting, tcp_pair};

/// More than the socket buffers hold, so that the writer has to wait too.
const BYTES: usize = 512 << 10;

fn in_task<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    spawn_async(future).join().unwrap()
}

async fn transfer(mut from: impl AsyncWrite + Unpin, mut to: impl AsyncRead + Unpin) {
    let (sent, mut received) = (b"0123456789abcde".repeat(BYTES / 15), Vec::new());
    let write = async { from.write_all(&sent).await.and(from.close().await) };
    let (written, read) = futures_lite::future::zip(write, to.read_to_end(&mut received)).await;
    written.and(read).unwrap();
    assert!(sent == received);
}

async fn tcp_transfer() {
    let (listener, address) = listen();
    let connect = TcpStream::connect_async(address);
    let (server, client) = futures_lite::future::zip(listener.accept_async(), connect).await;
    let client = client.unwrap();
    SockRef::from(&client)
        .set_send_buffer_size(32 << 10)
        .unwrap();
    transfer(client, &server.unwrap().0).await;
}

#[test]
fn a_task_accepts_connects_reads_and_writes() {
    everywhere(|| {
        in_task(tcp_transfer());
        in_task(async {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("socket");
            let listener = UnixListener::bind(&path).unwrap();
            let client = spawn_async(UnixStream::connect_async(path));
            let (server, _) = listener.accept_async().await.unwrap();
            transfer(server, client.await.unwrap().unwrap()).await;
        });
    });
}

#[test]
fn other_executors_can_use_the_sockets() {
    watched("executors", || {
        futures_lite::future::block_on(tcp_transfer());
        gmp::run(|| gmp::block_on(tcp_transfer()));
        let tokio = tokio::runtime::Runtime::new().unwrap();
        tokio.block_on(tokio.spawn(tcp_transfer())).unwrap();
    });
}

#[test]
fn a_task_and_a_goroutine_exchange_many_small_messages() {
    everywhere(|| {
        let (mut client, server) = tcp_pair().unwrap();
        let echo = spawn_async(async move { futures_lite::io::copy(&server, &server).await });
        for number in 0..200 {
            let mut answer = [0];
            io::Write::write_all(&mut client, &[number]).unwrap();
            io::Read::read_exact(&mut client, &mut answer).unwrap();
            assert_eq!(answer, [number]);
        }
        drop(client);
        assert_eq!(echo.join().unwrap().unwrap(), 200);
    });
}

#[test]
fn vectored_calls_and_datagrams_arrive_whole() {
    everywhere(|| {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (sender, receiver) = (bind(), bind());
        let (from, to) = (sender.local_addr().unwrap(), receiver.local_addr().unwrap());
        let receive = async move { receiver.recv_from_async(&mut [0; 8]).await.unwrap() };
        let received = once_waiting(spawn_async(receive));
        in_task(async move {
            assert_eq!(sender.send_to_async(b"abc", to).await.unwrap(), 3);
            assert_eq!(received.await.unwrap(), (3, from));

            let (mut writer, mut reader) = UnixStream::pair().unwrap();
            let slices = [IoSlice::new(b"ab"), IoSlice::new(b"cd")];
            assert_eq!(writer.write_vectored(&slices).await.unwrap(), 4);
            let (mut first, mut second) = ([0; 1], [0; 3]);
            let mut buffers = [IoSliceMut::new(&mut first), IoSliceMut::new(&mut second)];
            assert_eq!(reader.read_vectored(&mut buffers).await.unwrap(), 4);
            assert_eq!((&first, &second), (b"a", b"bcd"));
        });
    });
}

#[test]
fn a_connect_tries_each_address_and_reports_the_last_error() {
    everywhere(|| {
        in_task(async {
            // The port of a connected socket is taken, and nobody listens there.
            let (taken, _peer) = tcp_pair().unwrap();
            let (refusing, (_listener, open)) = (taken.local_addr().unwrap(), listen());
            let error = TcpStream::connect_async(refusing).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
            let stream = TcpStream::connect_async(&[refusing, open][..]).await;
            assert_eq!(stream.unwrap().peer_addr().unwrap(), open);
        });
    });
}

#[test]
fn several_tasks_accept_from_one_listener() {
    everywhere(|| {
        let (listener, address) = listen();
        let accept = |listener: Arc<TcpListener>| {
            once_waiting(spawn_async(async move {
                listener.accept_async().await.unwrap()
            }))
        };
        let tasks = Vec::from_iter(std::iter::repeat_n(Arc::new(listener), 5).map(accept));
        let clients = Vec::from_iter(tasks.iter().map(|_| TcpStream::connect(address).unwrap()));
        assert_eq!(join_all(tasks).len(), clients.len());
    });
}

#[test]
fn calls_that_are_given_up_leave_no_waiter_once_their_socket_is_gone() {
    everywhere(|| {
        in_task(async {
            let (poller, (listener, _)) = (Poller::current().unwrap(), listen());
            assert!(timeout(BRIEF, listener.accept_async()).await.is_err());
            assert!(!poller.has_waiters());
            let (mut stream, _peer) = tcp_pair().unwrap();
            for _ in 0..10 {
                assert!(
                    timeout(Duration::ZERO, stream.read(&mut [0]))
                        .await
                        .is_err()
                );
                yield_now().await;
            }
            assert!(format!("{poller:?}").contains("waiting: 1,"), "{poller:?}");
            drop(stream);
            assert!(!poller.has_waiters());
        });
    });
}

#[test]
fn a_deadline_ends_async_calls_that_already_wait() {
    everywhere(|| {
        let (stream, _peer) = tcp_pair().unwrap();
        let shared = Arc::new((stream, listen().0));
        let (for_read, for_accept) = (shared.clone(), shared.clone());
        let read = spawn_async(async move { (&for_read.0).read(&mut [0]).await.unwrap_err() });
        let accept = spawn_async(async move { for_accept.1.accept_async().await.unwrap_err() });
        let tasks = [read, accept].map(once_waiting);
        let deadline = Instant::now() + BRIEF;
        shared.0.set_read_deadline(Some(deadline));
        shared.1.set_deadline(Some(deadline));
        assert!(
            join_all(tasks)
                .iter()
                .all(|e| e.kind() == ErrorKind::TimedOut)
        );
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn a_pending_read_survives_the_use_of_its_socket_by_another_runtime() {
    watched("runtimes", || {
        let (stream, mut peer) = tcp_pair().unwrap();
        let (runtime, stream) = (gmp::Builder::new().build().unwrap(), Arc::new(stream));
        let reading = stream.clone();
        let read =
            once_waiting(runtime.spawn_async(async move { (&*reading).read(&mut [0]).await }));
        assert!(runtime.dump().to_string().contains("[tcp read]"));
        gmp::run(move || {
            stream.set_nonblocking(true).unwrap();
            stream.peek(&mut [0]).unwrap_err();
        });
        io::Write::write_all(&mut peer, b"x").unwrap();
        assert_eq!(read.join().unwrap().unwrap(), 1);
    });
}

#[test]
fn shutdowns_that_the_kernel_does_not_report_as_readiness_end_async_calls() {
    watched("shutdowns", || {
        gmp::run(|| {
            let (mut stream, peer) = UnixStream::pair().unwrap();
            let write = spawn_async(async move { stream.write_all(&vec![0; BYTES]).await });
            let write = once_waiting(write);
            peer.shutdown(Shutdown::Read).unwrap();
            let error = write.join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BrokenPipe);

            if cfg!(target_os = "linux") {
                let folder = tempfile::tempdir().unwrap();
                let listener = Arc::new(UnixListener::bind(folder.path().join("socket")).unwrap());
                let shared = listener.clone();
                let accept = once_waiting(spawn_async(async move { shared.accept_async().await }));
                SockRef::from(&*listener).shutdown(Shutdown::Both).unwrap();
                assert!(accept.join().unwrap().is_err());
            }
        });
    });
}
