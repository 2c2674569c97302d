//! Sets `cfg(intercepts)` where this crate can stand between a program and libc, and otherwise
//! passes on the reason why it cannot.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(intercepts)");
    match unsupported_reason() {
        None => println!("cargo::rustc-cfg=intercepts"),
        Some(reason) => println!("cargo::rustc-env=UNSUPPORTED_REASON={reason}"),
    }
}

fn unsupported_reason() -> Option<&'static str> {
    let cfg = |name| env::var(format!("CARGO_CFG_{name}")).unwrap_or_default();
    // On these, the fixed arguments of our definitions line up with libc's variadic ones.
    let is_known_target = cfg("TARGET_OS") == "linux"
        && cfg("TARGET_ENV") == "gnu"
        && cfg("TARGET_POINTER_WIDTH") == "64"
        && ["x86_64", "aarch64"].contains(&cfg("TARGET_ARCH").as_str());
    if !is_known_target {
        Some("that needs Linux with glibc, on x86-64 or aarch64")
    } else if cfg("TARGET_FEATURE").contains("crt-static") {
        Some("libc is linked statically")
    } else if !cfg("SANITIZE").is_empty() {
        Some("a sanitizer defines the same symbols")
    } else {
        None
    }
}
