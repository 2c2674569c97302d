//! What the goroutines of a run did, by source line.

use std::collections::{HashMap, VecDeque};
use std::panic::Location;
use std::path::Path;
use std::time::Duration;
use std::{env, fmt, fs};

use gmp_core::diag::is_runtime_source;
use gmp_core::policy::Site;

use super::schedule::Number;

/// How many of the latest events are kept.
const MOST_KEPT: usize = 200;
/// The most rows of a loop that is printed only once.
const LONGEST_LOOP: usize = 16;
/// How many characters of a source line are shown.
const MOST_SHOWN: usize = 72;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Starts,
    /// It makes the call that comes after the switch point of this name.
    Calls(&'static str),
    /// It goes on after a yield, or after a call that it has made already.
    GoesOn,
    /// Another runs at the switch point of this name.
    IsPreempted(&'static str),
    Waits(&'static str),
    Wakes,
    Yields,
    /// Its select tries this case first.
    Tries(usize),
    Panics,
    Ends,
    /// The clock has jumped. This is no goroutine's.
    TimeIs(Duration),
}

#[derive(Clone, Copy, PartialEq)]
struct Event {
    goroutine: Number,
    action: Action,
    place: Option<&'static Location<'static>>,
}

#[derive(Default)]
pub(super) struct History {
    events: VecDeque<Event>,
    dropped: u64,
}

impl History {
    pub(super) fn add(
        &mut self,
        goroutine: Number,
        action: Action,
        place: Option<&'static Location<'static>>,
    ) {
        let has_not_left = || self.events.back().is_some_and(|e| e.goroutine == goroutine);
        if action == Action::GoesOn && has_not_left() {
            return;
        }
        if self.events.len() == MOST_KEPT {
            self.events.pop_front();
            self.dropped += 1;
        }
        self.events.push_back(Event {
            goroutine,
            action,
            place,
        });
    }
}

impl Event {
    /// A destructor has no caller to tell of, and a line of gmp's own would not help.
    fn users_place(&self) -> Option<&'static Location<'static>> {
        self.place
            .filter(|place| !is_runtime_source(Path::new(place.file())))
    }

    /// `None` if it would say nothing.
    fn describe(&self) -> Option<String> {
        let has_place = self.users_place().is_some();
        Some(match self.action {
            Action::Starts => "starts".into(),
            Action::Calls(Site::CHECKPOINT) => has_place.then(|| "calls".into())?,
            Action::Calls(name) => format!("calls [{}]", name.escape_debug()),
            Action::GoesOn if has_place => "goes on after".into(),
            Action::GoesOn => "goes on".into(),
            Action::IsPreempted(Site::RETURN | Site::CHECKPOINT) if !has_place => {
                "is preempted".into()
            }
            Action::IsPreempted(Site::RETURN) => "is preempted after".into(),
            Action::IsPreempted(_) if has_place => "is preempted before".into(),
            Action::IsPreempted(name) => format!("is preempted before [{}]", name.escape_debug()),
            Action::Waits(reason) => format!("waits [{}]", reason.escape_debug()),
            Action::Wakes => "wakes".into(),
            Action::Yields => "yields".into(),
            Action::Tries(case) => format!("tries case {case} first"),
            Action::Panics => "panics".into(),
            Action::Ends => "ends".into(),
            Action::TimeIs(time) => format!("time is {time:?}"),
        })
    }
}

/// A table of who, what, where, and the source there if it can be found.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |event: &Event| {
            let who = Some(event.goroutine).filter(|&number| number != 0);
            let who = who.map_or_else(String::new, |number| format!("G{number}"));
            let place = event.users_place();
            let line = place.map(|place| format!("{}:{}", place.file(), place.line()));
            Some(([who, event.describe()?, line.unwrap_or_default()], place))
        };
        let rows = Vec::from_iter(self.events.iter().filter_map(row));
        let width = |column: usize| rows.iter().map(|(cells, _)| cells[column].len()).max();
        let [first, second, third] = [0, 1, 2].map(|column| width(column).unwrap_or(0));
        if self.dropped > 0 {
            writeln!(f, "  ({} earlier events are left out)", self.dropped)?;
        }
        let mut sources = Sources::default();
        let mut rest = &rows[..];
        while !rest.is_empty() {
            let (length, times) = first_loop(rest);
            for ([who, what, line], place) in &rest[..length] {
                let source = place.and_then(|place| sources.line(place));
                let source = source.unwrap_or_default();
                let row = format!("  {who:first$}  {what:second$}  {line:third$}  {source}");
                writeln!(f, "{}", row.trim_end())?;
            }
            match (length, times) {
                (_, 1) => {}
                (1, _) => writeln!(f, "  ({times} times in all)")?,
                _ => writeln!(f, "  (these {length} lines {times} times in all)")?,
            }
            rest = &rest[length * times..];
        }
        Ok(())
    }
}

/// The length of the loop that `rows` begin with, and how often it comes. Without a loop that is
/// worth folding, that is one row, once.
fn first_loop<T: PartialEq>(rows: &[T]) -> (usize, usize) {
    let times = |length| {
        rows.chunks(length)
            .take_while(|&next| next == &rows[..length])
            .count()
    };
    let lengths = 1..=LONGEST_LOOP.min(rows.len());
    let mut loops = lengths.map(|length| (length, times(length)));
    loops.find(|&(_, times)| times >= 3).unwrap_or((1, 1))
}

/// The files that have been looked for.
#[derive(Default)]
struct Sources(HashMap<&'static str, Option<String>>);

impl Sources {
    fn line(&mut self, place: &'static Location<'static>) -> Option<String> {
        let file = place.file();
        let text = self.0.entry(file).or_insert_with(|| read(Path::new(file)));
        let line = (text.as_ref()?.lines()).nth((place.line() as usize).checked_sub(1)?)?;
        let printable = line.trim().replace(char::is_control, " ");
        Some(printable.chars().take(MOST_SHOWN).collect())
    }
}

/// Cargo names a file from the root of the workspace, and runs a test in the folder of its package.
fn read(file: &Path) -> Option<String> {
    let folder = env::current_dir().ok()?;
    (folder.ancestors()).find_map(|root| fs::read_to_string(root.join(file)).ok())
}
