//! The peers' sources, which the program carries so that it needs no checkout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

static PEERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/peers");

/// Our own measuring code, which the Rust peers use too.
const SHARED: [(&str, &str); 3] = [
    ("common/src/hello.rs", include_str!("../../hello.rs")),
    ("common/src/memory.rs", include_str!("../../memory.rs")),
    ("common/src/meter.rs", include_str!("../../meter.rs")),
];

/// `cargo package` leaves out any folder that holds a `Cargo.toml`, so the
/// peers' manifests are stored with this extension added.
const ADDED_EXTENSION: &str = "in";

pub(super) fn unpack(into: &Path) -> Result<()> {
    let share = |(path, text): (_, &str)| update(&into.join(path), text.as_bytes());
    unpack_folder(&PEERS, into)
        .and_then(|()| SHARED.into_iter().try_for_each(share))
        .with_context(|| format!("cannot write the peers' sources to {}", into.display()))
}

fn unpack_folder(folder: &Dir, root: &Path) -> Result<()> {
    fs::create_dir_all(root.join(folder.path()))?;
    for file in folder.files() {
        let mut path = root.join(file.path());
        if path.extension() == Some(ADDED_EXTENSION.as_ref()) {
            path.set_extension("");
        }
        update(&path, file.contents())?;
    }
    folder
        .dirs()
        .try_for_each(|inner| unpack_folder(inner, root))
}

/// Leaves an unchanged file alone, since one that is written again is compiled again.
fn update(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).ok().as_deref() != Some(contents) {
        fs::write(path, contents)?;
    }
    Ok(())
}
