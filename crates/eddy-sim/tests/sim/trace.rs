//! Prints every packet of a connection, to follow a failing seed.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use eddy_sim::quic::observe::{Frame, Observation, Observer, ObserverFactory, Packet};
use eddy_sim::quic::{ConnectionId, Side};

/// An observer if `EDDY_TRACE` is set. Its times count from the first connection that it sees.
pub(crate) fn from_env() -> Option<Arc<dyn ObserverFactory>> {
    std::env::var_os("EDDY_TRACE").map(|_| Arc::new(Tracer::default()) as _)
}

#[derive(Debug, Default)]
struct Tracer(OnceLock<Instant>);

impl ObserverFactory for Tracer {
    fn observer(&self, side: Side, _: ConnectionId, now: Instant) -> Option<Box<dyn Observer>> {
        Some(Box::new(Trace { side, origin: *self.0.get_or_init(|| now) }))
    }
}

struct Trace {
    side: Side,
    origin: Instant,
}

impl Observer for Trace {
    fn observe(&mut self, now: Instant, observation: &Observation<'_>) {
        let text = match observation {
            Observation::PacketSent(packet) => format!("sent {}", describe(packet)),
            Observation::PacketReceived(packet) => format!("got {}", describe(packet)),
            Observation::PathUpdated(path) => {
                format!("window {} in flight {} rtt {:?}", path.window, path.in_flight, path.rtt)
            }
            other => format!("{other:?}"),
        };
        println!("{:.6} {:?} {text}", (now - self.origin).as_secs_f64(), self.side);
    }
}

fn describe(packet: &Packet<'_>) -> String {
    let frames = packet.frames().map(|frame| match frame {
        Frame::Stream(span, _) => format!("{span:?}"),
        Frame::Crypto { offset, data } => format!("Crypto({offset}+{})", data.len()),
        Frame::Datagram(data) => format!("Datagram({})", data.len()),
        other => format!("{other:?}").chars().take(100).collect(),
    });
    let frames = frames.collect::<Vec<_>>().join(", ");
    format!("{:?} {} of {} bytes: {frames}", packet.kind, packet.number, packet.size)
}
