//! What the tests of gmp's crates share. It names none of those crates, so each of them can use it.
#![deny(unsafe_code)]

mod child;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub mod glibc;

pub use child::{ChildTest, current_case};
