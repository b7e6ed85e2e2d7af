#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| quorate_fuzz::lua_data(input));
