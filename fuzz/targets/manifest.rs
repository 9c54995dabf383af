#![no_main]

libfuzzer_sys::fuzz_target!(|data| eddy_transfer::copy::fuzz::manifest(data));
