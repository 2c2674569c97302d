//! A future runs as a goroutine, and has a stack only while it is polled.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Instant;

use gmp::chan::{bounded, unbounded};
use gmp::sync::{ReentrantMutex, ReentrantMutexGuard};
use gmp::task::{sleep, timeout, yield_now};
use gmp::{Aborted, GoroutineBuilder, Mode, SchedGroup, SpawnError, spawn_async};

use crate::common::{
    Count, builder_in, each_mode, each_setup, everywhere, everywhere_on, join_all, until,
};
use crate::{HOUR, MILLISECOND, aborted, counted, message, on_drop, until_parked};

async fn own_waker() -> Waker {
    poll_fn(|context| Poll::Ready(context.waker().clone())).await
}

/// An address on the caller's stack, to the nearest 64 KiB.
#[inline(never)]
fn stack_in_use() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr() >> 16
}

#[test]
fn tasks_goroutines_and_threads_join_and_await_each_other() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let outer = runtime.spawn_async(async {
            let goroutine = gmp::spawn(|| spawn_async(async { [1_u64; 40] }).join().unwrap());
            let named = GoroutineBuilder::new().name("sum").stack_size(1 << 20);
            let task = named.spawn_async(async { goroutine.await.unwrap().iter().sum::<u64>() });
            task.unwrap().await.unwrap()
        });
        let handle = runtime.handle();
        let last = handle.spawn_async(async { outer.await.unwrap() + 2 });
        assert_eq!(last.unwrap().join().unwrap(), 42);
        drop(runtime);
        let refused = handle.spawn_async(async {});
        assert_eq!(refused.unwrap_err(), SpawnError::RuntimeGone);
    });
}

#[test]
fn a_tree_of_tasks_sums_its_leaves() {
    fn sum(depth: u32) -> Pin<Box<dyn Future<Output = u32> + Send>> {
        Box::pin(async move {
            if depth == 0 {
                yield_now().await;
                return 1;
            }
            let children = [(); 4].map(|()| spawn_async(sum(depth - 1)));
            let mut leaves = 0;
            for child in children {
                leaves += child.await.unwrap();
            }
            leaves
        })
    }
    everywhere(|| assert_eq!(spawn_async(sum(4)).join().unwrap(), 256));
}

#[test]
fn tasks_that_wait_share_a_few_stacks_and_threads() {
    each_mode(|mode| {
        let builder = builder_in(mode).procs(2).max_threads(8);
        builder.build().unwrap().run(|| {
            let (gate, opened) = bounded::<()>(0);
            let wait = |opened: gmp::chan::Receiver<()>| async move {
                let stack = stack_in_use();
                assert!(opened.recv_async().await.is_err());
                stack
            };
            let tasks = Vec::from_iter((0..1000).map(|_| spawn_async(wait(opened.clone()))));
            tasks.iter().for_each(until_parked);
            drop(gate);
            let stacks = HashSet::<_>::from_iter(join_all(tasks));
            assert!(stacks.len() < 100, "{} stacks", stacks.len());
        });
    });
}

#[test]
fn a_task_keeps_its_id_group_priority_and_locals_on_whichever_stack() {
    gmp::goroutine_local!(static STEPS: RefCell<Vec<usize>> = RefCell::default());
    everywhere(|| {
        let group = SchedGroup::new("tenant", 100);
        let spawn = |number| {
            let builder = GoroutineBuilder::new().priority(3).sched_group(&group);
            let task = builder.spawn_async(async move {
                let (id, stack) = (gmp::current_id(), stack_in_use());
                for _ in 0..3 {
                    STEPS.with_borrow_mut(|steps| steps.push(number));
                    sleep(MILLISECOND).await;
                    assert_eq!((gmp::current_id(), gmp::current_priority()), (id, Some(3)));
                    assert_eq!(&*SchedGroup::current().unwrap().name(), "tenant");
                }
                assert_eq!(STEPS.take(), [number; 3]);
                (id, stack)
            });
            task.unwrap()
        };
        let tasks = Vec::from_iter((0..200).map(spawn));
        let ids = Vec::from_iter(tasks.iter().map(|task| Some(task.id())));
        let (own_ids, stacks): (Vec<_>, HashSet<_>) = join_all(tasks).into_iter().unzip();
        assert_eq!(own_ids, ids);
        assert!(stacks.len() < 50, "a local that is `Send` needs no stack");
    });
}

