//! A policy, as the command line names it.

use std::fmt;
use std::str::FromStr;

use gmp::policy::{Spec, SpecError};

#[derive(Clone, Debug)]
pub(crate) enum Choice {
    /// What a program gets that names no policy: `GMP_POLICY`, or else the
    /// hand-written form of `tuned`.
    Default,
    /// `Go::new()`, to hold the `go` that is put together from steps against.
    GoByHand,
    Composed(Box<Spec>),
}

impl FromStr for Choice {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        match text.trim().to_lowercase().replace('_', "-").as_str() {
            "default" => Ok(Self::Default),
            "go-by-hand" => Ok(Self::GoByHand),
            _ => Ok(Self::Composed(Box::new(text.parse()?))),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.pad("default"),
            Self::GoByHand => f.pad("go-by-hand"),
            Self::Composed(spec) => spec.fmt(f),
        }
    }
}

impl From<&Spec> for Choice {
    fn from(spec: &Spec) -> Self {
        Self::Composed(Box::new(spec.clone()))
    }
}

impl From<&Choice> for Choice {
    fn from(choice: &Choice) -> Self {
        choice.clone()
    }
}
