//! What every state store of a federation must do.

use std::thread;

use fairweave::federation::{MemoryState, Row, StateStore};
use fairweave::store::{Database, PostgresState, Store, StoreError, StoredState};

use crate::start_on;
use crate::stores::{Place, database_url, new_name, put};

/// Runs `check` on each kind, with the name of a table that is empty.
async fn on_each(check: impl Fn(&dyn StateStore, &str)) {
    check(&MemoryState::default(), "table");
    check(&StoredState::open(Place::new().open().await).unwrap(), "table");
    if let Some(url) = database_url() {
        check(&PostgresState::new(&Database::new(&url).unwrap()), &new_name());
    }
}

fn row(key: &str, version: u64, value: &[u8]) -> Row {
    Row { key: key.into(), version, value: value.into() }
}

#[tokio::test]
async fn a_swap_needs_the_version_that_is_there() {
    on_each(|state, table| {
        let swap = |expected, value| state.swap(table, "k", expected, value).unwrap();
        assert_eq!([swap(Some(1), Some(b"no")), swap(Some(0), None)], [None; 2]);
        assert!(swap(None, None).is_some());
        assert_eq!(state.get(table, "k").unwrap(), None);
        let first = swap(None, Some(b"one")).unwrap();
        let second = swap(Some(first), Some(b"")).unwrap();
        for expected in [None, Some(first), Some(second + 1), Some(u64::MAX)] {
            assert_eq!([swap(expected, Some(b"no")), swap(expected, None)], [None; 2]);
        }
        assert_eq!(state.get(table, "k").unwrap(), Some(row("k", second, b"")));
        let removed = swap(Some(second), None).unwrap();
        assert_eq!((state.list(table).unwrap(), swap(Some(removed), Some(b"no"))), (vec![], None));
        let again = swap(None, Some(b"two")).unwrap();
        assert!([0, first, second, removed, again].is_sorted_by(|one, next| one < next));
    })
    .await;
}

#[tokio::test]
async fn keys_hold_any_text_and_are_listed_by_their_bytes() {
    // It does not compress, so an index could not hold it.
    let letter = |at: u32| char::from_u32(0x4e00 + (at.wrapping_pow(5) >> 7) % 0x5000).unwrap();
    let long: String = (1000..3800).map(letter).collect();
    let keys = ["", "\0", "'; --", "B", "a", "a\0", "a\0b", "é", &long, &format!("{long}x")];
    on_each(|state, table| {
        state.swap(&format!("{table}a"), "", None, Some(b"elsewhere")).unwrap().unwrap();
        let write = |key: &&str| {
            let version = state.swap(table, key, None, Some(key.as_bytes())).unwrap().unwrap();
            row(key, version, key.as_bytes())
        };
        let mut rows: Vec<_> = keys.iter().rev().map(write).collect();
        rows.reverse();
        assert_eq!(state.list(table).unwrap(), rows);
        assert!(rows.iter().all(|row| state.get(table, &row.key).unwrap().as_ref() == Some(row)));
    })
    .await;
}

#[tokio::test]
async fn a_value_may_have_tens_of_megabytes() {
    let value = b"0123456789\0\xff".repeat(2_000_000);
    on_each(|state, table| {
        let version = state.swap(table, "k", None, Some(&value)).unwrap().unwrap();
        assert!(state.list(table).unwrap() == [row("k", version, &value)]);
    })
    .await;
}

#[tokio::test]
async fn of_swaps_that_race_exactly_one_wins() {
    on_each(|state, table| {
        // Each flips the row between there and gone, so the winners must alternate.
        let flip = || {
            let seen = state.get(table, "k").unwrap().map(|row| row.version);
            let value = seen.is_none().then_some(&b"here"[..]);
            Some((state.swap(table, "k", seen, value).unwrap()?, seen))
        };
        let wins = || std::iter::repeat_with(flip).flatten().take(6).collect::<Vec<_>>();
        let mut wins: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..12).map(|_| scope.spawn(wins)).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        wins.sort_unstable();
        for pair in wins.chunks(2) {
            assert_eq!([pair[0].1, pair[1].1], [None, Some(pair[0].0)]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_stored_state_keeps_its_rows_and_its_count_of_versions() {
    let place = Place::new();
    let state = StoredState::open(place.open().await).unwrap();
    let old = state.swap("t", "kept", None, Some(b"old")).unwrap();
    let kept = state.swap("t", "kept", old, Some(b"new")).unwrap().unwrap();
    let gone = state.swap("t", "gone", None, Some(b"")).unwrap();
    let last = state.swap("t", "gone", gone, None).unwrap();
    drop(state);
    let state = StoredState::open(place.open().await).unwrap();
    assert_eq!(state.list("t").unwrap(), [row("kept", kept, b"new")]);
    assert!(state.swap("t", "gone", None, Some(b"")).unwrap() > last);
    drop(state);

    place.open().await.write(&[put("state", [2])]).unwrap();
    let refusal = StoredState::open(place.open().await).unwrap_err();
    assert_eq!(refusal, StoreError::TooNew { found: 2, known: 1 });
    let place = Place::new();
    start_on("", place.open().await).await.stop().await;
    let refusal = StoredState::open(place.open().await).unwrap_err();
    assert!(refusal.to_string().contains("something other than"), "{refusal}");
}
