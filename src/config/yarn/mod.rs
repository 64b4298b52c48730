//! Reads Hadoop's files into a [`Config`](super::Config), with Hadoop's defaults.

mod capacity;
mod files;
mod folder;
mod fair;
pub(crate) mod java;
mod mappings;
mod properties;
mod resources;
mod variables;
pub(crate) mod xml;

pub(crate) use files::Files;
pub(crate) use folder::Site;
pub(crate) use properties::{Properties, Property};
pub(crate) use resources::ResourceTypes;

/// The known word that `word` is most likely a misspelling of.
fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (most, word) = (1 + word.len() / 4, word.to_lowercase());
    let plausible =
        known.filter(|known| known.len().abs_diff(word.len()) <= most && known.len() < 200);
    let scored = plausible.map(|known| (strsim::osa_distance(&word, &known.to_lowercase()), known));
    scored.filter(|&(distance, _)| distance <= most).min().map(|(_, known)| known)
}
