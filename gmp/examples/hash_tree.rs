//! Prints the SHA-256 of every file under a directory, sorted by path, as `sha256sum` would:
//!
//! ```sh
//! cargo run --release -p gmp --example hash_tree -- docs | sha256sum --check
//! ```
//!
//! A [`Group`] bounds how many files are open at once, and stops at the first that cannot be read.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use gmp::Group;
use gmp::context::Context;
use ring::digest::{self, Digest, SHA256};
use walkdir::WalkDir;

const CHUNK: usize = 64 << 10;

/// Prints the SHA-256 of every regular file under a directory. Links in it are not followed.
#[derive(Parser)]
struct Arguments {
    /// The directory.
    root: PathBuf,
    /// How many files to read at once.
    #[arg(long, default_value = "16")]
    jobs: NonZeroUsize,
}

fn hash_file(path: &Path, context: &Context) -> io::Result<Digest> {
    // Announcing a call that may wait for the disk lets the P move on sooner. It is optional.
    let mut file = gmp::syscall(|| File::open(path))?;
    let (mut hasher, mut chunk) = (digest::Context::new(&SHA256), vec![0; CHUNK]);
    loop {
        context.check()?;
        match gmp::syscall(|| file.read(&mut chunk))? {
            0 => return Ok(hasher.finish()),
            len => hasher.update(&chunk[..len]),
        }
    }
}

fn hash_tree(root: &Path, jobs: usize) -> io::Result<Vec<(PathBuf, Digest)>> {
    let (sender, hashed) = gmp::chan::unbounded();
    let hashers = Group::new(&Context::background()).limit(jobs);
    hashers.run(|group| {
        for entry in WalkDir::new(root) {
            let entry = entry?;
            if !entry.file_type().is_file() {
                continue;
            }
            // This waits while all places are taken, so the walk stays just ahead of the hashing.
            group.spawn(|group| {
                let path = entry.into_path();
                let digest = hash_file(&path, group.context())
                    .map_err(|error| io::Error::other(format!("{path:?}: {error}")))?;
                sender.send((path, digest)).map_err(io::Error::other)
            })?;
        }
        Ok(())
    })?;
    let mut files = Vec::from_iter(hashed.try_iter());
    files.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

/// As in sha256sum, a leading backslash tells that the name has escapes.
fn write_line(mut out: impl Write, path: &Path, digest: Digest) -> io::Result<()> {
    let name = path.as_os_str().as_bytes();
    let escape = |byte| match byte {
        &b'\\' => br"\\",
        b'\n' => br"\n",
        b'\r' => br"\r",
        _ => std::slice::from_ref(byte),
    };
    let escaped = Vec::from_iter(name.iter().flat_map(escape).copied());
    let flag = if escaped == name { "" } else { r"\" };
    write!(out, "{flag}{}  ", hex::encode(digest))?;
    out.write_all(&escaped)?;
    writeln!(out)
}

fn report(Arguments { root, jobs }: Arguments, mut out: impl Write) -> io::Result<()> {
    for (path, digest) in gmp::run(move || hash_tree(&root, jobs.get()))? {
        write_line(&mut out, &path, digest)?;
    }
    out.flush()
}

fn main() -> ExitCode {
    match report(Arguments::parse(), BufWriter::new(io::stdout())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hash_tree: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(root: &Path, jobs: usize) -> io::Result<Vec<u8>> {
        let (root, jobs, mut out) = (root.into(), jobs.try_into().unwrap(), Vec::new());
        report(Arguments { root, jobs }, &mut out).map(|()| out)
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_output_is_that_of_sha256sum() -> io::Result<()> {
        use std::{ffi::OsStr, fs, os::unix::fs::symlink, process::Command};

        let root = tempfile::tempdir()?;
        let odd: [&[u8]; 6] = [b"a b", b"a/b", b"a-b", b"a\\b", b"a\nb", b"a\xffb"];
        let plain = (0..100).map(|n| format!("{}/{}/{n}", n % 3, n % 7).into_bytes());
        let mut paths = Vec::new();
        for (index, name) in plain.chain(odd.map(Vec::from)).enumerate() {
            let path = root.path().join(OsStr::from_bytes(&name));
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(&path, name.repeat(index * index * 3))?;
            paths.push(path.into_os_string());
        }
        symlink(root.path(), root.path().join("loop"))?;
        paths.sort();
        let expected = Command::new("sha256sum").args(paths).output()?;
        assert!(expected.status.success());
        for jobs in [1, 16] {
            assert!(output(root.path(), jobs)? == expected.stdout);
        }
        Ok(())
    }

    #[test]
    fn a_missing_directory_is_named() {
        let root = tempfile::tempdir().unwrap();
        let error = output(&root.path().join("missing"), 1).unwrap_err();
        assert!(error.to_string().contains("missing"), "{error}");
    }
}
