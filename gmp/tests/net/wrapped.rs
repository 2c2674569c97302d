//! A runtime whose poller wraps gmp-netpoll's.

use std::io::{Read, Write};
use std::time::Duration;

use gmp::Runtime;
use gmp::net::UnixStream;
use gmp::policy::Go;
use gmp::wait::Waker;
use gmp_core::{Builder, Poller};

use crate::common::{Count, watched};
use crate::once_waiting;

type Netpoll = gmp_netpoll::Poller<Waker>;

/// Forwards the trait's five methods, and counts the wake-ups that pass through it.
pub(crate) struct Counting<P> {
    inner: P,
    woken: Count,
    /// Whether to claim waiters without asking `inner`, as a poller with some of its own does.
    is_always_busy: bool,
}

impl Counting<Netpoll> {
    pub(crate) fn runtime() -> (Runtime, Count) {
        Counting::runtime_around(Netpoll::new().unwrap(), false)
    }
}

impl<P: Poller> Counting<P> {
    fn around(inner: P, is_always_busy: bool) -> Self {
        Counting {
            inner,
            woken: Count::default(),
            is_always_busy,
        }
    }

    fn runtime_around(inner: P, is_always_busy: bool) -> (Runtime, Count) {
        let poller = Counting::around(inner, is_always_busy);
        let woken = poller.woken.clone();
        let builder = Builder::new(Go::new()).procs(2).poller(poller);
        (builder.build().unwrap(), woken)
    }

    fn counted(&self, ready: &mut dyn FnMut(Waker)) -> impl FnMut(Waker) {
        |waker| {
            self.woken.add();
            ready(waker);
        }
    }
}

impl<P: Poller> Poller for Counting<P> {
    fn has_waiters(&self) -> bool {
        self.is_always_busy || self.inner.has_waiters()
    }

    fn poll(&self, ready: &mut dyn FnMut(Waker)) {
        self.inner.poll(&mut self.counted(ready));
    }

    fn wait(&self, timeout: Option<Duration>, ready: &mut dyn FnMut(Waker)) {
        self.inner.wait(timeout, &mut self.counted(ready));
    }

    fn interrupt(&self) {
        self.inner.interrupt();
    }

    fn shutdown(&self) {
        self.inner.shutdown();
    }
}

#[test]
fn sockets_wait_in_a_poller_that_wraps_ours() {
    watched("wrapped", || {
        for is_always_busy in [false, true] {
            let ours = Netpoll::new().unwrap();
            let wrapped_once = Counting::around(ours.clone(), false);
            let (runtime, woken) = Counting::runtime_around(wrapped_once, is_always_busy);
            assert_eq!(runtime.run(Netpoll::current), Some(ours.clone()));

            let (mut stream, mut peer) = UnixStream::pair().unwrap();
            let reader = once_waiting(runtime.spawn(move || stream.read(&mut [0]).unwrap()));
            assert!(ours.has_waiters());
            peer.write_all(b"x").unwrap();
            assert_eq!(reader.join().unwrap(), 1);
            assert_eq!(woken.get(), 1);
        }
    });
}

#[test]
fn a_runtime_without_our_poller_does_not_find_that_of_another() {
    let (wrapping, _) = Counting::runtime();
    assert!(wrapping.run(Netpoll::current).is_some());
    let bare = Builder::new(Go::new()).procs(1).build().unwrap();
    assert_eq!(bare.run(Netpoll::current), None);
}
