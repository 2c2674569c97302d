//! The policies that come with gmp, the traits for writing another, and [`register`] to let
//! `GMP_POLICY` name that one.

mod keys;
pub(crate) mod registry;

pub use gmp_core::Runnable;
pub use gmp_core::policy::*;
pub use gmp_policy::*;

pub use self::keys::{KeyError, Keys};
pub use self::registry::{register, register_with};
