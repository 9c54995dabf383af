//! The life of an endpoint, and its events.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use super::config::Config;
use super::pointers::{c_bytes, required, set};
use super::{error_code, on_endpoint};
use crate::endpoint::Endpoint;
use crate::event::Event;
use crate::status::{Error, Status, run};

/// Makes an endpoint that connects. You own it, and free it with `eddy_endpoint_free`.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_client_new(
    config: Option<&Config>,
    endpoint: Option<&mut MaybeUninit<Box<Endpoint>>>,
) -> Status {
    run(|| set(endpoint, || required(config)?.client().map(Box::new)))
}

/// Makes an endpoint that accepts clients, within its limits. You own it, and free it with
/// `eddy_endpoint_free`.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_server_new(
    config: Option<&Config>,
    endpoint: Option<&mut MaybeUninit<Box<Endpoint>>>,
) -> Status {
    run(|| set(endpoint, || required(config)?.server().map(Box::new)))
}

/// Frees an endpoint, unless it is NULL, with its connections and all that you have borrowed from
/// it. Peers are not told.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_endpoint_free(endpoint: Option<Box<Endpoint>>) {
    run(|| {
        drop(endpoint);
        Ok(())
    });
}

/// Closes every connection at once, as `eddy_close` does, and takes no new ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn eddy_endpoint_close(
    endpoint: Option<&mut Endpoint>,
    code: u64,
    reason: *const c_char,
) -> Status {
    on_endpoint(endpoint, |endpoint| {
        // SAFETY: it is a string.
        endpoint.close(error_code(code)?, unsafe { c_bytes(reason) }?);
        Ok(())
    })
}

/// `EDDY_OK` if every connection has ended, you have taken their events, and every peer has been
/// told. Otherwise `EDDY_AGAIN`.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_endpoint_check_idle(endpoint: Option<&mut Endpoint>) -> Status {
    on_endpoint(endpoint, |endpoint| endpoint.is_idle().then_some(()).ok_or(Error::AGAIN))
}

/// Takes the next event, or gives `EDDY_AGAIN`. What it points to is valid until the next call of
/// this function on the endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn eddy_poll_event(
    endpoint: Option<&mut Endpoint>,
    event: Option<&mut MaybeUninit<Event>>,
) -> Status {
    on_endpoint(endpoint, |endpoint| set(event, || endpoint.poll_event().ok_or(Error::AGAIN)))
}
