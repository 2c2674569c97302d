//! Private blocks on glibc. The safety argument is at the head of the parent module.

#[allow(unsafe_code)]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod check;
mod inherited;
#[cfg(test)]
mod tests;
mod tid;

pub(crate) use self::block::{PrivateTls, TlsBlock};