#[test]
fn a_local_that_is_not_send_keeps_its_task_on_the_thread_locals_that_it_came_from() {
    thread_local!(static OF_STACK: Rc<()> = Rc::new(()));
    gmp::goroutine_local!(static SHARED: Rc<()> = OF_STACK.with(Rc::clone));
    each_mode(|mode| {
        if mode == Mode::Shared {
            return;
        }
        builder_in(mode).procs(2).build().unwrap().run(|| {
            let check = || async {
                for _ in 0..5 {
                    let shared = SHARED.with(Rc::as_ptr).addr();
                    assert_eq!(shared, OF_STACK.with(Rc::as_ptr).addr());
                    assert_eq!(SHARED.with(Rc::strong_count), 2, "no other task has it");
                    sleep(MILLISECOND).await;
                    yield_now().await;
                }
            };
            join_all((0..10).map(|_| spawn_async(check())));
        });
    });
}

#[test]
fn a_task_is_not_the_owner_of_a_reentrant_lock_that_it_left_on_an_earlier_stack() {
    static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
    thread_local!(static LEFT: Cell<Option<ReentrantMutexGuard<'static, ()>>> = const { Cell::new(None) });
    let runtime = gmp::Builder::new().procs(1).no_monitor().build().unwrap();
    let task = runtime.spawn_async(async {
        yield_now().await;
        LEFT.set(Some(LOCK.lock()));
        gmp::sleep(MILLISECOND);
        assert!(LOCK.try_lock().is_some(), "it is still in the same poll");
        yield_now().await;
        LOCK.try_lock().is_some()
    });
    assert!(!task.join().unwrap());
}

#[test]
fn nor_is_the_destructor_of_its_unwanted_result() {
    static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
    thread_local!(static LEFT: Cell<Option<ReentrantMutexGuard<'static, ()>>> = const { Cell::new(None) });
    let runtime = gmp::Builder::new().procs(1).no_monitor().build().unwrap();
    let ((go_on, wait), (answer, answered)) = (bounded::<()>(0), bounded(1));
    drop(runtime.spawn_async(async move {
        LEFT.set(Some(LOCK.lock()));
        yield_now().await;
        let _ = wait.recv_async().await;
        on_drop(move || answer.send(LOCK.try_lock().is_some()).unwrap())
    }));
    drop(go_on);
    assert_eq!(answered.recv(), Ok(false));
}

#[test]
fn a_task_that_has_been_polled_outlasts_a_shortage_of_threads() {
    let runtime = builder_in(Mode::Threads)
        .procs(1)
        .max_threads(2)
        .build()
        .unwrap();
    let (wake, woken) = unbounded();
    let task = runtime.spawn_async(async move { woken.recv_async().await });
    until_parked(&task);
    // This takes the only thread that can be locked, and keeps it while the task is runnable.
    runtime.run(move || {
        wake.send(7).unwrap();
        gmp::sleep(5 * MILLISECOND);
    });
    assert_eq!(task.join().unwrap(), Ok(7));
}

#[test]
fn a_task_that_waits_for_a_thread_can_be_aborted() {
    let builder = builder_in(Mode::Threads).procs(1).max_threads(2);
    let runtime = builder.build().unwrap();
    let task = runtime.spawn_async(pending::<()>());
    until_parked(&task);
    // This keeps the only thread that can be locked until the task has ended.
    let why = runtime.run(move || {
        task.abort();
        aborted(task)
    });
    assert_eq!(why, Aborted::Cancelled);
}

#[test]
fn a_task_that_is_locked_to_its_thread_is_polled_only_there() {
    let kernel_thread = || gmp::with_os_thread_locals(|| thread::current().id());
    let stay = move |lock: fn()| async move {
        lock();
        let home = kernel_thread();
        for _ in 0..10 {
            let other = spawn_async(async move { kernel_thread() });
            assert_ne!(other.await.unwrap(), home);
            sleep(MILLISECOND).await;
            assert_eq!(kernel_thread(), home);
        }
    };
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let locked = runtime.spawn_async(stay(|| std::mem::forget(gmp::lock_os_thread())));
        let builder = GoroutineBuilder::new().own_thread();
        join_all([
            locked,
            builder.spawn_async_on(&runtime, stay(|| ())).unwrap(),
        ]);
    });
}

#[test]
fn a_poll_that_blocks_or_hogs_holds_up_no_other_task() {
    let waits: [fn(&Count); 4] = [
        |done| until(|| done.get() > 0),
        |done| gmp::syscall(|| until(|| done.get() > 0)),
        |done| {
            while done.get() == 0 {
                thread::sleep(MILLISECOND)
            }
        },
        |done| while done.get() == 0 {},
    ];
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        for wait in waits {
            let done = Count::default();
            let task = runtime.spawn_async(async move {
                let finish = done.lend(Count::add);
                let other = spawn_async(async { (sleep(MILLISECOND).await, finish()) });
                yield_now().await;
                wait(&done);
                other.await.unwrap();
            });
            task.join().unwrap();
        }
    });
}

