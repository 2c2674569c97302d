//! Alone in its binary, because it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use gmp_netpoll::{Direction, Poller};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn waiting_and_polling_allocate_nothing_once_warm() {
    let poller = Poller::new().unwrap();
    let (socket, mut peer) = UnixStream::pair().unwrap();
    let socket = poller.register(socket).unwrap();
    let mut round_trip = || {
        let mark = socket.mark(Direction::Read);
        let _waits = [1, 2, 3].map(|id| socket.wait(Direction::Read, mark, id).unwrap());
        peer.write_all(&[0]).unwrap();
        assert_eq!(poller.wait(None, drop).unwrap(), 3);
        socket.get_ref().read_exact(&mut [0]).unwrap();
    };
    round_trip();
    let warm = ALLOCATIONS.get();
    assert!(warm > 0);
    (0..100).for_each(|_| round_trip());
    assert_eq!(ALLOCATIONS.get(), warm);
}
