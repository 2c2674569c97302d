//! The `key=value` settings that follow a registered policy's name.

use std::fmt::Display;
use std::str::FromStr;

use super::Spec;

/// The settings that follow a [registered](super::register_with) policy's name, as in
/// `GMP_POLICY=mine,batch=8`.
///
/// They are read as a [`Spec`]'s are: in a key, letter case and `_` for `-` do not
/// matter, and a key that is given twice has its last value. A value keeps its letter case. A key
/// that the policy never asks for is an error.
#[derive(Debug)]
pub struct Keys {
    given: Vec<(String, String)>,
    asked: Vec<String>,
}

/// A key has a value that does not parse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` cannot be {value:?}: {reason}")]
pub struct KeyError {
    key: String,
    value: String,
    reason: String,
}

impl Keys {
    /// The value of `key`, or `None` if it was not given.
    ///
    /// # Errors
    /// The value does not parse.
    pub fn get<V: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<V>, KeyError> {
        let key = Spec::clean(key);
        if !self.asked.contains(&key) {
            self.asked.push(key.clone());
        }
        let Some((_, value)) = self.given.iter().find(|(given, _)| *given == key) else {
            return Ok(None);
        };
        value.parse().map(Some).map_err(|reason: V::Err| KeyError {
            key,
            value: value.clone(),
            reason: reason.to_string(),
        })
    }

    pub(super) fn parse(text: &str) -> Self {
        let mut given: Vec<(String, String)> = Vec::new();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            let key = Spec::clean(key);
            given.retain(|(earlier, _)| *earlier != key);
            given.push((key, value.trim().to_owned()));
        }
        Self {
            given,
            asked: Vec::new(),
        }
    }

    /// The text form of the policy called `name` with these keys, once it has read its own. A key
    /// that is left over is refused, or a misspelt one would change nothing and go unnoticed.
    pub(super) fn into_text(self, name: &str) -> Result<String, String> {
        let mut text = name.to_owned();
        for (key, value) in &self.given {
            if self.asked.is_empty() {
                return Err(format!("no key is called {key:?}; `{name}` has no keys"));
            }
            if !self.asked.contains(key) {
                let keys = self.asked.join(", ");
                return Err(format!("no key is called {key:?}; the keys are {keys}"));
            }
            text += &format!(",{key}={value}");
        }
        Ok(text)
    }
}
