//! A recording in the Trace Event Format, which Perfetto opens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use nojson::DisplayJson;

use crate::diag::{Event, EventKind, PreemptStep, Recording};
use crate::policy::sim;

/// Of what we put in the file, not of the format.
const VERSION: u32 = 1;

/// The members of a JSON object.
type Members<'a> = [(&'a str, &'a dyn DisplayJson)];

fn object(members: &Members<'_>) -> impl DisplayJson + Display {
    nojson::object(|object| object.members(members.iter().copied()))
}

pub(super) fn write(recording: &Recording, out: impl Write) -> io::Result<()> {
    let Recording {
        events, dropped, ..
    } = recording;
    let title = format!("gmp ({dropped} events dropped)");
    let mut timeline = Timeline::begin(out, &title, *dropped)?;
    timeline.first_drop = recording.first_drop;
    timeline.name_tracks(events.iter().map(|event| event.processor))?;
    for event in events {
        timeline.add(event)?;
    }
    // Each open slice ends where its track's buffer filled, or else with the recording.
    for track in Vec::from_iter(timeline.runs.keys().copied()) {
        let is_known = |event: &&Event| *dropped == 0 || track_of(event.processor) == track;
        let last = events.iter().rfind(is_known).expect("the run's own event");
        timeline.end_run((track, last.at), "the recording ended")?;
    }
    timeline.finish()
}

pub(super) fn write_replay(replay: &sim::Timeline, out: impl Write) -> io::Result<()> {
    let title = format!("gmp, replayed ({} later runs left out)", replay.dropped);
    let mut timeline = Timeline::begin(out, &title, replay.dropped)?;
    timeline.name_tracks(replay.runs.iter().map(|run| Some(run.processor)))?;
    for run in &replay.runs {
        let (track, id) = (track_of(Some(run.processor)), run.goroutine);
        let site = replay.sites.get(run.site).map_or("", String::as_str);
        let waker = run.woken_from.map(|(p, at)| (id, (track_of(Some(p)), at)));
        timeline.wakers.extend(waker);
        timeline.begin_run((track, run.start), id, &site)?;
        timeline.end_run((track, run.end), run.why)?;
    }
    timeline.finish()
}

/// Where and when: a track, and a time.
type Point = (usize, Duration);

struct Timeline<'a, W: Write> {
    out: BufWriter<W>,
    /// When the first event was dropped.
    first_drop: Option<Duration>,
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
    fn begin(out: W, title: &str, dropped: u64) -> io::Result<Self> {
        let mut out = BufWriter::new(out);
        // The list of events stays open, so that each can be written as it comes. `finish` closes it.
        write!(
            out,
            r#"{{"displayTimeUnit":"ns","otherData":{},"traceEvents":[{}"#,
            object(&[
                ("dropped_events", &dropped),
                ("gmp_timeline_version", &VERSION)
            ]),
            object(&[
                ("ph", &"M"),
                ("pid", &1),
                ("name", &"process_name"),
                ("args", &object(&[("name", &title)]))
            ]),
        )?;
        Ok(Self {
            out,
            first_drop: None,
            runs: BTreeMap::new(),
            wakers: HashMap::new(),
            names: HashMap::new(),
            arrows: 0,
        })
    }

    fn name_tracks(&mut self, processors: impl Iterator<Item = Option<usize>>) -> io::Result<()> {
        for processor in BTreeSet::from_iter(processors) {
            let name = processor.map_or("without a P".into(), |p| format!("P{p}"));
            let start = (track_of(processor), Duration::ZERO);
            self.put(
                "M",
                start,
                &[
                    ("name", &"thread_name"),
                    ("args", &object(&[("name", &name)])),
                ],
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
                let reason = format!("{reason:?}");
                self.mark(
                    here,
                    "ready",
                    &[("goroutine", &goroutine), ("reason", &reason)],
                )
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
            EventKind::Steal { from, .. } => self.mark(here, "steal", &[("from", &from)]),
            EventKind::SyscallEnter { goroutine, .. } => {
                self.mark(here, "syscall", &[("goroutine", &goroutine)])
            }
            EventKind::SyscallExit { goroutine, .. } => {
                self.mark(here, "syscall exit", &[("goroutine", &goroutine)])
            }
            EventKind::HandOff { thread, .. } => {
                self.mark(here, "hand-off", &[("thread", &thread)])?;
                self.end_run(here, "blocked")
            }
            EventKind::Preempt {
                thread,
                is_blocked: true,
                ..
            } => {
                self.mark(here, "blocked", &[("thread", &thread)])?;
                self.end_run(here, "blocked")
            }
            EventKind::Preempt { thread, step, .. } => {
                let name = format!("preempt: {step:?}").to_lowercase();
                self.mark(here, &name, &[("thread", &thread)])?;
                match step {
                    PreemptStep::Retake => self.end_run(here, "retaken"),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn begin_run(&mut self, here: Point, id: u64, spawned_at: &dyn Display) -> io::Result<()> {
        // A thread that comes back from a call may take the P of one that is still in its own.
        self.end_run(here, "blocked")?;
        self.runs.insert(here.0, id);
        let name = match self.names.get(&id) {
            Some(name) => format!("G{id} {name}"),
            None => format!("G{id}"),
        };
        let args: &Members = &[("goroutine", &id), ("spawned_at", &spawned_at.to_string())];
        self.put(
            "B",
            here,
            &[("cat", &"run"), ("name", &name), ("args", &object(args))],
        )?;
        // Once events have been dropped, the waker that we know of may be that of an earlier run.
        let is_whole = self.first_drop.is_none_or(|first| here.1 < first);
        if let Some(waker) = self.wakers.remove(&id).filter(|_| is_whole) {
            self.arrows += 1;
            let number = self.arrows;
            let arrow: &Members = &[
                ("cat", &"wake"),
                ("name", &"wake"),
                ("id", &number),
                ("bp", &"e"),
            ];
            self.put("s", waker, arrow)?;
            self.put("f", here, arrow)?;
        }
        Ok(())
    }

    fn end_run(&mut self, here: Point, why: &str) -> io::Result<()> {
        match self.runs.remove(&here.0) {
            Some(_) => self.put("E", here, &[("args", &object(&[("end", &why)]))]),
            None => Ok(()),
        }
    }

    fn mark(&mut self, here: Point, name: &str, args: &Members) -> io::Result<()> {
        self.put(
            "i",
            here,
            &[
                ("cat", &"mark"),
                ("s", &"t"),
                ("name", &name),
                ("args", &object(args)),
            ],
        )
    }

    /// Writes one event. Its `phase` says what it is: `B` and `E` begin and end a slice, `i` is a
    /// mark, `s` and `f` start and finish an arrow, and `M` gives a name.
    fn put(&mut self, phase: &str, (track, at): Point, members: &Members) -> io::Result<()> {
        let microseconds = at.as_nanos() as f64 / 1e3;
        let event = nojson::object(|event| {
            event.members(members.iter().copied())?;
            event.member("ph", phase)?;
            event.member("pid", 1)?;
            event.member("tid", track)?;
            // `Debug` keeps the `.0` of a whole number, so that a reader always finds a float.
            event.member(
                "ts",
                nojson::json(|f| write!(f.inner_mut(), "{microseconds:?}")),
            )
        });
        write!(self.out, ",\n{event}")
    }

    fn finish(mut self) -> io::Result<()> {
        writeln!(self.out, "]}}")?;
        self.out.flush()
    }
}
