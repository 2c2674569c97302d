//! The file that `GMP_DEBUG=record=FILE` names.
//!
//! Every runtime of the process reads that variable, and so does every child process. Only the
//! first gets FILE. It locks it until the process ends, and the others get `FILE.PID-N`.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;

use crate::util::ShortLock;

/// Opens an empty file that nobody else records in.
pub(crate) fn open_recording(path: &Path) -> Result<File, String> {
    let explain = |path: &Path, error| format!("cannot record in {path:?}: {error}");
    if let Some(file) = claim(path).map_err(|error| explain(path, error))? {
        return Ok(file);
    }
    if !path.is_file() {
        let error = io::Error::other("it is in use, and is not a regular file");
        return Err(explain(path, error));
    }
    let mut number = 1;
    loop {
        let mut other = path.as_os_str().to_owned();
        other.push(format!(".{}-{number}", process::id()));
        let other = PathBuf::from(other);
        match File::create_new(&other) {
            Ok(file) => {
                let notice =
                    format!("gmp: {path:?} is taken, so this runtime records in {other:?}\n");
                let _ = io::stderr().write_all(notice.as_bytes());
                return Ok(file);
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(error) => return Err(explain(&other, error)),
        }
    }
}

/// `None` if a runtime of this process or of another has the file.
fn claim(path: &Path) -> io::Result<Option<File>> {
    /// These keep their locks, so that a later runtime does not overwrite an earlier one's file.
    static CLAIMED: ShortLock<Vec<File>> = ShortLock::new(Vec::new());
    // It is emptied only once it is ours.
    let mut options = File::options();
    let file = options
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // A pipe has no length, and its reader waits for it to be closed.
    if file.metadata()?.is_file() {
        file.set_len(0)?;
        let kept = file.try_clone()?;
        CLAIMED.with(|claimed| claimed.push(kept));
    }
    Ok(Some(file))
}
