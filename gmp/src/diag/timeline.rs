//! A recording in the Trace Event Format, which Perfetto opens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::panic::Location;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Event, EventKind, PreemptStep, Recording};

/// Of what we put in the file, not of the format.
const VERSION: u32 = 1;

/// Writes a recording as JSON for <https://ui.perfetto.dev>.
///
/// Each P has a track, with a slice for each run of a goroutine, and marks for
/// steals, system calls and preemptions. An arrow leads from each goroutine that
/// spawns or wakes another to that one's next run. The title says how many
/// events were dropped, and no arrow is drawn after the first of them.
///
/// ```
/// let runtime = gmp::Builder::new().build()?;
/// let recorder = runtime.inspector().record(100_000);
/// runtime.run(|| gmp::spawn(gmp::yield_now).join().unwrap());
///
/// let mut file = Vec::new();
/// gmp::diag::write_timeline(&recorder.take(), &mut file)?;
/// assert!(String::from_utf8(file)?.contains("0 events dropped"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// Those of `out`.
pub fn write_timeline(recording: &Recording, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let dropped = recording.dropped;
    let about = json!({"gmp_timeline_version": VERSION, "dropped_events": dropped});
    let title = json!({"name": format!("gmp ({dropped} events dropped)")});
    let title = json!({"ph": "M", "pid": 1, "name": "process_name", "args": title});
    write!(
        out,
        r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":[{title}"#
    )?;
    let mut timeline = Timeline {
        out,
        recording,
        runs: BTreeMap::new(),
        wakers: HashMap::new(),
        names: HashMap::new(),
        arrows: 0,
    };
    timeline.name_tracks()?;
    (recording.events.iter()).try_for_each(|event| timeline.add(event))?;
    timeline.finish()
}

/// Where and when: a track, and a time.
type Point = (usize, Duration);

struct Timeline<'a, W: Write> {
    out: BufWriter<W>,
    recording: &'a Recording,
    /// The goroutine whose slice is open, on each track.
    runs: BTreeMap<usize, u64>,
    /// Where each runnable goroutine's arrow starts.
    wakers: HashMap<u64, Point>,
    /// A run that follows a suspension comes without its name.
    names: HashMap<u64, &'a str>,
    arrows: u64,
}

/// Track 0 would be taken for the kernel's idle thread.
fn track_of(processor: Option<usize>) -> usize {
    processor.map_or(1, |p| p + 2)
}

impl<'a, W: Write> Timeline<'a, W> {
    fn name_tracks(&mut self) -> io::Result<()> {
        let events = self.recording.events.iter();
        for processor in BTreeSet::from_iter(events.map(|event| event.processor)) {
            let name = processor.map_or("without a P".into(), |p| format!("P{p}"));
            let start = (track_of(processor), Duration::ZERO);
            self.put(
                "M",
                start,
                json!({"name": "thread_name", "args": {"name": name}}),
            )?;
        }
        Ok(())
    }

    fn add(&mut self, event: &'a Event) -> io::Result<()> {
        let here = (track_of(event.processor), event.at);
        let runner = self.runs.get(&here.0).copied();
        match event.kind {
            EventKind::Ready { goroutine, by, .. } if by.is_some() && by == runner => {
                self.wakers.insert(goroutine, here);
                Ok(())
            }
            EventKind::Ready {
                goroutine, reason, ..
            } => {
                let args = json!({"goroutine": goroutine, "reason": format!("{reason:?}")});
                self.mark(here, "ready", args)
            }
            EventKind::Run {
                goroutine,
                ref name,
                spawned_at,
                ..
            } => {
                self.names
                    .extend(name.as_deref().map(|name| (goroutine, name)));
                self.begin_run(here, goroutine, spawned_at)
            }
            EventKind::Stop { goroutine, why, .. } if runner == Some(goroutine) => {
                self.end_run(here, why)
            }
            EventKind::Steal { from, .. } => self.mark(here, "steal", json!({"from": from})),
            EventKind::SyscallEnter { goroutine, .. } => {
                self.mark(here, "syscall", json!({"goroutine": goroutine}))
            }
            EventKind::SyscallExit { goroutine, .. } => {
                self.mark(here, "syscall exit", json!({"goroutine": goroutine}))
            }
            EventKind::HandOff { thread, .. } => {
                self.mark(here, "hand-off", json!({"thread": thread}))?;
                self.end_run(here, "hand-off")
            }
            EventKind::Preempt { thread, step, .. } => {
                let name = format!("preempt: {step:?}").to_lowercase();
                self.mark(here, &name, json!({"thread": thread}))?;
                match step {
                    PreemptStep::Retake => self.end_run(here, "retaken"),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn begin_run(&mut self, here: Point, id: u64, spawned_at: &Location<'_>) -> io::Result<()> {
        // A thread that comes back from a call may take the P of one that is still in its own.
        self.end_run(here, "hand-off")?;
        self.runs.insert(here.0, id);
        let name = match self.names.get(&id) {
            Some(name) => format!("G{id} {name}"),
            None => format!("G{id}"),
        };
        let args = json!({"goroutine": id, "spawned_at": spawned_at.to_string()});
        self.put("B", here, json!({"cat": "run", "name": name, "args": args}))?;
        let is_whole = (self.recording.first_drop).is_none_or(|first| here.1 < first);
        if let Some(waker) = self.wakers.remove(&id).filter(|_| is_whole) {
            self.arrows += 1;
            let arrow = json!({"cat": "wake", "name": "wake", "id": self.arrows, "bp": "e"});
            self.put("s", waker, arrow.clone())?;
            self.put("f", here, arrow)?;
        }
        Ok(())
    }

    fn end_run(&mut self, here: Point, why: &str) -> io::Result<()> {
        match self.runs.remove(&here.0) {
            Some(_) => self.put("E", here, json!({"args": {"end": why}})),
            None => Ok(()),
        }
    }

    fn mark(&mut self, here: Point, name: &str, args: Value) -> io::Result<()> {
        self.put(
            "i",
            here,
            json!({"cat": "mark", "s": "t", "name": name, "args": args}),
        )
    }

    fn put(&mut self, phase: &str, (track, at): Point, mut event: Value) -> io::Result<()> {
        event["ph"] = phase.into();
        event["pid"] = 1.into();
        event["tid"] = track.into();
        event["ts"] = (at.as_nanos() as f64 / 1e3).into();
        write!(self.out, ",\n{event}")
    }

    /// Ends each open slice where its track's buffer filled, or else with the recording.
    fn finish(mut self) -> io::Result<()> {
        let Recording {
            events, dropped, ..
        } = self.recording;
        for track in Vec::from_iter(self.runs.keys().copied()) {
            let is_known = |event: &&Event| *dropped == 0 || track_of(event.processor) == track;
            let last = events.iter().rfind(is_known).expect("the run's own event");
            self.end_run((track, last.at), "the recording ended")?;
        }
        writeln!(self.out, "]}}")?;
        self.out.flush()
    }
}
