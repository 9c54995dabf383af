//! What only Rust can check. `harness/c/api.c` calls every function from C.

use std::mem::MaybeUninit;

use crate::api::config::Config;
use crate::api::endpoint::{eddy_endpoint_check_idle, eddy_poll_event};
use crate::api::on_endpoint;
use crate::status::Status;

#[test]
fn the_committed_header_is_what_cbindgen_makes() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let (mut made, path) = (Vec::new(), root.join("include/eddy.h"));
    builder.generate().unwrap().write(&mut made);
    if std::env::var_os("EDDY_UPDATE_HEADER").is_some() {
        std::fs::write(&path, &made).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == made, "run this with EDDY_UPDATE_HEADER=1");
}

#[test]
fn a_panic_is_an_error_and_so_is_every_later_call_on_its_endpoint() {
    let mut config = Config::default();
    config.trust = Some(eddy_quic::tls::Trust::Fingerprints(Vec::new()));
    let [mut broken, mut other] = [(); 2].map(|()| config.client().unwrap());
    assert_eq!(on_endpoint(Some(&mut broken), |_| panic!("on purpose")), Status::EddyErrPanic);
    assert_eq!(
        eddy_poll_event(Some(&mut broken), Some(&mut MaybeUninit::uninit())),
        Status::EddyErrPanic
    );
    assert_eq!(eddy_endpoint_check_idle(Some(&mut other)), Status::EddyOk);
}