#[test]
fn a_wait_inside_a_poll_does_not_use_up_the_wake_up_of_the_task() {
    everywhere(|| {
        let mut is_first = true;
        let future = poll_fn(move |context| {
            if !std::mem::take(&mut is_first) {
                return Poll::Ready(());
            }
            let waker = context.waker().clone();
            gmp::spawn(|| waker.wake()).join().unwrap();
            gmp::sleep(MILLISECOND);
            Poll::Pending
        });
        spawn_async(future).join().unwrap();
    });
}

#[test]
fn a_wake_up_that_was_meant_for_a_wait_inside_a_poll_causes_no_other_poll() {
    everywhere(|| {
        let polls = Count::default();
        let counter = polls.clone();
        let task = spawn_async(poll_fn(move |_| {
            gmp::wait::Waker::current().wake();
            counter.add();
            Poll::<()>::Pending
        }));
        until_parked(&task);
        assert_eq!(polls.get(), 1);
    });
}

#[test]
fn wakers_that_outlive_their_tasks_harm_no_later_goroutine() {
    everywhere(|| {
        let stale = join_all((0..100).map(|_| spawn_async(own_waker())));
        let start = Instant::now();
        let sleepers = (0..20).flat_map(|_| {
            let task = spawn_async(sleep(5 * MILLISECOND));
            [task, gmp::spawn(|| gmp::sleep(5 * MILLISECOND))]
        });
        let sleepers = Vec::from_iter(sleepers);
        while !sleepers.iter().any(gmp::JoinHandle::is_finished) {
            stale.iter().for_each(Waker::wake_by_ref);
            gmp::yield_now();
        }
        assert!(start.elapsed() >= 5 * MILLISECOND);
        join_all(sleepers);
    });
}

#[test]
fn threads_and_tasks_pass_many_messages_and_lose_no_wake_up() {
    everywhere(|| {
        let ((ping, pinged), (pong, ponged)) = (bounded(0), bounded(1));
        let echo = spawn_async(async move {
            while let Ok(number) = pinged.recv_async().await {
                if number % 3 == 0 {
                    pong.send(number).unwrap();
                } else {
                    pong.send_async(number).await.unwrap();
                }
            }
        });
        let caller = thread::spawn(move || {
            for number in 0..300 {
                ping.send(number).unwrap();
                assert_eq!(ponged.recv(), Ok(number));
            }
        });
        echo.join().unwrap();
        gmp::blocking(|| caller.join()).unwrap();
    });
}

#[test]
fn a_task_that_only_yields_starves_nobody() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let spinner = runtime.spawn_async(async {
            loop {
                yield_now().await;
            }
        });
        runtime.spawn_async(sleep(MILLISECOND)).join().unwrap();
        spinner.abort();
        assert_eq!(
            spinner.join().err().unwrap().downcast_ref(),
            Some(&Aborted::Cancelled)
        );
    });
}

#[test]
fn an_abort_drops_the_future_and_then_the_locals_on_the_task_before_join_returns() {
    gmp::goroutine_local!(static LAST: Cell<Option<Box<dyn Send>>> = Cell::new(None));
    everywhere(|| {
        let (log, logged) = unbounded();
        let note = move |what| {
            let log = log.clone();
            on_drop(move || {
                gmp::sleep(MILLISECOND);
                log.send((what, gmp::current_id())).unwrap();
            })
        };
        let task = spawn_async(async move {
            LAST.set(Some(Box::new(note("local"))));
            let _held = note("future");
            sleep(HOUR).await;
        });
        until_parked(&task);
        let id = Some(task.id());
        task.abort();
        assert_eq!(aborted(task), Aborted::Cancelled);
        assert_eq!(
            Vec::from_iter(logged.try_iter()),
            [("future", id), ("local", id)]
        );
    });
}

#[test]
fn an_abort_lets_a_poll_that_has_begun_run_to_its_end() {
    everywhere(|| {
        for finishes in [false, true] {
            let (gate, opened) = bounded(0);
            let task = spawn_async(async move {
                opened.recv().unwrap();
                if !finishes {
                    pending::<()>().await;
                }
            });
            until_parked(&task);
            task.abort();
            gate.send(()).unwrap();
            assert_eq!(task.join().is_ok(), finishes);
        }
    });
}

#[test]
fn a_closure_can_be_aborted_only_before_it_starts() {
    each_setup(|setup| {
        setup.unmonitored(1).run(|| {
            let (early, task) = (gmp::spawn(|| ()), spawn_async(async {}));
            early.abort();
            task.abort();
            assert_eq!(
                [aborted(early), aborted(task)],
                [const { Aborted::Cancelled }; 2]
            );
            let (gate, opened) = bounded(0);
            let late = gmp::spawn(move || opened.recv());
            until_parked(&late);
            late.abort();
            gate.send(7).unwrap();
            assert_eq!(late.join().unwrap(), Ok(7));
        });
    });
}

