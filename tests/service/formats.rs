//! Stores that a killed service left behind, one for each format. They are never made again.

use std::fs::{self, File};
use std::path::Path;

use fairweave::store::Embedded;
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::start_on;

/// A later release may add fields, and lists may go on.
fn assert_holds(found: &Value, wanted: &Value, place: &str) {
    match wanted {
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, own)| assert_holds(&found[key], own, &format!("{place}.{key}")));
        }
        Value::Array(items) => {
            items
                .iter()
                .zip(0..)
                .for_each(|(own, at)| assert_holds(&found[at], own, &format!("{place}[{at}]")));
        }
        _ => assert_eq!(found, wanted, "{place}"),
    }
}

#[tokio::test]
async fn format_1_opens_and_gives_the_answers_that_it_gave() {
    let formats = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/service/formats");
    let folder = tempfile::tempdir().unwrap();
    let mut packed = GzDecoder::new(File::open(formats.join("1.redb.gz")).unwrap());
    std::io::copy(&mut packed, &mut File::create(folder.path().join("store.redb")).unwrap())
        .unwrap();
    let known: Value = serde_json::from_slice(&fs::read(formats.join("1.json")).unwrap()).unwrap();
    let operator = start_on("", Embedded::open(&folder).unwrap()).await;
    let ann = operator.with(known["token"].as_str().unwrap());
    for own in known["calls"].as_array().unwrap() {
        let line = own["call"].as_str().unwrap();
        assert_holds(&ann.ok(line, own["body"].clone()).await, &own["reply"], line);
    }
    let config = operator.get("/v1/config").await;
    assert!(config["files"]["fairweave.toml"].as_str().unwrap().contains("[queues.b]"));
}
