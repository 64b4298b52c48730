//! Properties of every reader: damage is refused with a place, and spelling changes nothing.
#![cfg(all(feature = "sim", feature = "postgres"))]

mod configs;
mod damage;
mod laws;
mod traces;

use std::fs;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run, unless `PROPTEST_RNG_SEED` picks others.
fn cases(cases: u32) -> Config {
    let usual = Config::default();
    let rng_seed =
        if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    Config { cases, rng_seed, failure_persistence: None, ..usual }
}

/// Saves a text as a file for as long as `read` takes.
fn saved<T>(text: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    read(file.path())
}

/// A text as editors save it: with other line ends, or a byte-order mark, or in UTF-16.
fn resaved(text: &str, way: u8) -> Vec<u8> {
    let text = if way.is_multiple_of(2) { text.into() } else { text.replace('\n', "\r\n") };
    match way % 3 {
        0 => text.into(),
        1 => format!("\u{feff}{text}").into(),
        _ => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    }
}
