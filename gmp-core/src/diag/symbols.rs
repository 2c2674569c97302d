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
    /// By name or by file, since a program may lack either.
    fn is_in(&self, module: &str, file: &str) -> bool {
        let is_named = |name: &str| name.starts_with(module);
        self.function.as_deref().is_some_and(is_named)
            || (self.source.as_ref()).is_some_and(|(path, _)| path.ends_with(file))
    }

    /// `park` and its insides say no more than the wait's reason does.
    fn is_parking(&self) -> bool {
        self.is_in("gmp_core::wait::park", "src/diag/bookmark.rs")
            || self.is_in("gmp_core::diag::", "src/wait.rs") && self.is_beside_this_file()
    }

    /// The call of a G's closure.
    fn is_root(&self) -> bool {
        self.is_in("gmp_core::goroutine::task::end", "src/goroutine/task.rs")
    }

    fn is_beside_this_file(&self) -> bool {
        let sources = Path::new(file!()).ancestors().nth(2);
        let folder = self.source.as_ref().and_then(|(path, _)| path.parent());
        (folder.zip(sources)).is_none_or(|(folder, sources)| folder.ends_with(sources))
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