#[test]
fn a_panic_in_a_poll_or_in_the_destructor_of_a_future_ends_only_its_task() {
    everywhere_on(1, || {
        let in_poll = spawn_async(async {
            yield_now().await;
            panic!("in a poll");
        });
        let bomb = on_drop(|| panic!("in a destructor"));
        let in_drop = spawn_async(poll_fn(move |_| Poll::Ready(size_of_val(&bomb))));
        assert_eq!(message(&*in_poll.join().err().unwrap()), "in a poll");
        assert_eq!(message(&*in_drop.join().unwrap_err()), "in a destructor");
        assert!(!spawn_async(async { thread::panicking() }).join().unwrap());
    });
}

#[test]
fn shutdown_drops_the_future_of_each_task_wherever_it_waits() {
    gmp::goroutine_local!(static NOT_SEND: Rc<()> = Rc::new(()));
    let first_polls: [fn(); 4] = [
        || (),
        || NOT_SEND.with(|_| ()),
        || gmp::sleep(HOUR),
        || _ = catch_unwind(AssertUnwindSafe(|| gmp::sleep(HOUR))),
    ];
    each_setup(|setup| {
        let (runtime, drops) = (setup.with_procs(2), Count::default());
        let tasks = first_polls.map(|first_poll| {
            let guard = counted(&drops);
            runtime.spawn_async(async move {
                let _guard = guard;
                first_poll();
                pending::<()>().await;
            })
        });
        tasks.iter().for_each(until_parked);
        assert_eq!((runtime.shutdown(), drops.get()), (Some(0), 4));
        assert_eq!(tasks.map(aborted), [const { Aborted::Shutdown }; 4]);
    });
}

#[test]
fn a_channel_passes_over_a_task_that_was_leaked() {
    each_mode(|mode| {
        let (runtime, (sender, receiver)) = (builder_in(mode).build().unwrap(), bounded(1));
        let leaked = receiver.clone();
        let task = runtime.spawn_async(async move { leaked.recv_async().await });
        until_parked(&task);
        assert_eq!(runtime.shutdown_leaking(), Some(1));
        sender.send(7).unwrap();
        assert_eq!(
            (receiver.try_recv(), aborted(task)),
            (Ok(7), Aborted::Leaked)
        );
    });
}

#[test]
fn a_sleep_wakes_its_task_although_later_polls_pass_it_by() {
    everywhere(|| {
        let task = spawn_async(async {
            let mut long = sleep(20 * MILLISECOND);
            let deadline = long.deadline();
            poll_fn(|context| Poll::Ready(Pin::new(&mut long).poll(context)))
                .await
                .is_ready();
            sleep(MILLISECOND).await;
            let passed = |_: &mut Context| (Instant::now() >= deadline).then_some(());
            poll_fn(|context| passed(context).map_or(Poll::Pending, Poll::Ready)).await;
        });
        task.join().unwrap();
    });
}

#[test]
fn a_sleep_follows_whoever_polls_it() {
    let begun = || async {
        let mut sleep = sleep(10 * MILLISECOND);
        _ = timeout(MILLISECOND, &mut sleep).await;
        (sleep.deadline(), sleep)
    };
    each_mode(|mode| {
        let runtime = builder_in(mode).build().unwrap();
        let (deadline, sleep) = runtime.spawn_async(begun()).join().unwrap();
        runtime.spawn_async(sleep).join().unwrap();
        assert!(Instant::now() >= deadline);
        let (deadline, sleep) = gmp::block_on(begun());
        runtime.spawn_async(sleep).join().unwrap();
        assert!(Instant::now() >= deadline);
        let (deadline, sleep) = runtime.spawn_async(begun()).join().unwrap();
        drop(runtime);
        gmp::block_on(sleep);
        assert!(Instant::now() >= deadline);
    });
}

#[test]
fn a_timeout_prefers_a_result_and_its_timer_ends_with_it() {
    everywhere(|| {
        let polls = Count::default();
        let counter = polls.clone();
        let task = spawn_async(async move {
            assert_eq!(timeout(Default::default(), async { 7 }).await, Ok(7));
            assert!(timeout(MILLISECOND, sleep(HOUR)).await.is_err());
            let mut reset = pin!(sleep(HOUR));
            reset.reset(Instant::now() + MILLISECOND);
            reset.await;
            timeout(5 * MILLISECOND, yield_now()).await.unwrap();
            poll_fn(|_| (counter.add(), Poll::<()>::Pending).1).await;
        });
        until(|| polls.get() > 0 || task.is_finished());
        gmp::sleep(10 * MILLISECOND);
        assert_eq!(polls.get(), 1);
    });
}
