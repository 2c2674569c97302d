//! `std::process`, and the pipes to a child. `cat` writes nothing until it has something to read.

use std::io::{self, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Mutex;

use crate::support::{CALLS, assert_parks, intercepted};

/// More than `cat` and both its pipes can hold.
const LARGE: usize = 4 << 20;

fn cat() -> Child {
    let mut cat = Command::new("cat");
    cat.stdin(Stdio::piped()).stdout(Stdio::piped());
    cat.stderr(Stdio::piped()).spawn().unwrap()
}

/// `output_of` gets children whose input stays open and empty until all calls wait.
fn assert_reading_parks(output_of: fn(Child) -> String) {
    let mut children = Vec::from_iter((0..CALLS).map(|_| cat()));
    let inputs: Vec<ChildStdin> = children.iter_mut().flat_map(|it| it.stdin.take()).collect();
    let children = Vec::from_iter(children.into_iter().map(|child| Mutex::new(Some(child))));
    assert_parks(
        |index| {
            let child = children[index].lock().unwrap().take().unwrap();
            assert_eq!(output_of(child), format!("for child {index}"));
        },
        // With one P, a call that has begun is in its wait whenever this runs.
        || true,
        || {
            for (index, mut input) in inputs.into_iter().enumerate() {
                write!(input, "for child {index}").unwrap();
            }
        },
    );
}

#[test]
fn reads_park_and_each_gets_its_own_childs_output() {
    intercepted(&[], || {
        assert_reading_parks(|mut child| {
            let output = io::read_to_string(child.stdout.take().unwrap()).unwrap();
            assert!(child.wait().unwrap().success());
            output
        });
    });
}

/// std waits for the two pipes of a child in `poll`.
#[test]
fn wait_with_output_parks() {
    intercepted(&[], || {
        assert_reading_parks(|child| {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        });
    });
}

/// The writer and the reader share one P, so each must park for the other to go on.
#[test]
fn more_than_the_pipes_hold_comes_back_whole() {
    intercepted(&[], || {
        let (mut child, sent) = (cat(), b"0123456".repeat(LARGE / 7));
        let (mut input, bytes) = (child.stdin.take().unwrap(), sent.clone());
        let writer = gmp::spawn(move || input.write(&bytes).unwrap());
        assert!(child.wait_with_output().unwrap().stdout == sent);
        assert_eq!(writer.join().unwrap(), sent.len(), "a write was cut short");
    });
}
