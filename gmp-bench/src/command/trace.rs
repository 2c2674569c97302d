//! `trace`: one workload under one policy, as a timeline for Perfetto.

use anyhow::Result;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use gmp::diag::write_timeline;
use gmp_bench::text::counted;

use crate::output::Destination;
use crate::{TrialArgs, setup};

/// A full-size run has more events than a viewer can show.
const SHRINK: u64 = 100;

#[derive(Debug, Args)]
pub(crate) struct TraceArgs {
    /// The number in the workload's description [default: a hundredth of the full size]
    #[arg(long, value_parser = setup::positive)]
    size: Option<usize>,
    #[command(flatten)]
    trial: TrialArgs,
    /// The most events that each P keeps
    #[arg(long, default_value = "200000", value_parser = setup::positive)]
    events: usize,
    /// The file to write, or - for standard output
    #[arg(long, short, default_value = "trace.json")]
    #[arg(value_parser = PathBufValueParser::new().map(Destination::from))]
    output: Destination,
}

pub(crate) fn trace(args: &TraceArgs) -> Result<()> {
    let (workload, output) = (args.trial.workload, &args.output);
    let size = args
        .size
        .map_or(workload.shrunk_size(SHRINK), |size| size as u64);
    let runtime = args.trial.build()?;
    let recorder = runtime.inspector().record(args.events);
    workload.run(&runtime, size)?;
    let recording = recorder.take();
    drop(recorder);

    output.write(|out| write_timeline(&recording, out))?;
    let name = match output {
        Destination::Stdout => "it".to_owned(),
        Destination::File(_) => output.to_string(),
    };
    output.print_beside(format!(
        "{}\n{} recorded, {} dropped; open {name} in https://ui.perfetto.dev",
        args.trial.describe(size, &runtime),
        counted(recording.events.len(), "event"),
        recording.dropped,
    ))
}
