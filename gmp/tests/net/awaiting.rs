//! Async calls, in gmp's tasks and under other executors.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_lite::future::zip;
use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use gmp::net::{
    MemoryListener, MemoryStream, Pollable, TcpListener, TcpStream, UdpSocket, UnixDatagram,
    UnixListener, UnixStream,
};
use gmp::spawn_async;
use gmp::task::{timeout, yield_now};
use gmp_netpoll::Poller;
use socket2::SockRef;

use crate::common::{Count, everywhere, explored, join_all, watched};
use crate::{BRIEF, listen, once_waiting, tcp_pair};

/// More than the socket buffers hold, so that the writer has to wait too.
const BYTES: usize = 512 << 10;

fn in_task<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    spawn_async(future).join().unwrap()
}

async fn transfer(mut from: impl AsyncWrite + Unpin, mut to: impl AsyncRead + Unpin) {
    let (sent, mut received) = (b"0123456789abcde".repeat(BYTES / 15), Vec::new());
    let write = async { from.write_all(&sent).await.and(from.close().await) };
    let (written, read) = zip(write, to.read_to_end(&mut received)).await;
    written.and(read).unwrap();
    assert!(sent == received);
}

async fn tcp_transfer() {
    let (listener, address) = listen();
    let connect = TcpStream::connect_async(address);
    let (server, client) = zip(listener.accept_async(), connect).await;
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

/// Counts the wake-ups of a future that is polled by hand.
#[derive(Default)]
struct Wakes(Count);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.add();
    }
}

fn poll_for<F: Future>(wakes: &Arc<Wakes>, future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(&Waker::from(wakes.clone())))
}

#[test]
fn a_sockets_own_shutdown_wakes_its_async_writer_at_once() {
    let ((stream, _peer), wakes) = (UnixStream::pair().unwrap(), Arc::<Wakes>::default());
    let (mut writer, bytes) = (&stream, vec![0; 8 * BYTES]);
    let mut write = pin!(writer.write_all(&bytes));
    assert!(poll_for(&wakes, write.as_mut()).is_pending());
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(wakes.0.get() > 0);
    assert!(matches!(poll_for(&wakes, write), Poll::Ready(Err(_))));
}

#[test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "other kernels report the shutdown themselves"
)]
fn a_shutdown_ends_async_receives_of_datagrams() {
    watched("shutdowns", || {
        gmp::run(|| {
            let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
            udp.connect(udp.local_addr().unwrap()).unwrap();
            let ((unix, _peer), (other, _other_peer)) =
                (UnixDatagram::pair().unwrap(), UnixDatagram::pair().unwrap());
            let sockets = Arc::new((udp, unix, Pollable::new(other).unwrap()));
            let receive = |which| {
                let sockets = sockets.clone();
                once_waiting(spawn_async(async move {
                    let ((udp, unix, pollable), buffer) = (&*sockets, &mut [0]);
                    match which {
                        0 => udp.recv_from_async(buffer).await.is_err(),
                        1 => udp.recv_async(buffer).await.unwrap() == 0,
                        2 => unix.recv_from_async(buffer).await.unwrap().0 == 0,
                        3 => unix.recv_async(buffer).await.unwrap() == 0,
                        _ => (&*pollable).read(buffer).await.unwrap() == 0,
                    }
                }))
            };
            let tasks = [0, 1, 2, 3, 4].map(receive);
            SockRef::from(&sockets.0).shutdown(Shutdown::Read).unwrap();
            sockets.1.shutdown(Shutdown::Read).unwrap();
            SockRef::from(&sockets.2).shutdown(Shutdown::Read).unwrap();
            assert_eq!(join_all(tasks), [true; 5]);
        });
    });
}

#[test]
fn a_deadline_that_is_set_in_the_past_ends_an_async_call_without_a_last_try() {
    let ((listener, address), wakes) = (listen(), Arc::<Wakes>::default());
    let mut accept = pin!(listener.accept_async());
    assert!(poll_for(&wakes, accept.as_mut()).is_pending());
    let _client = TcpStream::connect(address).unwrap();
    listener.set_deadline(Some(Instant::now()));
    let ended = poll_for(&wakes, accept).map(|result| result.err().map(|error| error.kind()));
    assert_eq!(ended, Poll::Ready(Some(ErrorKind::TimedOut)));
}

#[test]
fn connected_datagram_sockets_send_and_receive() {
    everywhere(|| {
        in_task(async {
            let (udp, mut buffer) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 8]);
            udp.connect(udp.local_addr().unwrap()).unwrap();
            let (received, sent) = zip(udp.recv_async(&mut buffer), udp.send_async(b"abc")).await;
            assert_eq!((received.unwrap(), sent.unwrap()), (3, 3));

            let (unix, peer) = UnixDatagram::pair().unwrap();
            let (received, sent) = zip(unix.recv_async(&mut buffer), peer.send_async(b"de")).await;
            assert_eq!((received.unwrap(), sent.unwrap()), (2, 2));
            assert_eq!(&buffer[..3], b"dec");
        });
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "there a full receiver is an error")]
fn an_async_send_to_a_full_unix_socket_waits_for_room_or_the_deadline() {
    everywhere(|| {
        in_task(async {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("socket");
            let (receiver, sender) = (UnixDatagram::bind(&path), UnixDatagram::unbound());
            let (receiver, sender) = (receiver.unwrap(), sender.unwrap());
            sender.set_nonblocking(true).unwrap();
            while sender.send_to(b"x", &path).is_ok() {}

            sender.set_deadline(Some(Instant::now() + BRIEF));
            let error = sender.send_to_async(b"y", &path).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            sender.set_deadline(None);
            let (address, mut buffer) = (receiver.local_addr().unwrap(), [0]);
            let send = sender.send_to_addr_async(b"z", &address);
            let (sent, received) = zip(send, receiver.recv_from_async(&mut buffer)).await;
            assert_eq!((sent.unwrap(), received.unwrap().0), (1, 1));
        });
    });
}

