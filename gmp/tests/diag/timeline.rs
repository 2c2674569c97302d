//! A recording is whole or says what it lacks, and its file is well formed.

use std::collections::BTreeMap;
use std::time::Duration;

use gmp::chan::bounded;
use gmp::diag::{Recording, write_timeline};
use gmp::{Builder, GoroutineBuilder, Runtime};
use serde_json::Value;

use crate::common::{each_setup, until};
use crate::{Hog, runtime};

const NAME: &str = "\"}],<script>\\\n\u{0}é";

#[derive(Debug)]
struct Slice {
    track: u64,
    name: String,
    times: [f64; 2],
    end: String,
}

struct Trace {
    file: Value,
    slices: Vec<Slice>,
}

impl Trace {
    /// Checks that slices on a track follow one another, and that all end.
    fn of(recording: &Recording) -> Self {
        let mut bytes = Vec::new();
        write_timeline(recording, &mut bytes).unwrap();
        let file: Value = serde_json::from_slice(&bytes).unwrap();
        let (mut open, mut slices) = (BTreeMap::new(), Vec::new());
        for event in file["traceEvents"].as_array().unwrap() {
            let track = event["tid"].as_u64().unwrap_or(0);
            if event["ph"] == "B" {
                assert!(open.insert(track, event).is_none(), "{event}");
            } else if event["ph"] == "E" {
                let begin = open.remove(&track).unwrap();
                slices.push(Slice {
                    track,
                    name: begin["name"].as_str().unwrap().into(),
                    times: [begin, event].map(|edge| edge["ts"].as_f64().unwrap()),
                    end: event["args"]["end"].as_str().unwrap().into(),
                });
            }
        }
        assert!(open.is_empty() && slices.iter().all(|s| s.times[0] <= s.times[1]));
        Self { file, slices }
    }

    fn events(&self, phase: &str) -> impl Iterator<Item = &Value> {
        let events = self.file["traceEvents"].as_array().unwrap().iter();
        events.filter(move |event| event["ph"] == phase)
    }

    fn marks(&self, name: &str) -> usize {
        self.events("i").filter(|mark| mark["name"] == name).count()
    }

    /// The names of the slices that each arrow joins.
    fn arrows(&self) -> Vec<[&str; 2]> {
        let slice_at = |point: &Value| {
            let at = point["ts"].as_f64().unwrap();
            let holds =
                |s: &&Slice| point["tid"] == s.track && s.times[0] <= at && at <= s.times[1];
            &*self.slices.iter().rfind(holds).unwrap().name
        };
        let pairs = self.events("s").zip(self.events("f"));
        let pairs = pairs.inspect(|(start, finish)| assert_eq!(start["id"], finish["id"]));
        pairs.map(|(s, f)| [slice_at(s), slice_at(f)]).collect()
    }
}

/// Returns the names of the two players' slices.
fn rally(runtime: &Runtime, strokes: usize) -> [String; 2] {
    let names = runtime.run(move || {
        let (serve, balls) = bounded(0);
        let builder = GoroutineBuilder::new().name(NAME);
        let partner = builder.spawn(move || balls.iter().count()).unwrap();
        let ids = (gmp::current_id().unwrap(), partner.id());
        (0..strokes).for_each(|ball| serve.send(ball).unwrap());
        drop(serve);
        partner.join().unwrap();
        [format!("G{}", ids.0), format!("G{} {NAME}", ids.1)]
    });
    until(|| runtime.metrics().goroutines.total() == 0);
    names
}

#[test]
fn each_run_is_a_slice_and_each_wake_up_an_arrow() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        let recorder = runtime.inspector().record(10_000);
        let [server, partner] = rally(&runtime, 100);
        let trace = Trace::of(&recorder.take());

        assert_eq!(trace.file["otherData"]["dropped_events"], 0);
        assert!(trace.events("M").any(|track| track["args"]["name"] == "P0"));
        assert!(trace.slices.len() > 100);
        assert_eq!(trace.slices.iter().filter(|s| s.end == "exit").count(), 2);
        // Every run but the first was caused by the one before, which was the other's.
        let runs = Vec::from_iter(trace.slices.windows(2).map(|w| [&*w[0].name, &*w[1].name]));
        assert_eq!(trace.arrows(), runs);
        assert!(
            runs.iter()
                .all(|&run| run == [&server, &partner] || run == [&partner, &server])
        );
        assert!(recorder.take().events.is_empty());
    });
}

