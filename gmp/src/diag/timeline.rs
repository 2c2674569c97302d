//! A recording as a file that Perfetto opens.

#[cfg(feature = "timeline")]
mod trace_events;

use std::io::{self, Write};

use super::Recording;
use crate::policy::sim;

/// Writes a recording as JSON for <https://ui.perfetto.dev>.
///
/// Each P has a track, with a slice for each run of a goroutine, and marks for
/// steals, system calls and preemptions. Each slice says why it ended: "blocked" if
/// its thread lost the P while in the kernel, announced or not. An arrow leads from each
/// goroutine that spawns or wakes another to that one's next run. The title says how many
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
/// Those of `out`, and [`Unsupported`](io::ErrorKind::Unsupported) without the default feature
/// `timeline`.
pub fn write_timeline(recording: &Recording, out: impl Write) -> io::Result<()> {
    #[cfg(feature = "timeline")]
    return trace_events::write(recording, out);

    #[cfg(not(feature = "timeline"))]
    unsupported(recording, out)
}

/// Writes the timeline of a [replay](crate::policy::sim::Simulation::replay) as [`write_timeline`] does
/// a live one: a slice for each run, and an arrow for each wake-up.
///
/// # Errors
/// As for [`write_timeline`].
pub fn write_replay_timeline(timeline: &sim::Timeline, out: impl Write) -> io::Result<()> {
    #[cfg(feature = "timeline")]
    return trace_events::write_replay(timeline, out);

    #[cfg(not(feature = "timeline"))]
    unsupported(timeline, out)
}

#[cfg(not(feature = "timeline"))]
fn unsupported<T>(_: &T, _: impl Write) -> io::Result<()> {
    let why = "gmp was built without its feature `timeline`, which brings the JSON writer";
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}
