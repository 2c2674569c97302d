//! What gmp does in a statically linked program. `scripts/test-static` builds and runs this.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{Read, Write};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, panic, thread};

use gmp::net::{TcpListener, TcpStream};
use gmp::{Builder, Mode, chan};

const GOROUTINES: usize = 20;

fn the_program_is_static() {
    let mappings = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!mappings.contains(".so"), "{mappings}");
}

fn interception_says_why_it_cannot_work() {
    let error = gmp_intercept::enable().unwrap_err().to_string();
    let reason = if cfg!(target_env = "gnu") {
        "linked statically"
    } else {
        "glibc"
    };
    assert!(error.contains(reason), "{error}");
}

fn each_goroutine_has_a_kernel_thread_and_its_thread_locals() {
    thread_local!(static OWNER: Cell<usize> = const { Cell::new(usize::MAX) });
    let (report, reports) = chan::bounded(0);
    let (release, released) = chan::bounded::<()>(0);
    let goroutines = Vec::from_iter((0..GOROUTINES).map(|id| {
        let (report, released) = (report.clone(), released.clone());
        gmp::spawn(move || {
            OWNER.set(id);
            let kernel_thread = fs::read_link("/proc/thread-self").unwrap();
            report.send(kernel_thread).unwrap();
            // All are alive at once, so none can be given the thread of one that has ended.
            released.recv().unwrap_err();
            assert_eq!(OWNER.get(), id);
        })
    }));
    let kernel_threads: HashSet<_> = reports.iter().take(GOROUTINES).collect();
    assert_eq!(kernel_threads.len(), GOROUTINES);
    drop(release);
    for goroutine in goroutines {
        goroutine.join().unwrap();
    }
}

fn sockets_and_timers_work_beside_a_hog() {
    static DONE: OnceLock<()> = OnceLock::new();
    let (started, has_started) = chan::bounded(1);
    // There is one P, and only the monitor can take it from this goroutine.
    let hog = gmp::spawn(move || {
        started.send(()).unwrap();
        while DONE.get().is_none() {
            thread::yield_now();
        }
    });
    has_started.recv().unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    gmp::spawn(move || {
        gmp::sleep(Duration::from_millis(1));
        client.write_all(b"hello").unwrap();
    });
    let (mut server, _) = listener.accept().unwrap();
    let mut received = String::new();
    server.read_to_string(&mut received).unwrap();
    assert_eq!(received, "hello");
    DONE.get_or_init(|| ());
    hog.join().unwrap();
}

fn a_panic_unwinds_to_the_join() {
    let failure = gmp::spawn(|| panic::resume_unwind(Box::new(7))).join();
    assert_eq!(failure.unwrap_err().downcast_ref(), Some(&7));
}

fn main() {
    the_program_is_static();
    interception_says_why_it_cannot_work();
    let refusal = Builder::new().mode(Mode::Private).build().unwrap_err();
    let runtime = Builder::new().procs(1).build().unwrap();
    assert_eq!(runtime.mode(), Mode::Threads);
    runtime.run(|| {
        each_goroutine_has_a_kernel_thread_and_its_thread_locals();
        sockets_and_timers_work_beside_a_hog();
        a_panic_unwinds_to_the_join();
    });
    assert_eq!(runtime.shutdown(), Some(0), "no goroutine is leaked");
    println!("ran in threads mode; asked for private mode, it says: {refusal}");
}
