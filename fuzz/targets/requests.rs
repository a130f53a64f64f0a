#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| holdpen_fuzz::requests(bytes));
