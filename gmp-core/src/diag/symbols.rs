//! From the addresses of a stack to the frames that a reader wants.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// One call in a backtrace. An inlined call has a frame of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// An address in the calling instruction.
    pub address: usize,
    /// The function, unless the program is stripped.
    pub function: Option<Arc<str>>,
    /// The source file and line, if the program has debug information.
    pub source: Option<(Arc<Path>, u32)>,
}

impl Frame {
    /// Whether the function's path begins with `function`, or it is in `file` of this crate. A
    /// program may lack either kind of information.
    fn is_in(&self, function: &str, file: &str) -> bool {
        let sources = Path::new(file!())
            .ancestors()
            .nth(2)
            .unwrap_or(Path::new(""));
        self.function
            .as_deref()
            .is_some_and(|name| name.starts_with(function))
            || self
                .source
                .as_ref()
                .is_some_and(|(path, _)| path.ends_with(sources.join(file)))
    }

    /// `park` and its insides say no more than the wait's reason does.
    fn is_parking(&self) -> bool {
        self.is_in("gmp_core::api::park::park", "api/park.rs")
            || self.is_in("gmp_core::context::stack::", "context/stack.rs")
    }

    /// The call of a G's closure.
    fn is_root(&self) -> bool {
        self.is_in(
            "gmp_core::goroutine::task::run_closure",
            "goroutine/task.rs",
        )
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(function) => f.write_str(function)?,
            None => write!(f, "{:#x}", self.address)?,
        }
        match &self.source {
            Some((file, line)) => write!(f, " at {}:{line}", file.display()),
            None => Ok(()),
        }
    }
}

/// Looks each address up once.
#[derive(Default)]
pub(super) struct Symbols(HashMap<usize, Vec<Frame>>);

impl Symbols {
    /// Innermost first, from the call that parked to the G's closure.
    pub(super) fn backtrace(&mut self, addresses: &[usize]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for &address in addresses {
            frames.extend_from_slice(self.0.entry(address).or_insert_with(|| resolve(address)));
        }
        let parking = frames.iter().take_while(|frame| frame.is_parking()).count();
        let root = frames.iter().position(Frame::is_root);
        frames.truncate(root.unwrap_or(usize::MAX));
        frames.drain(..parking.min(frames.len()));
        frames
    }
}

#[cfg(not(feature = "backtrace"))]
fn resolve(_address: usize) -> Vec<Frame> {
    Vec::new()
}

#[cfg(feature = "backtrace")]
fn resolve(address: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    // It takes a return address, and subtracts one.
    backtrace::resolve(std::ptr::without_provenance_mut(address + 1), |symbol| {
        frames.push(Frame {
            address,
            function: symbol.name().map(|name| format!("{name:#}").into()),
            source: symbol.filename().map(Arc::from).zip(symbol.lineno()),
        });
    });
    if frames.is_empty() {
        frames.push(Frame {
            address,
            function: None,
            source: None,
        });
    }
    frames
}