#[test]
fn a_pipe_and_a_regular_file_have_async_calls() {
    everywhere(|| {
        in_task(async {
            let (reader, writer) = io::pipe().unwrap();
            let (reader, mut writer) = (
                Pollable::new(reader).unwrap(),
                Pollable::new(writer).unwrap(),
            );
            let mut first = [0];
            let read = reader.read_with_async(|mut pipe| io::Read::read(&mut pipe, &mut first));
            let write = writer.write_with_async(|mut pipe| io::Write::write(&mut pipe, b"x"));
            let (read, written) = zip(read, write).await;
            assert_eq!((read.unwrap(), written.unwrap(), first), (1, 1, *b"x"));

            let write = spawn_async(async move { writer.write_all(&vec![7; BYTES]).await });
            let file = tempfile::NamedTempFile::new().unwrap();
            let open = || Pollable::new(file.reopen().unwrap()).unwrap();
            futures_lite::io::copy(reader, open()).await.unwrap();
            write.await.unwrap().unwrap();
            let mut copied = Vec::new();
            open().read_to_end(&mut copied).await.unwrap();
            assert!(copied == vec![7; BYTES]);
        });
    });
}

async fn memory_transfer() {
    let listener = MemoryListener::new();
    let connect = async { MemoryStream::connect(&listener.local_addr()?) };
    let (server, client) = zip(listener.accept_async(), connect).await;
    transfer(client.unwrap(), &server.unwrap().0).await;
}

#[test]
fn streams_in_memory_serve_tasks_and_other_executors() {
    everywhere(|| in_task(memory_transfer()));
    watched("a thread", || {
        futures_lite::future::block_on(memory_transfer())
    });
}

#[test]
fn tasks_and_goroutines_meet_in_memory_on_every_schedule() {
    gmp::testing::explore(100, || {
        let listener = Arc::new(MemoryListener::with_capacity(2).unwrap());
        let address = listener.local_addr().unwrap();
        let serve = |listener: Arc<MemoryListener>| {
            spawn_async(async move {
                let (stream, _) = listener.accept_async().await.unwrap();
                futures_lite::io::copy(&stream, &stream).await.unwrap()
            })
        };
        let servers = [listener.clone(), listener].map(serve);
        for _ in &servers {
            let (mut client, mut echoed) = (MemoryStream::connect(&address).unwrap(), [0; 5]);
            let mut writer = client.try_clone().unwrap();
            let write = spawn_async(async move { writer.write_all(b"hello").await });
            io::Read::read_exact(&mut client, &mut echoed).unwrap();
            assert_eq!(&echoed, b"hello");
            write.join().unwrap().unwrap();
        }
        assert_eq!(join_all(servers), [5, 5]);
    });
}

#[test]
fn async_calls_in_memory_obey_a_new_deadline_in_virtual_time() {
    explored(|| {
        let (stream, _peer) = MemoryStream::pair().unwrap();
        let shared = Arc::new((stream, MemoryListener::new()));
        let (for_read, for_accept) = (shared.clone(), shared.clone());
        let read = spawn_async(async move { (&for_read.0).read(&mut [0]).await.unwrap_err() });
        let accept = spawn_async(async move { for_accept.1.accept_async().await.unwrap_err() });
        gmp::testing::settle();
        let deadline = gmp::time::now() + Duration::from_secs(3600);
        shared.0.set_read_deadline(Some(deadline));
        shared.1.set_deadline(Some(deadline));
        let kinds = [read, accept].map(|task| task.join().unwrap().kind());
        assert_eq!(
            (kinds, gmp::time::now()),
            ([ErrorKind::TimedOut; 2], deadline)
        );
    });
}

#[test]
fn calls_in_memory_that_are_given_up_keep_no_waker() {
    let (listener, wakes) = (MemoryListener::new(), Arc::<Wakes>::default());
    assert!(poll_for(&wakes, pin!(listener.accept_async())).is_pending());
    assert_eq!(Arc::strong_count(&wakes), 1);

    let (stream, _peer) = MemoryStream::pair().unwrap();
    let mut clone = stream.try_clone().unwrap();
    for _ in 0..3 {
        assert!(poll_for(&wakes, pin!(clone.read(&mut [0]))).is_pending());
    }
    assert_eq!(Arc::strong_count(&wakes), 2);
    drop(clone);
    assert_eq!(Arc::strong_count(&wakes), 1);
}
