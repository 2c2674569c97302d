//! Settings from the environment. `Builder::build` reads each one only if the
//! code has not set it.

use std::env;
use std::fs::File;

use gmp_core::{BuildError, MAX_PROCS};

use crate::diag::{Diagnostics, Files};
use crate::policy::registry::{self, Start};

const DEBUG: &str = "GMP_DEBUG";

/// `GMP_PROCS`: the number of Ps.
pub(crate) fn procs() -> Result<Option<usize>, BuildError> {
    read("GMP_PROCS", |text| match text.parse() {
        Ok(procs @ 1..=MAX_PROCS) => Ok(procs),
        _ => Err(format!("it must be a whole number from 1 to {MAX_PROCS}")),
    })
}

/// `GMP_POLICY`: a preset or a registered policy, in its text form.
pub(crate) fn policy() -> Result<Option<Start>, BuildError> {
    read("GMP_POLICY", registry::find)
}

/// `GMP_DEBUG`: those diagnostics that `in_code` and `files` leave unset.
pub(crate) fn diagnostics(
    in_code: Diagnostics,
    files: &mut Files,
) -> Result<Diagnostics, BuildError> {
    Ok(read(DEBUG, |text| in_code.or_parse(files, text))?.unwrap_or(in_code))
}

/// Blames `GMP_DEBUG` for the failure of something that it has asked for.
pub(crate) fn explain_debug<V>(result: Result<V, String>) -> Result<V, BuildError> {
    result.map_err(|reason| BuildError::Environment {
        variable: DEBUG,
        value: env::var(DEBUG).unwrap_or_default(),
        reason,
    })
}

/// `GMP_STATUS`: the file to which a runtime appends its policy and its counters.
pub(crate) fn status_file() -> Result<Option<File>, BuildError> {
    read("GMP_STATUS", |path| {
        File::options().append(true).create(true).open(path)
    })
}

/// Parses a variable without its outer spaces. An empty one is as good as unset.
pub(crate) fn read<V, E: ToString>(
    variable: &'static str,
    parse: impl FnOnce(&str) -> Result<V, E>,
) -> Result<Option<V>, BuildError> {
    let value = env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let text = Some(value.trim()).filter(|text| !text.is_empty());
    let parsed = text.map(parse).transpose();
    parsed.map_err(|reason| BuildError::Environment {
        variable,
        value: value.into_owned(),
        reason: reason.to_string(),
    })
}
