//! A coroutine of C's, on an array in a goroutine's frame, as in the example of `makecontext(3)`.

use std::fs::File;
use std::hint::black_box;
use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::support::{Crowd, Gate, eventually, in_private_mode, runtime};

static MAY_END: AtomicBool = AtomicBool::new(false);

extern "C" fn wait_in_coroutine() {
    while !MAY_END.load(SeqCst) {
        gmp::sleep(Duration::from_millis(100));
    }
}

/// Its frame lies below `stack`, and so below the frame that parks.
#[inline(never)]
fn run_coroutine(stack: &mut [u8]) -> bool {
    let mut below = [7_u8; 32 << 10];
    black_box(&mut below);
    // SAFETY: the contexts are initialized by `getcontext` and `swapcontext`, and they and the stack
    // outlive the coroutine, which returns here.
    unsafe {
        let [mut ours, mut theirs] = mem::zeroed::<[libc::ucontext_t; 2]>();
        assert_eq!(libc::getcontext(&raw mut theirs), 0);
        theirs.uc_stack.ss_sp = stack.as_mut_ptr().cast();
        theirs.uc_stack.ss_size = stack.len();
        theirs.uc_link = &raw mut ours;
        libc::makecontext(&raw mut theirs, wait_in_coroutine, 0);
        assert_eq!(libc::swapcontext(&raw mut ours, &raw const theirs), 0);
    }
    black_box(&below).iter().all(|&byte| byte == 7)
}

/// Returns the address of a byte that it has set, far down the stack.
#[inline(never)]
fn touch_stack() -> u64 {
    black_box(&mut [1_u8; 100 << 10]).as_ptr().addr() as u64
}

#[test]
fn the_frames_below_it_are_not_taken_for_unused() {
    in_private_mode(|| {
        let runtime = runtime();
        let host = runtime.spawn(|| run_coroutine(&mut [0; 32 << 10]));
        // When the stacks of these have shrunk, that of the host has had its turn.
        let (sender, touched) = gmp::chan::unbounded();
        let witness = move |_, gate: &Gate| (sender.send(touch_stack()), gate.wait());
        let _crowd = runtime.run(move || Crowd::gather(100, witness));
        let memory = File::open("/proc/self/mem").unwrap();
        for address in touched.try_iter() {
            eventually("a page is gone", || {
                let mut byte = [1];
                memory.read_exact_at(&mut byte, address).unwrap();
                byte == [0]
            });
        }
        MAY_END.store(true, SeqCst);
        assert!(host.join().unwrap());
    });
}
