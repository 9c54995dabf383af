//! Acts on the frames of a packet that an extension has a say in.

use super::{FrameHandler, Summary};
use crate::connection::extension::{call, count_packet, interest, report_outcomes, start};
use crate::error::{ErrorCode, TransportError};
use crate::extension::{Arrival, Extension, ExtensionError, Verdict, View};
use crate::rtt::Rtt;
use crate::types::PacketKind;
use crate::wire::cursor::{Forward, Malformed, Reader};
use crate::wire::frame::{Frame, StreamSpan};
use crate::wire::path_frame::PathFrame;

fn malformed(_: Malformed) -> TransportError {
    ErrorCode::FRAME_ENCODING_ERROR.because("malformed frame")
}

impl FrameHandler<'_> {
    /// Like [`handle_all`](Self::handle_all), and for the STREAM frame that was `placed` too.
    #[inline(never)]
    pub(in crate::connection) fn handle_extended<'f, R: Reader<'f>>(
        mut self,
        (first_byte, number): (u8, u64),
        placed: Option<StreamSpan>,
        frames: &'f [u8],
    ) -> Result<Summary, TransportError> {
        start(self.state, self.now);
        count_packet(self.state);
        let payload_len = frames.len() + placed.map_or(0, |span| span.len as usize);
        let packet =
            Arrival { kind: self.kind, first_byte, number, payload_len, route: self.route };
        // First, before another frame can move the stream's memory.
        if let Some(span) = placed {
            self.around(&packet, Frame::Stream(span, &[]), |handler| {
                let (state, early) = (&mut *handler.state, packet.kind == PacketKind::ZeroRtt);
                let is_open = state.lifecycle.is_open();
                if is_open { state.streams.on_data(span, None, early) } else { Ok(()) }
            })?;
        }
        let mut reader = R::new(frames);
        while !reader.rest().is_empty() {
            let ty = reader.varint().map_err(malformed)?;
            match Frame::decode_fields(ty, &mut reader).map_err(malformed)? {
                Some(frame) => {
                    self.around(&packet, frame, |handler| handler.act_sampling(frame))?
                }
                None => self.unknown(&packet, ty, &mut reader)?,
            }
        }
        report_outcomes(self.state, self.now);
        Ok(self.summary)
    }

    /// A closed connection's extension hears of no more frames.
    fn hook<T>(
        &mut self,
        hook: impl FnOnce(&mut dyn Extension, &mut View<'_>) -> Result<T, ExtensionError>,
    ) -> Option<T> {
        let listens = interest(self.state).receiving && self.state.lifecycle.is_open();
        listens.then(|| call(self.state, self.path, self.now, hook))?
    }

    /// Has the connection `act` on a frame, unless the extension decides otherwise.
    fn around(
        &mut self,
        packet: &Arrival,
        frame: Frame<'_>,
        act: impl FnOnce(&mut Self) -> Result<(), TransportError>,
    ) -> Result<(), TransportError> {
        self.admit(frame)?;
        let verdict = self.hook(|it, view| it.before_frame(view, packet, frame));
        let mut frame = frame;
        match &verdict {
            None | Some(Verdict::Process) => act(self)?,
            Some(Verdict::Skip) => return Ok(()),
            Some(Verdict::Replace(encoded)) => {
                frame = Frame::decode(&mut Forward::new(encoded))?;
                self.admit(frame)?;
                self.act_sampling(frame)?;
            }
        }
        if verdict.is_some() {
            call(self.state, self.path, self.now, |it, view| it.after_frame(view, packet, frame));
        }
        Ok(())
    }

    fn unknown<'f, R: Reader<'f>>(
        &mut self,
        packet: &Arrival,
        ty: u64,
        reader: &mut R,
    ) -> Result<(), TransportError> {
        let rest = if R::REVERSED { reader.counted().map_err(malformed)? } else { reader.rest() };
        let len = self.hook(|it, view| it.on_unknown_frame(view, packet, ty, rest)).flatten();
        let len =
            len.ok_or_else(|| ErrorCode::FRAME_ENCODING_ERROR.because("unknown frame type"))?;
        self.state.hook.add_extension_frames([len]);
        (self.summary.ack_eliciting, self.summary.non_probing) = (true, true);
        match R::REVERSED {
            true => (len == rest.len()).then_some(()).ok_or(Malformed),
            false => reader.bytes(len).map(drop),
        }
        .map_err(malformed)
    }

    /// Acts on a frame. If that gives a path a sample, the extension may use it otherwise.
    fn act_sampling(&mut self, frame: Frame<'_>) -> Result<(), TransportError> {
        let (Frame::Ack(ack) | Frame::Path(_, PathFrame::Ack(ack))) = frame else {
            return self.act(frame);
        };
        let watched = self.state.paths.iter().filter(|_| interest(self.state).rtt);
        let earlier: Vec<Rtt> = watched.map(|path| path.recovery.rtt).collect();
        self.act(frame)?;
        let (delay, now, state) = (self.ack_delay(&ack), self.now, &mut *self.state);
        for (path, earlier) in earlier.into_iter().enumerate() {
            let updated = state.paths[path].recovery.rtt;
            if updated.samples == earlier.samples {
                continue;
            }
            let sample = updated.latest();
            state.paths[path].recovery.rtt = earlier;
            state.paths[path].recovery.rtt.samples = updated.samples;
            if call(state, path, now, |it, view| it.before_rtt(view, sample, delay)) != Some(true) {
                state.paths[path].recovery.rtt = updated;
                call(state, path, now, |it, view| it.after_rtt(view, sample, delay));
            }
        }
        Ok(())
    }
}
