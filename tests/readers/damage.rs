//! The laws hold for the samples, however they are damaged.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{cases, laws};

const NASTY: [&str; 16] = [
    "",
    "0",
    "-1",
    "1e999",
    "NaN",
    "18446744073709551615",
    "é",
    "\u{feff}",
    "\n",
    "\"",
    ",",
    ".",
    "<",
    "${",
    "%",
    "null",
];

/// Each sample's reader, which is its folder's initial, and its path.
fn samples() -> Vec<(u8, PathBuf)> {
    let list = |path: &Path| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let folders = list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/readers/samples"));
    let initial = |path: &Path| path.iter().nth_back(1).unwrap().as_encoded_bytes()[0];
    let mut all: Vec<_> =
        folders.flat_map(|path| list(&path)).map(|path| (initial(&path), path)).collect();
    all.sort();
    all
}

fn takes(reader: u8, bytes: &[u8]) -> bool {
    laws::read(reader, bytes, tempfile::tempdir().unwrap().path())
}

#[test]
fn every_sample_is_taken_as_it_is() {
    for (reader, path) in samples() {
        assert!(takes(reader, &fs::read(&path).unwrap()), "{}", path.display());
    }
}

proptest! {
    #![proptest_config(cases(1500))]

    #[test]
    fn words_replaced_or_a_file_cut_short(
        (reader, path) in select(samples()),
        changes in vec((any::<Index>(), select(&NASTY)), 1..3),
        cut in proptest::option::weighted(0.1, any::<Index>()),
    ) {
        let text = fs::read_to_string(path).unwrap();
        let words = text.as_bytes().chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
        let mut words: Vec<_> = words.collect();
        for (at, word) in changes {
            *at.get_mut(&mut words) = word.as_bytes();
        }
        let bytes = words.concat();
        takes(reader, &bytes[..cut.map_or(bytes.len(), |at| at.index(bytes.len()))]);
    }

    #[test]
    fn any_row_of_a_store(row in vec(prop_oneof![9 => 0..4_u8, 3 => 0..11_u8, 1 => any::<u8>()], 0..60)) {
        laws::read(b'j', &row, Path::new(""));
        laws::read(b'f', &row, Path::new(""));
    }
}
