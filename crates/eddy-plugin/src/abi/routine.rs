//! The routines that plugins export, and their names.

use std::fmt;

/// Where a plugin's code runs, relative to a routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// Ahead of it, without changing the connection.
    Before,
    /// In its place.
    Define,
    /// Behind it, without changing the connection.
    After,
}

macro_rules! routines {
    ($($(#[$doc:meta])* $variant:ident = $prefix:literal,)*) => {
        /// An operation that plugins can define or hook.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Routine {
            /// Starts an instance.
            Init,
            /// Takes a sample of the round-trip time.
            UpdateRtt,
            /// As a congestion controller: learns that a burst has been sent.
            CongestionOnSent,
            /// As a congestion controller: learns that packets have been acknowledged.
            CongestionOnAck,
            /// As a congestion controller: learns that packets have been lost or marked.
            CongestionOnLoss,
            /// As a congestion controller: learns that the last losses were none.
            CongestionOnSpuriousLoss,
            /// As a path scheduler: chooses the path for a burst.
            ChoosePath,
            $($(#[$doc])* $variant(u64),)*
            /// Anything else, for the application to call.
            Custom(CustomName),
        }

        const NUMBERED: &[(&str, fn(u64) -> Routine)] = &[$(($prefix, Routine::$variant),)*];

        impl fmt::Display for Routine {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    Self::Init => f.write_str("init"),
                    Self::UpdateRtt => f.write_str("update_rtt"),
                    Self::CongestionOnSent => f.write_str("congestion_on_sent"),
                    Self::CongestionOnAck => f.write_str("congestion_on_ack"),
                    Self::CongestionOnLoss => f.write_str("congestion_on_loss"),
                    Self::CongestionOnSpuriousLoss => f.write_str("congestion_on_spurious_loss"),
                    Self::ChoosePath => f.write_str("choose_path"),
                    $(Self::$variant(number) => write!(f, "{}{number:x}", $prefix),)*
                    Self::Custom(name) => name.fmt(f),
                }
            }
        }
    };
}

routines! {
    /// Writes the transport parameter with this ID.
    WriteTransportParameter = "write_transport_parameter_",
    /// Reads the peer's transport parameter with this ID.
    DecodeTransportParameter = "decode_transport_parameter_",
    /// Says whether a packet is to get a frame of this type.
    ShouldSendFrame = "should_send_frame_",
    /// Makes the next frame of this type.
    PrepareFrame = "prepare_frame_",
    /// Gives the size of a frame of this type.
    WireLen = "wire_len_",
    /// Writes a frame of this type.
    WriteFrame = "write_frame_",
    /// Learns that a frame of this type is in a packet.
    OnFrameReserved = "on_frame_reserved_",
    /// Learns that a frame of this type was acknowledged or lost.
    NotifyFrame = "notify_frame_",
    /// Reads a frame of this type.
    ParseFrame = "parse_frame_",
    /// Acts on a frame of this type.
    ProcessFrame = "process_frame_",
    /// Describes a frame of this type.
    LogFrame = "log_frame_",
    /// Runs when a timer with this callback number expires.
    OnTimeout = "on_plugin_timeout_",
    /// Serves the application or another plugin.
    Control = "plugin_control_",
}

/// The name of a [custom](Routine::Custom) routine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CustomName([u8; 32], u8);

impl CustomName {
    /// `None` if it is longer than 32 bytes.
    pub fn new(name: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        bytes.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        Some(Self(bytes, name.len() as u8))
    }
}

impl fmt::Display for CustomName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", String::from_utf8_lossy(&self.0[..self.1.into()]).escape_debug())
    }
}

const ANCHORS: [(&str, Anchor); 4] = [
    ("pre_", Anchor::Before),
    ("before_", Anchor::Before),
    ("post_", Anchor::After),
    ("after_", Anchor::After),
];

impl Routine {
    /// What an export of this name is. `None` if the name is too long, or lacks its number.
    pub fn from_export(name: &str) -> Option<(Anchor, Self)> {
        let anchored = |&(prefix, anchor)| Some((anchor, name.strip_prefix(prefix)?));
        let (anchor, name) = ANCHORS.iter().find_map(anchored).unwrap_or((Anchor::Define, name));
        let routine = match (name, NUMBERED.iter().find(|(prefix, _)| name.starts_with(prefix))) {
            ("init", _) => Self::Init,
            ("update_rtt", _) => Self::UpdateRtt,
            ("congestion_on_sent", _) => Self::CongestionOnSent,
            ("congestion_on_ack", _) => Self::CongestionOnAck,
            ("congestion_on_loss", _) => Self::CongestionOnLoss,
            ("congestion_on_spurious_loss", _) => Self::CongestionOnSpuriousLoss,
            ("choose_path", _) => Self::ChoosePath,
            (_, Some((_, make))) => make(u64::from_str_radix(name.rsplit('_').next()?, 16).ok()?),
            (_, None) => Self::Custom(CustomName::new(name)?),
        };
        Some((anchor, routine))
    }

    /// Whether it runs before its plugin has enabled itself.
    pub(crate) fn is_always_enabled(self) -> bool {
        matches!(
            self,
            Self::Init | Self::WriteTransportParameter(_) | Self::DecodeTransportParameter(_)
        )
    }

    /// Whether each plugin has its own.
    pub(crate) fn is_private(self) -> bool {
        matches!(self, Self::Init | Self::OnTimeout(_))
    }

    /// Whether it parses a frame of RFC 9000 that has ranges or a byte string. Those do not outlive
    /// the call, so the stack could not act on the result.
    pub(crate) fn is_irreplaceable(self) -> bool {
        matches!(self, Self::ParseFrame(0x02 | 0x03 | 0x06..=0x0f | 0x18 | 0x1c | 0x1d))
    }

    /// Whether it belongs to a congestion controller.
    pub fn is_of_controller(self) -> bool {
        use Routine::*;
        matches!(
            self,
            CongestionOnSent | CongestionOnAck | CongestionOnLoss | CongestionOnSpuriousLoss
        )
    }

    /// Whether it belongs to a congestion controller or a path scheduler.
    pub fn is_of_algorithm(self) -> bool {
        self.is_of_controller() || self == Self::ChoosePath
    }

    /// Whether defining it decides what is sent.
    pub fn sends(self) -> bool {
        use Routine::*;
        matches!(
            self,
            WriteTransportParameter(_)
                | ShouldSendFrame(_)
                | PrepareFrame(_)
                | WireLen(_)
                | WriteFrame(_)
                | ChoosePath
        )
    }

    /// Whether defining it takes what is received away from the stack.
    pub fn receives(self) -> bool {
        matches!(self, Self::ParseFrame(_) | Self::ProcessFrame(_) | Self::UpdateRtt)
    }
}
