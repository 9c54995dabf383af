#![no_main]

libfuzzer_sys::fuzz_target!(|data| eddy_h3::fuzz::capsules(data));
