//! libFuzzer's target. An input's first byte picks the reader.
#![no_main]

#[path = "../../tests/readers/laws.rs"]
mod laws;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&reader, bytes)) = input.split_first() {
        let folder = std::env::var_os("SCRATCH").expect("`run` names a folder for the inputs");
        laws::read(reader, bytes, folder.as_ref());
    }
});
