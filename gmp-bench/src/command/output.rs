//! Where results go: standard output, or a file.
//!
//! A reader may stop early, as `head` does. That is its choice and no failure of ours, so the rest
//! of the output is dropped without a word. `println!` would panic there, and is not used.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gmp_bench::text;

/// The value of an option that names an output file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Destination {
    /// Given as `-`.
    Stdout,
    File(PathBuf),
}

/// Whether anybody still reads what we write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reader {
    Present,
    Gone,
}

impl Destination {
    /// Lets `fill` write the content.
    pub(crate) fn write(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Reader> {
        let written = match self {
            Self::Stdout => fill(&mut io::stdout()).and_then(|()| io::stdout().flush()),
            Self::File(path) => File::create(path).and_then(|mut file| fill(&mut file)),
        };
        match written {
            Ok(()) => Ok(Reader::Present),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
            Err(error) => Err(error).with_context(|| format!("cannot write {self}")),
        }
    }

    /// Prints the report that goes with a file. If the file takes standard output, the report goes
    /// to standard error, so that the file can be piped into another program.
    pub(crate) fn print_beside(&self, report: impl fmt::Display) -> Result<()> {
        if *self == Self::Stdout {
            text::print_to_stderr(report);
            return Ok(());
        }
        print(report)
    }
}

impl From<PathBuf> for Destination {
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "-" {
            Self::Stdout
        } else {
            Self::File(path)
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("standard output"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// The value of `--plot`.
pub(crate) fn svg_destination(text: &str) -> Result<Destination> {
    let Destination::File(path) = PathBuf::from(text.trim()).into() else {
        return Ok(Destination::Stdout);
    };
    let is_svg = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "plots are SVG, so the name must end in .svg");
    file_in_a_folder(text).map(Destination::File)
}

/// Refuses now what would otherwise fail after a minute of measuring.
pub(crate) fn file_in_a_folder(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text.trim());
    ensure!(path.as_os_str() != "-", "for standard output, use --json");
    let absolute = std::path::absolute(&path)?;
    let folder = absolute.parent().context("it names no file")?;
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    Ok(path)
}

/// Prints a line on standard output, for a command that has more work to do if somebody reads it.
pub(crate) fn print_progress(line: impl fmt::Display) -> Result<Reader> {
    Destination::Stdout.write(|out| writeln!(out, "{line}"))
}

/// Prints a command's report on standard output.
pub(crate) fn print(report: impl fmt::Display) -> Result<()> {
    print_progress(report).map(drop)
}
