#![no_main]

libfuzzer_sys::fuzz_target!(|data| eddy_http::fuzz::proxy(data));
