//! A whole reactor: the thread that runs the tasks also polls for them.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use gmp_netpoll::{Direction, Poller, Registration};

/// Runs `future`, and waits in `poller` whenever that is pending.
pub(crate) fn block_on<F: Future>(poller: &Poller<Waker>, future: F) -> io::Result<F::Output> {
    struct Interrupt(Poller<Waker>);
    impl Wake for Interrupt {
        fn wake(self: Arc<Self>) {
            self.0.interrupt();
        }
    }
    let waker = Waker::from(Arc::new(Interrupt(poller.clone())));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        poller.wait(None, Waker::wake)?;
    }
}

/// Repeats a non-blocking `call` until it gets through.
pub(crate) async fn when_ready<T: AsFd, R>(
    socket: &Registration<Waker, T>,
    direction: Direction,
    mut call: impl FnMut(&T) -> io::Result<R>,
) -> io::Result<R> {
    poll_fn(|context| socket.poll_io(direction, context, &mut call)).await
}
