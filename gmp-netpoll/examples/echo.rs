//! A single-threaded async executor on gmp-netpoll, serving TCP echo. Client threads on loopback
//! check that every byte comes back.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use gmp_netpoll::{Direction, Poller, Registration};

const CLIENTS: usize = 8;
/// More than the socket buffers hold, so that writers have to wait too.
const BYTES_EACH: usize = 8 << 20;

type Task = Pin<Box<dyn Future<Output = io::Result<()>>>>;

struct Executor {
    poller: Poller<Waker>,
    spawned: RefCell<Vec<Task>>,
}

struct TaskWaker {
    id: usize,
    run_queue: mpsc::Sender<usize>,
}

impl Wake for TaskWaker {
    // Only the poller wakes these tasks. A waker for other threads would also call `interrupt`.
    fn wake(self: Arc<Self>) {
        let _ = self.run_queue.send(self.id);
    }
}

impl Executor {
    fn spawn(&self, task: impl Future<Output = io::Result<()>> + 'static) {
        self.spawned.borrow_mut().push(Box::pin(task));
    }

    /// Runs until every task has ended, or one has failed.
    fn run(&self) -> io::Result<()> {
        let (run_queue, runnable) = mpsc::channel();
        let mut tasks = HashMap::new();
        let mut ids = 0..;
        loop {
            for (task, id) in self.spawned.take().into_iter().zip(&mut ids) {
                let run_queue = run_queue.clone();
                let waker = Waker::from(Arc::new(TaskWaker { id, run_queue }));
                waker.wake_by_ref();
                tasks.insert(id, (task, waker));
            }
            if tasks.is_empty() {
                return Ok(());
            }
            let Ok(id) = runnable.try_recv() else {
                self.poller.wait(None, Waker::wake)?;
                continue;
            };
            if let Some((task, waker)) = tasks.get_mut(&id)
                && let Poll::Ready(result) = task.as_mut().poll(&mut Context::from_waker(waker))
            {
                result?;
                tasks.remove(&id);
            }
        }
    }
}

/// Repeats a non-blocking call until it gets through. Dropping the future withdraws its waker.
async fn when_ready<T: AsFd, R>(
    socket: &Registration<Waker, T>,
    direction: Direction,
    mut call: impl FnMut(&T) -> io::Result<R>,
) -> io::Result<R> {
    let mut wait = None;
    poll_fn(|context| {
        loop {
            let mark = socket.mark(direction);
            match call(socket.get_ref()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
            wait = socket.wait(direction, mark, context.waker().clone())?;
            if wait.is_some() {
                return Poll::Pending;
            }
        }
    })
    .await
}

async fn serve(executor: Rc<Executor>, listener: TcpListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = executor.poller.register(listener)?;
    for _ in 0..CLIENTS {
        let (stream, _) = when_ready(&listener, Direction::Read, TcpListener::accept).await?;
        stream.set_nonblocking(true)?;
        executor.spawn(echo(executor.poller.register(stream)?));
    }
    Ok(())
}

async fn echo(stream: Registration<Waker, TcpStream>) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = when_ready(&stream, Direction::Read, |mut s| s.read(&mut buffer)).await?;
        if len == 0 {
            return Ok(());
        }
        let mut unsent = &buffer[..len];
        while !unsent.is_empty() {
            let sent = when_ready(&stream, Direction::Write, |mut s| s.write(unsent)).await?;
            unsent = &unsent[sent..];
        }
    }
}

fn check_echo(server: SocketAddr, seed: usize) -> io::Result<()> {
    let sent: Vec<u8> = (0..BYTES_EACH).map(|i| ((i + seed) % 251) as u8).collect();
    let stream = TcpStream::connect(server)?;
    let mut received = Vec::new();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (&stream).write_all(&sent)?;
            stream.shutdown(Shutdown::Write)
        });
        (&stream).read_to_end(&mut received)?;
        writer.join().expect("the writer panicked")
    })?;
    assert!(received == sent, "client {seed} got other bytes back");
    Ok(())
}

#[cfg_attr(test, test)]
fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let clients: Vec<_> = (0..CLIENTS)
        .map(|seed| thread::spawn(move || check_echo(address, seed)))
        .collect();

    let executor = Rc::new(Executor {
        poller: Poller::new()?,
        spawned: RefCell::default(),
    });
    executor.spawn(serve(executor.clone(), listener));
    executor.run()?;

    for client in clients {
        client.join().expect("a client panicked")?;
    }
    println!("echoed {BYTES_EACH} bytes to each of {CLIENTS} clients on one thread");
    Ok(())
}