#[test]
fn each_poll_of_a_task_is_a_slice_that_says_how_it_ended() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        let recorder = runtime.inspector().record(1000);
        let task = runtime.spawn_async(async {
            gmp::task::yield_now().await;
            gmp::spawn_async(async {}).await.unwrap();
        });
        let name = format!("G{}", task.id());
        task.join().unwrap();
        until(|| runtime.metrics().goroutines.total() == 0);
        let slices = Trace::of(&recorder.take()).slices;
        let ends = slices.iter().filter(|s| s.name == name).map(|s| &s.end);
        assert_eq!(Vec::from_iter(ends), ["yield", "join", "exit"]);
    });
}

#[test]
fn a_full_buffer_counts_what_it_drops() {
    let runtime = Builder::new().procs(1).no_monitor().build().unwrap();
    let recorders = [50, 10_000].map(|capacity| runtime.inspector().record(capacity));
    rally(&runtime, 100);
    let [small, whole] = recorders.map(|recorder| recorder.take());
    // The spawn from outside has a buffer to itself.
    assert_eq!((small.events.len(), whole.dropped), (51, 0));
    assert_eq!(small.dropped as usize, whole.events.len() - 51);

    let trace = Trace::of(&small);
    assert_eq!(trace.file["otherData"]["dropped_events"], small.dropped);
    let title = format!("gmp ({} events dropped)", small.dropped);
    assert!(trace.events("M").any(|meta| meta["args"]["name"] == title));
}

#[test]
fn steals_system_calls_and_timers_are_marked() {
    let runtime = Builder::new().procs(2).no_monitor().build().unwrap();
    let recorder = runtime.inspector().record(1000);
    runtime.run(|| {
        let child = gmp::spawn(|| {});
        while !child.is_finished() {
            std::thread::yield_now();
        }
        gmp::blocking(|| {});
        gmp::sleep(Duration::from_millis(1));
    });
    drop(runtime);
    let trace = Trace::of(&recorder.take());
    let marks = ["syscall", "hand-off", "syscall exit"].map(|name| trace.marks(name));
    assert_eq!(marks, [1, 1, 1]);
    assert!(trace.marks("steal") >= 1);
    assert!(
        trace
            .events("i")
            .any(|mark| mark["args"]["reason"] == "Timer")
    );
    assert!(trace.slices.iter().any(|slice| slice.end == "sleep"));
    assert_ne!(
        trace.slices[0].track,
        trace
            .slices
            .iter()
            .find(|s| s.name != trace.slices[0].name)
            .unwrap()
            .track
    );
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs suspension")]
fn preemptions_are_marked_and_end_their_slices() {
    let runtime = runtime(1);
    let recorder = runtime.inspector().record(100_000);
    let _hogs = [Hog::on(&runtime), Hog::on(&runtime)];
    until(|| runtime.metrics().counters.retakes >= 4);
    let trace = Trace::of(&recorder.take());
    for step in ["ask", "retake", "suspend"] {
        assert!(trace.marks(&format!("preempt: {step}")) > 0, "{step}");
    }
    assert!(trace.slices.iter().filter(|s| s.end == "retaken").count() >= 3);
    assert!(trace.slices.iter().all(|s| s.name.ends_with(" hog")));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn a_slice_that_ends_in_the_kernel_is_blocked_and_not_preempted() {
    let runtime = runtime(1);
    let recorder = runtime.inspector().record(1000);
    let (sender, receiver) = std::sync::mpsc::channel::<()>();
    let blocked = runtime.spawn(move || receiver.recv());
    until(|| runtime.metrics().counters.retakes > 0);
    drop(sender);
    blocked.join().unwrap().unwrap_err();
    drop(runtime);
    let trace = Trace::of(&recorder.take());
    assert_eq!(trace.slices[0].end, "blocked");
    assert_eq!(
        (trace.marks("blocked"), trace.marks("preempt: retake")),
        (1, 0)
    );
}
