//! Where a connection keeps its observer.

use std::any::Any;
use std::time::Instant;

use super::{Observation, Observer, Packet};

/// A connection's observer, if it has one.
pub(crate) struct Hook(Option<Box<Observed>>);

struct Observed {
    observer: Box<dyn Observer>,
    /// For the packet that is being written or read: see [`Packet::extension_lens`].
    extension_lens: Vec<usize>,
}

impl Hook {
    pub(crate) fn new(observer: Option<Box<dyn Observer>>) -> Self {
        Self(observer.map(|observer| Box::new(Observed { observer, extension_lens: Vec::new() })))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn emit<'a>(&mut self, now: Instant, make: impl FnOnce() -> Observation<'a>) {
        if let Some(it) = &mut self.0 {
            it.observer.observe(now, &make());
        }
    }

    #[inline]
    pub(crate) fn emit_application<T: Any>(&mut self, make: impl FnOnce() -> T) {
        if let Some(it) = &mut self.0 {
            it.observer.observe_application(&make());
        }
    }

    /// Reports a packet that may have an extension's frames.
    #[inline]
    pub(crate) fn emit_packet<'a>(
        &mut self,
        now: Instant,
        is_sent: bool,
        make: impl FnOnce() -> Packet<'a>,
    ) {
        if let Some(it) = &mut self.0 {
            let packet = Packet { extension_lens: &it.extension_lens, ..make() };
            let observation =
                if is_sent { Observation::PacketSent } else { Observation::PacketReceived };
            it.observer.observe(now, &observation(packet));
        }
    }

    /// An extension has a say in the next packet.
    pub(crate) fn begin_extended_packet(&mut self) {
        self.0.iter_mut().for_each(|it| it.extension_lens.clear());
    }

    /// That packet's next frames of an extension have bodies of these lengths.
    pub(crate) fn add_extension_frames(&mut self, lens: impl IntoIterator<Item = usize>) {
        if let Some(it) = &mut self.0 {
            it.extension_lens.extend(lens);
        }
    }
}
