//! What a plugin registers, to be asked for it later.

use serde::{Deserialize, Serialize};

/// What a plugin wants to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registration {
    /// The transport parameter with this ID.
    TransportParameter(u64),
    /// Frames of one type.
    Frame(FrameRegistration),
}

/// How frames of one type are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameRegistration {
    /// The frame type.
    pub ty: u64,
    /// Where in a packet they go.
    pub position: Position,
    /// How many a packet may have.
    pub repetition: Repetition,
    /// Whether they draw an acknowledgement.
    pub ack_eliciting: bool,
    /// Whether they count against the congestion window.
    pub in_flight: bool,
}

/// A place in a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    /// Ahead of all the stack's frames.
    First,
    /// After the acknowledgements.
    AfterAck,
    /// After the control frames, ahead of stream data.
    BeforeStream,
    /// In the room that is left.
    End,
}

/// How often a frame is offered a place in one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repetition {
    /// Once.
    Once,
    /// Until it is declined.
    Many,
}
