//! What the plugins share, on top of `pluginop-wasm`.

use pluginop_wasm::quic::{
    ExtensionFrame, Frame, FrameRegistration, FrameSendKind, FrameSendOrder, PacketType,
    Registration,
};
use pluginop_wasm::{Bytes, PluginEnv, PluginVal, UnixInstant};

/// A routine's error code.
#[derive(Clone, Copy, Debug)]
pub struct Code(pub i64);

impl Code {
    /// From `prepare_frame`: send no more packets for now.
    pub const HALT: Self = Self(-1000);
    /// An input or a frame is not what it should be.
    pub const INVALID: Self = Self(-3);
}

impl From<pluginop_wasm::Error> for Code {
    fn from(_: pluginop_wasm::Error) -> Self {
        Self(-2)
    }
}

/// What a routine returns.
pub type Outcome<T = ()> = Result<T, Code>;

/// Exports each function under its name, with the signature that Core QUIC wants.
#[macro_export]
macro_rules! routines {
    ($($(#[$doc:meta])* fn $name:ident($env:pat_param) $body:block)*) => {$(
        $(#[$doc])*
        #[allow(missing_docs)]
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(env: &mut ::pluginop_wasm::PluginEnv) -> i64 {
            fn run($env: &mut ::pluginop_wasm::PluginEnv) -> $crate::Outcome $body
            run(env).map_or_else(|code| code.0, |()| 0)
        }
    )*};
}

/// The steps that most plugins take.
pub trait Env {
    /// Adds an output.
    fn output(&mut self, value: impl Into<PluginVal>) -> Outcome;

    /// Outputs an extension frame.
    fn output_frame(&mut self, frame_type: u64, tag: u64) -> Outcome {
        self.output(Frame::Extension(ExtensionFrame { frame_type, tag }))
    }

    /// Asks to be offered one frame of type `ty` in each packet.
    fn register_frame(&mut self, ty: u64, order: FrameSendOrder, ack_eliciting: bool) -> Outcome;

    /// In `write_transport_parameter`: writes the parameter `id` without a value.
    fn write_flag(&mut self, id: u32) -> Outcome;

    /// In `write_frame`: writes the whole frame.
    fn write_frame(&mut self, wire: &[u8]) -> Outcome;

    /// In `should_send_frame`: whether this is a 1-RTT packet of an open connection.
    fn is_ordinary_packet(&self) -> Outcome<bool>;

    /// In `should_send_frame` and `process_frame`: the time of the packet.
    fn packet_time(&self) -> Outcome<UnixInstant>;
}

impl Env for PluginEnv {
    fn output(&mut self, value: impl Into<PluginVal>) -> Outcome {
        Ok(self.save_output(value.into())?)
    }

    fn register_frame(&mut self, ty: u64, order: FrameSendOrder, ack_eliciting: bool) -> Outcome {
        let once = FrameSendKind::OncePerPacket;
        let frame = FrameRegistration::new(ty, order, once, ack_eliciting, true);
        Ok(self.register(Registration::Frame(frame))?)
    }

    fn write_flag(&mut self, id: u32) -> Outcome {
        let buffer: Bytes = self.get_input(0)?;
        self.put_bytes(buffer.tag, &varint(id))?;
        self.put_bytes(buffer.tag, &[0])?;
        Ok(())
    }

    fn write_frame(&mut self, wire: &[u8]) -> Outcome {
        let buffer: Bytes = self.get_input(1)?;
        let written = self.put_bytes(buffer.tag, wire)?;
        self.output(written)
    }

    fn is_ordinary_packet(&self) -> Outcome<bool> {
        Ok(self.get_input::<PacketType>(0)? == PacketType::Short && !self.get_input::<bool>(2)?)
    }

    fn packet_time(&self) -> Outcome<UnixInstant> {
        Ok(self.get_input(4)?)
    }
}

/// A number below 2^30 as a QUIC integer of four bytes (RFC 9000 §16).
pub const fn varint(value: u32) -> [u8; 4] {
    (value | 1 << 31).to_be_bytes()
}

/// A seed for random numbers. The interface has no better source than the clock's nanoseconds.
pub fn seed(time: UnixInstant) -> u64 {
    time.secs() << 30 | u64::from(time.subsec_nanos())
}
