#![no_main]

libfuzzer_sys::fuzz_target!(|data| eddy_core::fuzz::packets(data));
