//! A policy as text: a preset, and changes to it.

mod keys;
mod presets;
pub(crate) mod settings;
mod step;
mod values;

use std::fmt;
use std::str::FromStr;

use gmp_core::policy::G;

pub use self::keys::Key;
pub use self::presets::Preset;
use self::settings::Settings;
pub use self::step::Step;
use self::values::{Form, StepList};
use crate::Composed;

/// A recipe for a policy: the name of a [`Preset`], then any `key=value` changes,
/// with commas between.
///
/// Letter case, `_` for `-`, and spaces round the punctuation do not matter. A
/// key that is given twice has its last value. Every `Spec` can be built: one
/// that could strand a G is refused when it is made.
///
/// ```
/// use gmp_policy::Spec;
///
/// let spec: Spec = "Go, steal=one, global-every=31".parse()?;
/// assert_eq!(spec.to_string(), "go,steal=one,global-every=31");
///
/// let runtime = gmp_core::Builder::new(spec.with("passes", 2)?.build()).build()?;
/// assert_eq!(runtime.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Spec {
    preset: &'static Preset,
    /// In the order in which they were first given.
    changed: Vec<&'static Key>,
    settings: Settings,
}

/// Why a [`Spec`] was refused. Its message lists what would have been right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// The text does not begin with the name of a preset.
    #[error("no policy is called {0:?}; begin with one of {names}",
        names = listed(Spec::presets(), Preset::name))]
    Preset(String),
    /// No key has this name.
    #[error("no key is called {0:?}; the keys are {names}", names = listed(Spec::keys(), Key::name))]
    Key(String),
    /// The key cannot have this value.
    #[error("`{}` cannot be {value:?}; it takes {}", key.name(), key.values())]
    #[non_exhaustive]
    Value {
        /// The key.
        key: &'static Key,
        /// What it was given.
        value: String,
    },
    /// No step of the order empties a queue that can hold Gs.
    #[error("this order could strand a G in {queue}; {remedy}")]
    #[non_exhaustive]
    Strands {
        /// The queue.
        queue: &'static str,
        /// What to change.
        remedy: &'static str,
    },
    /// A step was to go beside one that the order does not have.
    #[error("the order has no `{0}` step")]
    NoSuchStep(Step),
}

fn listed<I>(items: &[I], name: fn(&I) -> &'static str) -> String {
    Vec::from_iter(items.iter().map(name)).join(", ")
}

impl Spec {
    /// The names that a spec can begin with.
    pub fn presets() -> &'static [Preset] {
        presets::PRESETS
    }

    /// The keys that can follow.
    pub fn keys() -> &'static [Key] {
        keys::KEYS
    }

    /// A new policy with empty queues, for one runtime or simulation.
    pub fn build<T: G>(&self) -> Composed<T> {
        Composed::new(self)
    }

    /// The preset that it starts from.
    pub fn preset(&self) -> &'static Preset {
        self.preset
    }

    /// The steps that a P tries, in turn.
    pub fn order(&self) -> Vec<Step> {
        self.settings.steps().collect()
    }

    /// The value of a key, whether it was given or is the preset's.
    ///
    /// # Errors
    /// No key has that name.
    pub fn get(&self, key: &str) -> Result<String, SpecError> {
        Ok(find_key(key)?.value_in(&self.settings))
    }

    /// A copy with one key changed.
    ///
    /// # Errors
    /// The key or the value is wrong, or the result could strand a G.
    pub fn with(&self, key: &str, value: impl fmt::Display) -> Result<Self, SpecError> {
        let mut spec = self.clone();
        spec.set(key, &value.to_string())?;
        spec.checked()
    }

    /// A copy that tries these steps.
    ///
    /// # Errors
    /// They could strand a G, or are more than 32.
    pub fn with_order(&self, steps: impl IntoIterator<Item = Step>) -> Result<Self, SpecError> {
        let mut spec = self.clone();
        spec.changed.retain(|key| key.name() != "without");
        spec.settings.without.clear();
        spec.with("order", StepList.print(&Vec::from_iter(steps)))
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The text form of a policy that is written by hand, and differs from `preset` by `change`.
    pub(crate) fn text_of(preset: &str, change: impl FnOnce(&mut Settings)) -> String {
        let unchanged: Self = preset.parse().expect("it is a preset's name");
        let mut spec = unchanged.clone();
        change(&mut spec.settings);
        let differs =
            |key: &&Key| key.value_in(&spec.settings) != key.value_in(&unchanged.settings);
        spec.changed = Self::keys().iter().filter(differs).collect();
        spec.to_string()
    }

    fn of(preset: &'static Preset) -> Self {
        let mut spec = Self {
            preset,
            changed: Vec::new(),
            settings: Settings::go(),
        };
        spec.set_all(preset.changes()).expect("presets are valid");
        spec.changed.clear();
        spec
    }

    fn set_all(&mut self, changes: &str) -> Result<(), SpecError> {
        let mut changes = changes.split(',').filter(|text| !text.trim().is_empty());
        changes.try_for_each(|change| {
            let (key, value) = change.split_once('=').unwrap_or((change, ""));
            self.set(key, value)
        })
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SpecError> {
        let key = find_key(key)?;
        let set = key.set;
        set(&mut self.settings, &Spec::clean(value)).ok_or_else(|| SpecError::Value {
            key,
            value: value.trim().to_owned(),
        })?;
        if !self.changed.contains(&key) {
            self.changed.push(key);
        }
        Ok(())
    }

    fn checked(self) -> Result<Self, SpecError> {
        self.settings.refuse_stranding().map(|()| self)
    }
}

fn find_key(text: &str) -> Result<&'static Key, SpecError> {
    let name = Spec::clean(text);
    let key = Spec::keys().iter().find(|key| key.name() == name);
    key.ok_or_else(|| SpecError::Key(text.trim().to_owned()))
}

impl Spec {
    /// The one spelling of a name, a key or a word.
    ///
    /// It is for `gmp`'s registered policies, and is not part of the API.
    #[doc(hidden)]
    pub fn clean(text: &str) -> String {
        text.trim().to_lowercase().replace('_', "-")
    }
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (head, changes) = text.split_once(',').unwrap_or((text, ""));
        let name = Spec::clean(head);
        let preset = Self::presets().iter().find(|preset| preset.name() == name);
        let mut spec = Self::of(preset.ok_or_else(|| SpecError::Preset(head.trim().to_owned()))?);
        spec.set_all(changes)?;
        spec.checked()
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.preset.name().to_owned();
        for key in &self.changed {
            text += &format!(",{}={}", key.name(), key.value_in(&self.settings));
        }
        f.pad(&text)
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spec({self})")
    }
}
