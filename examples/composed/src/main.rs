//! A scheduler composed by hand. On its one P, a goroutine serves a socket beside one that hogs.

use std::{error::Error, io, net::UdpSocket, sync::OnceLock, thread, time::Duration};

use gmp_core::{Builder, Waker};
use gmp_netpoll::{Direction, Poller, Registration};
use gmp_policy::Go;
use gmp_sysmon::RuntimeMonitor;

/// Answers each datagram in capitals. In between, it waits in the poller and holds no thread.
fn shout_back(socket: &Registration<Waker, UdpSocket>) -> io::Result<()> {
    let mut buffer = [0; 64];
    loop {
        let (len, peer) = socket.retry(Direction::Read, |s| s.recv_from(&mut buffer))?;
        let reply = buffer[..len].to_ascii_uppercase();
        socket.retry(Direction::Write, |s| s.send_to(&reply, peer))?;
    }
}

#[cfg_attr(test, test)]
fn main() -> Result<(), Box<dyn Error>> {
    let poller = Poller::new()?;
    let runtime = Builder::new(Go::new().time_slice(Duration::from_millis(2)))
        .monitor(RuntimeMonitor::default())
        .poller(poller.clone())
        .procs(1)
        .build()?;

    let server = UdpSocket::bind("127.0.0.1:0")?;
    let client = UdpSocket::bind("127.0.0.1:0")?;
    client.connect(server.local_addr()?)?;
    client.set_read_timeout(Some(Duration::from_secs(60)))?;
    server.set_nonblocking(true)?;
    let server = poller.register(server)?;
    runtime.spawn(move || shout_back(&server));
    // Only the monitor can take the P from this one.
    static DONE: OnceLock<()> = OnceLock::new();
    runtime.spawn(|| while DONE.get().is_none() {});

    for word in ["policy", "monitor", "poller"] {
        // Let the server park, so that the request has to come through the poller.
        while !poller.has_waiters() {
            thread::yield_now();
        }
        let mut reply = [0; 64];
        client.send(word.as_bytes())?;
        let len = client.recv(&mut reply)?;
        assert_eq!(reply[..len], *word.to_uppercase().as_bytes());
    }
    DONE.get_or_init(|| ());
    assert_eq!(runtime.shutdown(), Some(0), "no goroutine is leaked");
    println!("served 3 requests beside a goroutine that never yields");
    Ok(())
}
