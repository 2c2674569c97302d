//! The policies that `GMP_POLICY` can name: those that the program has registered, and the presets.
//!
//! A policy is a type parameter of the scheduler, and cannot be a trait object. So what is kept for
//! each name is the function that starts a runtime with that policy.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use gmp_core::{BuildError, Policy, Runnable, Runtime};
use gmp_policy::{Spec, SpecError};

use super::keys::Keys;
use crate::builder::start;
use crate::util::ShortLock;

/// Starts a runtime, from a builder whose policy it replaces.
pub(crate) type Start =
    Box<dyn FnOnce(gmp_core::Builder<super::Go>) -> Result<Runtime, BuildError>>;

/// Makes a registered policy from the text of its keys.
type Maker = Arc<dyn Fn(&str) -> Result<Start, String> + Send + Sync>;

static REGISTERED: ShortLock<BTreeMap<String, Maker>> = ShortLock::new(BTreeMap::new());

/// Lets `GMP_POLICY`, and so `gmp-bench ab`, name a policy of your own. Call it before the runtime is
/// built, as at the start of `main`. It changes nothing unless the variable names the policy.
///
/// `make` is called for each runtime that gets the policy. In a name, letter case and `_` for `-` do
/// not matter. It replaces an earlier policy of that name, and hides a preset of that name.
///
/// ```
/// use std::time::Duration;
///
/// gmp::policy::register("hasty", || gmp::policy::Go::new().time_slice(Duration::from_millis(1)));
/// gmp::run(|| println!("with GMP_POLICY=hasty, my slice is 1 ms"));
/// ```
///
/// # Panics
/// If the name is empty, or has anything but letters, digits, `-`, `_` and `.`.
#[track_caller]
pub fn register<Pol: Policy<Runnable>>(name: &str, make: impl Fn() -> Pol + Send + Sync + 'static) {
    register_with(name, move |_| Ok(make()));
}

/// As [`register`], for a policy with settings, which `gmp-bench sweep` can then vary. An error from
/// `make` fails the runtime's `build`.
///
/// ```
/// // GMP_POLICY=batched,size=16
/// gmp::policy::register_with("batched", |keys| {
///     let size: std::num::NonZeroUsize = keys.get("size")?.unwrap_or(32.try_into()?);
///     Ok(gmp::policy::Go::new().global_batch(size.get()))
/// });
/// ```
///
/// # Panics
/// As `register` does.
#[track_caller]
pub fn register_with<Pol: Policy<Runnable>>(
    name: &str,
    make: impl Fn(&mut Keys) -> Result<Pol, Box<dyn Error>> + Send + Sync + 'static,
) {
    let name = Spec::clean(name);
    assert!(
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "-.".contains(c)),
        "a policy's name must be letters, digits, `-`, `_` and `.`, not {name:?}"
    );
    let key = name.clone();
    let maker: Maker = Arc::new(move |text| {
        let mut keys = Keys::parse(text);
        let policy = make(&mut keys).map_err(|error| error.to_string())?;
        let text = keys.into_text(&name)?;
        Ok(Box::new(|core| {
            start(core.policy(policy).policy_name(text))
        }))
    });
    REGISTERED.with(|registered| registered.insert(key, maker));
}

/// The policy that `text` names, or the reason why there is none.
///
/// It is not generic, so that the scheduler for presets is compiled once, here, and not in every
/// crate that builds a runtime.
pub(crate) fn find(text: &str) -> Result<Start, String> {
    let (name, keys) = text.split_once(',').unwrap_or((text, ""));
    let registered = REGISTERED.with(|registered| registered.clone());
    if let Some(make) = registered.get(&Spec::clean(name)) {
        return make(keys);
    }
    match text.parse::<Spec>() {
        Ok(spec) => Ok(Box::new(move |core| start(core.policy(spec.build())))),
        Err(error @ SpecError::Preset(_)) if !registered.is_empty() => {
            let names = Vec::from_iter(registered.into_keys()).join(", ");
            Err(format!("{error}; or one of this program's: {names}"))
        }
        Err(error) => Err(error.to_string()),
    }
}
