#![no_main]

#[path = "../../crates/leeway-gateway/src/explain/curl.rs"]
mod curl;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(response) = curl::parse(input) {
        assert!(input.ends_with(response.body()));
    }
});
