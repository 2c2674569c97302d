//! Wording and progress, shared by the library and the command.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use plotters::style::RGBColor;

/// Okabe and Ito's colours, which stay apart for the colour-blind.
pub const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(0, 0, 0),
    RGBColor(86, 180, 233),
];

/// A value with about three digits that matter.
pub fn figure(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => HumanCount(value.round() as u64).to_string(),
    }
}

/// Such as "1 P" or "2 Ps".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A table whose columns are numbers from the third on.
pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED);
    table.set_header(header);
    for column in table.column_iter_mut().skip(2) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

/// Text for a plot. plotters escapes markup, but XML has no way at all to write these characters.
pub fn visible(text: &str) -> String {
    let forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(forbidden, "\u{fffd}")
}

/// Like `eprintln!`, but it does not panic when standard error is a closed pipe.
pub fn print_to_stderr(line: impl Display) {
    // There is nowhere left to report this failure.
    let _ = writeln!(io::stderr(), "{line}");
}

/// A bar that counts steps, after a warning if this is a debug build.
pub fn progress_bar(steps: usize) -> ProgressBar {
    warn_of_debug_build();
    bar(steps, "{pos}/{len}")
}

pub(crate) fn warn_of_debug_build() {
    if cfg!(debug_assertions) {
        print_to_stderr(
            "warning: this is a debug build, so its figures mean little; use --release",
        );
    }
}

/// A bar on standard error, drawn only between runs so as not to disturb them.
pub(crate) fn bar(steps: usize, position: &str) -> ProgressBar {
    let template = format!("{{bar:30}} {position} {{elapsed}} {{msg}}");
    ProgressBar::new(steps as u64)
        .with_style(ProgressStyle::with_template(&template).expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}
