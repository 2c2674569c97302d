//! Memory that a stack no longer uses goes back to the system, and no other.

use std::hint::black_box;
use std::time::Duration;

use gmp::{Builder, Runtime};
use gmp_test_support::ChildTest;

use crate::support::{Crowd, Gate, PATIENCE, build, eventually, in_private_mode, memory};

const CROWD: usize = 300;
/// Three times what a parked goroutine costs that has done nothing.
const MOST_BYTES: usize = 3 * 9_300;

/// Touches about so many KiB of stack, and returns what `bottom` does, if no frame was changed.
fn descend<T>(kibibytes: usize, bottom: &dyn Fn() -> T) -> T {
    let mut frame = [kibibytes as u8 | 1; 1000];
    black_box(&mut frame);
    let result = match kibibytes {
        0 => bottom(),
        _ => descend(kibibytes - 1, bottom),
    };
    assert!(
        black_box(&frame)
            .iter()
            .all(|&byte| byte == kibibytes as u8 | 1)
    );
    result
}

/// Runs `gather` on a new runtime, and waits until what it has cost falls to `most` bytes. Then `check`
/// gets the crowd.
fn shrinks_to<T: Send + 'static>(
    builder: Builder,
    most: usize,
    gather: fn() -> T,
    check: impl FnOnce(&Runtime, T),
) {
    let runtime = build(builder.procs(2));
    runtime.run(|| ());
    let before = memory();
    let crowd = runtime.run(gather);
    eventually("the memory is back", || {
        memory().saturating_sub(before) < most
    });
    check(&runtime, crowd);
}

#[test]
fn a_waiting_goroutine_keeps_only_the_pages_of_its_frames() {
    in_private_mode(|| {
        let gather = || {
            let go_deep = |_, gate: &Gate| descend(150, &|| gate.wait());
            Crowd::gather(CROWD, go_deep).release();
            // These never sleep for long, and inherit what the first crowd has touched.
            let poll = |_, gate: &Gate| {
                gate.wait();
                loop {
                    gmp::sleep(Duration::from_millis(50));
                }
            };
            Crowd::<()>::gather(CROWD / 2, poll).open();
            // These go deep themselves, and wait at every offset within a page.
            Crowd::gather(CROWD / 2, |me, gate| {
                descend(150, &|| ());
                descend(me % 8, &|| (gate.wait(), descend(150, &|| me)).1)
            })
        };
        let check = |_: &_, crowd: Crowd<_>| assert!(crowd.release().into_iter().eq(0..CROWD / 2));
        shrinks_to(Builder::new(), CROWD * MOST_BYTES, gather, check);
    });
}

#[test]
fn a_sleeper_does_not_keep_what_it_has_freed() {
    // glibc keeps some free memory in each arena, and has more of those with more cores.
    let child = ChildTest::new("private", PATIENCE).variables(&[("MALLOC_ARENA_MAX", "2")]);
    child.passes(|| {
        let gather = || {
            Crowd::gather(CROWD, |me, gate| {
                let strings = || Vec::from_iter((0..500).map(|n| "x".repeat(2 * n + 1)));
                drop(black_box(strings()));
                let kept = me.to_string();
                gate.wait();
                (kept.parse::<usize>().unwrap(), strings().concat().len())
            })
        };
        let check = |_: &_, crowd: Crowd<_>| {
            assert!(
                crowd
                    .release()
                    .into_iter()
                    .eq((0..CROWD).map(|me| (me, 500 * 500)))
            );
        };
        // Each had 240 kB. What it still owns in the heap is scattered over a few pages.
        shrinks_to(Builder::new(), CROWD * 2 * MOST_BYTES, gather, check);
    });
}

#[test]
fn the_free_stacks_of_idle_ps_and_of_the_pool_shrink() {
    in_private_mode(|| {
        let gather = || _ = Crowd::gather(40, |_, gate| descend(3000, &|| gate.wait())).release();
        let check = |runtime: &Runtime, ()| assert_eq!(runtime.run(|| descend(3000, &|| 7)), 7);
        shrinks_to(Builder::new().stack_size(8 << 20), 3 << 20, gather, check);
    });
}

#[test]
fn reserved_stacks_shrink_and_are_kept() {
    in_private_mode(|| {
        let gather = || _ = Crowd::gather(CROWD, |_, gate| descend(150, &|| gate.wait())).release();
        shrinks_to(
            Builder::new().reserve(1000),
            CROWD * MOST_BYTES,
            gather,
            |runtime, ()| {
                // The trimmer has had its turn by now, and would have left 64.
                assert_eq!(runtime.metrics().slots, 1000);
            },
        );
    });
}
