//! The plugins that come with this crate. `plugins/build` makes them from their sources.

macro_rules! bundle {
    ($($name:literal,)*) => {
        &[$(($name, include_bytes!(concat!("../bundled/", $name, ".wasm"))),)*]
    };
}

/// The name and the code of each bundled plugin.
pub static BUNDLED: &[(&str, &[u8])] = bundle![
    "ack-logger",
    "bdp-frame",
    "dummy-frame",
    "newreno",
    "privacy-padding",
    "probe-path",
    "round-robin",
];

pub(crate) fn names() -> String {
    BUNDLED.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ")
}
