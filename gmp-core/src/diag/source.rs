//! Whose code a frame is, so that a dump can say where in the user's own a G waits.
//!
//! `#[track_caller]` stops at the first function that lacks it, such as std's `read_exact`. Beyond
//! that we have only the backtrace, and judge each frame by where Cargo and rustc keep its file.

use std::panic::Location;
use std::path::Path;

use super::Frame;

/// The crates whose frames lie between the user's call and the park.
const OUR_CRATES: [&str; 6] = [
    "gmp",
    "gmp-core",
    "gmp-intercept",
    "gmp-netpoll",
    "gmp-policy",
    "gmp-sysmon",
];

/// Whose code it is, from the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    /// std's or ours, or nobody can tell.
    Runtime,
    /// A crate that Cargo fetched, or code in another language.
    Library,
    User,
}

/// The innermost of the most telling frames, unless `place` tells as much.
pub(super) fn users_frame<'a>(place: &Location<'_>, backtrace: &'a [Frame]) -> Option<&'a Frame> {
    // Of several that are equal, `max_by_key` gives the last.
    let best = backtrace.iter().rev().max_by_key(|frame| owner_of(frame))?;
    (owner_of(best) > owner_of_file(Path::new(place.file()))).then_some(best)
}

/// Whether a source file is std's or gmp's own, as far as its path tells.
///
/// It is for the reports of `gmp::testing`, and is not part of the API.
#[doc(hidden)]
pub fn is_runtime_source(file: &Path) -> bool {
    owner_of_file(file) == Owner::Runtime
}

fn owner_of(frame: &Frame) -> Owner {
    match (&frame.source, &frame.function) {
        (Some((file, _)), _) => owner_of_file(file),
        (None, Some(function)) => owner_of_function(function),
        (None, None) => Owner::Runtime,
    }
}

fn owner_of_file(file: &Path) -> Owner {
    let parts = Vec::from_iter(file.iter().filter_map(|part| part.to_str()));
    let has = |wanted: &[&str]| parts.windows(wanted.len()).any(|run| run == wanted);
    let is_std = ["std", "core", "alloc"]
        .iter()
        .any(|name| has(&["library", name, "src"]));
    let package = parts.windows(2).rfind(|pair| pair[1] == "src");
    if is_std || file.starts_with("/rust/deps") || package.is_some_and(|pair| is_ours(pair[0])) {
        Owner::Runtime
    } else if has(&["registry", "src"])
        || has(&["git", "checkouts"])
        || has(&["vendor"])
        || file.extension().is_none_or(|extension| extension != "rs")
    {
        Owner::Library
    } else {
        Owner::User
    }
}

/// Whether `folder` is that of one of our crates, with or without its version.
fn is_ours(folder: &str) -> bool {
    let is_version = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let mut rests = OUR_CRATES
        .iter()
        .filter_map(|name| folder.strip_prefix(name));
    rests.any(|rest| rest.is_empty() || rest.strip_prefix('-').is_some_and(is_version))
}

/// Without debug information there is only the function's path. That does not tell the user's crate
/// from a library's, so it ranks as a library's.
fn owner_of_function(function: &str) -> Owner {
    // In `<&T as std::io::Read>::read`, the first path is `std::io::Read`.
    let mut words = function.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    match words.find_map(|word| word.split_once("::")) {
        None | Some(("" | "std" | "core" | "alloc", _)) => Owner::Runtime,
        Some((name, _)) if is_ours(&name.replace('_', "-")) => Owner::Runtime,
        Some(_) => Owner::Library,
    }
}

#[cfg(test)]
mod tests {
    use super::Owner::{Library, Runtime, User};
    use super::*;

    #[test]
    fn a_file_is_judged_by_where_it_is_kept() {
        for (file, owner) in [
            ("/rustc/5980761/library/std/src/io/mod.rs", Runtime),
            ("library/core/src/ops/function.rs", Runtime),
            (
                "/r/lib/rustlib/src/rust/library/alloc/src/boxed.rs",
                Runtime,
            ),
            ("gmp-intercept/src/socket.rs", Runtime),
            ("/c/registry/src/index/gmp-core-0.1.0/src/lib.rs", Runtime),
            ("/c/registry/src/index/redis-1.0.0/src/parser.rs", Library),
            ("/c/git/checkouts/ureq-1f/9a/src/run.rs", Library),
            ("/app/vendor/r2d2/src/lib.rs", Library),
            ("../sysdeps/unix/sysv/linux/recv.c", Library),
            ("src/main.rs", User),
            ("/src/gmp/examples/chat.rs", User),
            ("/home/gmp/src/app/src/main.rs", User),
            ("gmp-bench/src/main.rs", User),
            ("/app/library/src/books.rs", User),
        ] {
            assert_eq!(owner_of_file(Path::new(file)), owner, "{file}");
        }
    }

    #[test]
    fn a_function_is_judged_by_its_first_path() {
        for (function, owner) in [
            ("std::io::default_read_exact", Runtime),
            ("<&gmp::net::TcpStream as std::io::Read>::read", Runtime),
            ("<&mut R as std::io::Read>::read", Runtime),
            ("gmp_intercept::socket::receive", Runtime),
            ("recv", Runtime),
            ("<app::Client as std::io::Read>::read", Library),
            ("app::main::{{closure}}", Library),
        ] {
            assert_eq!(owner_of_function(function), owner, "{function}");
        }
    }
}
