//! A query as Hadoop reads one: a list may be repeated or joined by commas, and a parameter that is
//! empty or unknown is ignored.

use serde::Deserialize;

use crate::server::wire::{Fault, Problem};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Parameters(Vec<(String, String)>);

/// The words that a filter lets through, in upper case. With none it lets all.
pub(super) struct Words(Vec<String>);

impl Parameters {
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let first = self.0.iter().find(|(key, _)| key == name);
        first.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, name: &str, least: u64) -> Result<Option<u64>, Problem> {
        let refusal =
            || Fault::Malformed.because(format!("{name} must be a number from {least} up"));
        let parse =
            |text: &str| text.parse().ok().filter(|&number| number >= least).ok_or_else(refusal);
        self.text(name).map(parse).transpose()
    }

    /// The items of all parameters that have one of these names.
    pub(super) fn words(&self, names: &[&str]) -> Words {
        let lists = self.0.iter().filter(|(key, _)| names.contains(&key.as_str()));
        let items = lists.flat_map(|(_, list)| list.split(',')).map(str::trim);
        Words(items.filter(|item| !item.is_empty()).map(str::to_uppercase).collect())
    }
}

impl Words {
    /// Refuses a word that is not in `known`, so that a slip does not pass for an empty list.
    pub(super) fn among(self, known: &str) -> Result<Self, Problem> {
        match self.0.iter().find(|word| known.split(' ').all(|name| name != *word)) {
            Some(word) => Err(Fault::Malformed.because(format!("{word:?} is none of {known}"))),
            None => Ok(self),
        }
    }

    pub(super) fn admit(&self, word: &str) -> bool {
        self.0.is_empty() || self.0.contains(&word.to_uppercase())
    }
}
