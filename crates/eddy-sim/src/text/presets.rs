//! Typical networks.

/// A named set of link settings, for both directions, and any further path.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Preset {
    /// Its name.
    pub name: &'static str,
    /// The names and values of its settings.
    pub(super) settings: &'static [(&'static str, &'static str)],
}

/// Every preset.
///
/// The three countries have the mean minimum RTT that Google reported for them in "The QUIC
/// Transport Protocol: Design and Internet-Scale Deployment", and its TCP retransmission rate as
/// their loss. Their rates, and the other presets, are round numbers of our choosing.
pub const PRESETS: &[Preset] = &[
    Preset {
        name: "south-korea",
        settings: &[("rate", "20Mbit"), ("rtt", "38ms"), ("loss", "1%")],
    },
    Preset { name: "usa", settings: &[("rate", "20Mbit"), ("rtt", "50ms"), ("loss", "2%")] },
    Preset { name: "india", settings: &[("rate", "20Mbit"), ("rtt", "188ms"), ("loss", "8%")] },
    Preset { name: "lan", settings: &[("rate", "1Gbit"), ("rtt", "1ms"), ("queue", "500kB")] },
    Preset {
        name: "wifi",
        settings: &[
            ("rate", "100Mbit"),
            ("rtt", "20ms"),
            ("aggregation", "4ms"),
            ("burst_loss", "0.1%"),
        ],
    },
    Preset {
        name: "mobile",
        settings: &[("rate", "30Mbit"), ("rtt", "60ms"), ("jitter", "10ms"), ("queue", "300ms")],
    },
    Preset { name: "wifi-mobile", settings: &[("preset", "wifi"), ("path", "mobile")] },
    Preset { name: "satellite", settings: &[("rate", "50Mbit"), ("rtt", "600ms")] },
];
