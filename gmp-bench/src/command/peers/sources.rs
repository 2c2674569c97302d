//! The peers' sources, which the program carries so that it needs no checkout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

static PEERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/peers");

/// `cargo package` leaves out any folder that holds a `Cargo.toml`, so the
/// peers' manifests are stored with this extension added.
const DISGUISE: &str = "in";

pub(super) fn unpack(into: &Path) -> Result<()> {
    unpack_folder(&PEERS, into)
        .with_context(|| format!("cannot write the peers' sources to {}", into.display()))
}

fn unpack_folder(folder: &Dir, root: &Path) -> Result<()> {
    fs::create_dir_all(root.join(folder.path()))?;
    for file in folder.files() {
        let mut path = root.join(file.path());
        if path.extension() == Some(DISGUISE.as_ref()) {
            path.set_extension("");
        }
        // A file that is written again is compiled again.
        if fs::read(&path).ok().as_deref() != Some(file.contents()) {
            fs::write(&path, file.contents())?;
        }
    }
    folder
        .dirs()
        .try_for_each(|inner| unpack_folder(inner, root))
}
