//! What `eddy get`, `eddy cp` and `eddy bench` share.

pub(crate) mod explain;
pub(crate) mod headers;
pub(crate) mod input;
pub(crate) mod links;
pub(crate) mod paths;
pub(crate) mod proxy;
pub(crate) mod quic;
pub(crate) mod settings;
pub(crate) mod trust;
pub(crate) mod url;
