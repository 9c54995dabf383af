//! A client and a server on virtual time, and the means to make either misbehave.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::PrivateKeyDer;

use crate::packet::builder::PacketBuilder;
use crate::packet::numbering::Place;
use crate::types::Epoch;
use crate::wire::cursor::Encode;
use crate::wire::header::{Envelope, FIXED_BIT};
use crate::*;

pub(super) const ONE_WAY: Duration = Duration::from_millis(10);
pub(super) const VERSIONS: [Version; 3] = Version::ALL;

pub(super) fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub(super) fn content(len: usize) -> Bytes {
    (0..len).map(|i| (i.wrapping_mul(0x9e37_79b9) >> 13) as u8).collect()
}

#[derive(Clone)]
pub(super) struct Configs {
    pub(super) client: ClientConfig,
    pub(super) server: ServerConfig,
}

impl Configs {
    pub(super) fn new() -> Self {
        Self::with_names(1)
    }

    /// More `names` make a larger certificate.
    pub(super) fn with_names(names: usize) -> Self {
        let names = (1..names).map(|i| format!("host-{i}.example")).chain(["localhost".into()]);
        let made = rcgen::generate_simple_self_signed(names.collect::<Vec<_>>()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = rustls::RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let mut client = rustls::ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let mut server = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.into()], key)
            .unwrap();
        (client.alpn_protocols, server.alpn_protocols) =
            (vec![b"test".into()], vec![b"test".into()]);
        Self { client: ClientConfig::new(client), server: ServerConfig::new(server) }
    }

    /// The client starts in `version` and allows no other.
    pub(super) fn only(version: Version) -> Self {
        let mut configs = Self::new();
        (configs.client.first_version, configs.client.versions) = (version, vec![version]);
        configs
    }

    pub(super) fn transport(mut self, change: impl Fn(&mut TransportConfig)) -> Self {
        change(Arc::make_mut(&mut self.client.transport));
        change(Arc::make_mut(&mut self.server.transport));
        self
    }

    pub(super) fn client_tls(&mut self) -> &mut rustls::ClientConfig {
        Arc::make_mut(&mut self.client.tls)
    }

    pub(super) fn server_tls(&mut self) -> &mut rustls::ServerConfig {
        Arc::make_mut(&mut self.server.tls)
    }

    pub(super) fn start(&self) -> Pair {
        let mut pair = Pair {
            now: Instant::now(),
            client: End::new(None),
            server: End::new(Some(self.server.clone())),
            wire: VecDeque::new(),
            filter: Box::new(|_| true),
        };
        pair.dial(self.client.clone());
        pair
    }

    pub(super) fn connect(&self) -> Pair {
        let mut pair = self.start();
        pair.settle();
        assert!(pair.client().is_confirmed(), "{:?}", pair.client().error());
        pair
    }
}

#[derive(Clone, Debug)]
pub(super) struct Datagram {
    pub(super) sender: Side,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) ecn: Option<Ecn>,
    pub(super) data: Vec<u8>,
}

pub(super) struct End {
    pub(super) endpoint: Endpoint,
    pub(super) connection: Option<Connection>,
    pub(super) events: Vec<Event>,
}

impl End {
    pub(super) fn new(server: Option<ServerConfig>) -> Self {
        let secret = [u8::from(server.is_some()); 32];
        let config = EndpointConfig { secrets: Some(secret.into()), ..Default::default() };
        Self { endpoint: Endpoint::new(&config, server), connection: None, events: Vec::new() }
    }
}

/// How a forged packet differs from an honest 1-RTT packet.
#[derive(Clone, Copy)]
pub(super) struct Forgery {
    pub(super) epoch: Epoch,
    pub(super) flags: u8,
    pub(super) place: Place,
    /// Its size. Padding makes it up.
    pub(super) size: usize,
}

impl Default for Forgery {
    fn default() -> Self {
        Self { epoch: Epoch::Data, flags: FIXED_BIT, place: Place::NONE, size: 0 }
    }
}

pub(super) struct Pair {
    pub(super) now: Instant,
    pub(super) client: End,
    pub(super) server: End,
    wire: VecDeque<(Instant, Datagram)>,
    /// Sees each datagram as it is sent. It may change it, and says whether it arrives.
    pub(super) filter: Box<dyn FnMut(&mut Datagram) -> bool>,
}

impl Pair {
    /// Begins a new connection between the same endpoints.
    pub(super) fn dial(&mut self, config: ClientConfig) {
        let route = Route { local: address("192.0.2.1:1000"), remote: address("192.0.2.2:443") };
        let connection = self.client.endpoint.connect(self.now, config, route, "localhost");
        (self.client.connection, self.server.connection) = (Some(connection.unwrap()), None);
        self.wire.clear();
    }

    pub(super) fn end(&mut self, side: Side) -> &mut End {
        if side == Side::Client { &mut self.client } else { &mut self.server }
    }

    pub(super) fn connection(&mut self, side: Side) -> &mut Connection {
        self.end(side).connection.as_mut().unwrap()
    }

    pub(super) fn client(&mut self) -> &mut Connection {
        self.connection(Side::Client)
    }

    pub(super) fn server(&mut self) -> &mut Connection {
        self.connection(Side::Server)
    }

    /// What `sender` has to send now.
    pub(super) fn collect(&mut self, sender: Side) -> Vec<Datagram> {
        let (now, mut buf, mut datagrams) = (self.now, vec![0; 1 << 16], Vec::new());
        let End { connection: Some(connection), events, .. } = self.end(sender) else {
            return datagrams;
        };
        while let Some(Transmit { route, ecn, len, segment_size }) =
            connection.poll_transmit(now, 64, &mut buf)
        {
            let datagram = |data: &[u8]| Datagram {
                sender,
                from: route.local,
                to: route.remote,
                ecn,
                data: data.into(),
            };
            datagrams.extend(buf[..len].chunks(segment_size).map(datagram));
        }
        events.extend(std::iter::from_fn(|| connection.poll_event()));
        datagrams
    }

    fn send(&mut self, mut datagram: Datagram) {
        if (self.filter)(&mut datagram) {
            self.wire.push_back((self.now + ONE_WAY, datagram));
        }
    }

    pub(super) fn deliver(&mut self, datagram: Datagram) {
        self.deliver_all([datagram]);
    }

    /// Delivers datagrams in the batches that GRO would make of them.
    pub(super) fn deliver_all(&mut self, datagrams: impl IntoIterator<Item = Datagram>) {
        let mut datagrams = datagrams.into_iter().peekable();
        while let Some(mut run) = datagrams.next() {
            let (size, flow) = (run.data.len(), (run.from, run.to, run.ecn));
            while let Some(next) = datagrams.next_if(|next| {
                let fits = size > 0 && run.data.len() % size == 0 && next.data.len() <= size;
                fits && (next.from, next.to, next.ecn) == flow
            }) {
                run.data.extend(next.data);
            }
            self.deliver_batch(run, size);
        }
    }

    fn deliver_batch(
        &mut self,
        Datagram { sender, from, to, ecn, mut data }: Datagram,
        size: usize,
    ) {
        let mut batch = Batch::new(Route { local: to, remote: from }, ecn, &mut data, size);
        let now = self.now;
        while let Some(dispatch) = self.end(!sender).endpoint.dispatch(now, &mut batch) {
            match dispatch {
                Dispatch::Deliver(_, batch) => self.connection(!sender).handle_batch(now, batch),
                Dispatch::Accept(connection) => self.end(!sender).connection = Some(connection),
                Dispatch::Respond(data) => {
                    self.send(Datagram { sender: !sender, from: to, to: from, ecn: None, data })
                }
                other => panic!("one shard gave {other:?}"),
            }
        }
    }

    /// Sends what is due, then moves to the next event unless that is after `end`.
    fn step(&mut self, end: Instant) -> bool {
        for side in [Side::Client, Side::Server] {
            self.collect(side).into_iter().for_each(|datagram| self.send(datagram));
        }
        let timers =
            [&self.client, &self.server].map(|end| end.connection.as_ref()?.poll_timeout());
        let next = timers.into_iter().flatten().chain(self.wire.front().map(|&(at, _)| at)).min();
        let Some(next) = next.filter(|&next| next <= end) else { return false };
        self.now = self.now.max(next);
        let count = self.wire.iter().take_while(|(at, _)| *at <= self.now).count();
        let arrived: Vec<_> = self.wire.drain(..count).map(|(_, datagram)| datagram).collect();
        self.deliver_all(arrived);
        let connections = [&mut self.client.connection, &mut self.server.connection];
        connections
            .into_iter()
            .flatten()
            .for_each(|connection| connection.handle_timeout(self.now));
        true
    }

    pub(super) fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.step(end) {}
        self.now = end;
    }

    /// Runs for many round trips, but not up to any timeout.
    pub(super) fn settle(&mut self) {
        self.run(Duration::from_millis(500));
    }

    /// Runs until `done`, and returns how long that took.
    pub(super) fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = self.now;
        while !done(self) {
            assert!(
                self.step(start + Duration::from_secs(120)),
                "stalled: {:?}",
                self.client().error()
            );
        }
        self.now - start
    }

    /// Opens a stream from `sender` and writes a little to it.
    pub(super) fn open_with(&mut self, sender: Side, dir: Dir, data: &[u8]) -> StreamId {
        let id = self.connection(sender).open(dir).unwrap();
        assert_eq!(self.connection(sender).send_stream(id).write(data), Ok(data.len()));
        id
    }

    /// Sends `len` bytes on a new stream and checks that they arrive.
    pub(super) fn transfer(&mut self, sender: Side, len: usize) {
        let id = self.connection(sender).open(Dir::Uni).unwrap();
        let (mut left, mut received) = ([content(len)], Vec::new());
        self.run_until(|pair| {
            let mut stream = pair.connection(sender).send_stream(id);
            if stream.write_chunks(&mut left).is_ok() && left[0].is_empty() {
                stream.finish().unwrap();
            }
            let Some(receiver) = &mut pair.end(!sender).connection else { return false };
            loop {
                match receiver.recv_stream(id).read(usize::MAX) {
                    Ok(Some(piece)) => received.extend_from_slice(&piece),
                    other => return other.is_ok(),
                }
            }
        });
        assert!(received == content(len), "wrong bytes");
    }

    /// An authentic packet from `sender` with any `frames` in it.
    pub(super) fn forge(
        &mut self,
        sender: Side,
        forgery: Forgery,
        frames: &[&dyn Fn(&mut PacketBuilder<'_>) -> bool],
    ) -> Datagram {
        let state = &mut *self.connection(sender).state;
        let (kind, keys) = state.keyring.writer(forgery.epoch, sender).unwrap();
        let path = state.paths.primary();
        let space = state.sources.spaces.index_in(forgery.epoch, path.id).unwrap();
        let (handshake, destination) =
            (&state.sources.handshake, state.sources.slots.remote(path.id).unwrap().current());
        let (version, source) = (handshake.version(), &handshake.ids.local);
        let envelope =
            Envelope { version, kind, destination, source, token: &[], flags: forgery.flags };
        let (mut data, mut records) = (vec![0; 1452], Vec::new());
        let id = state.sources.spaces[space].upcoming().0;
        let mut packet = PacketBuilder::new(&mut data, &envelope, id, 4, &mut records);
        assert!(frames.iter().all(|push| push(&mut packet)));
        if forgery.place.encoded_len() == Place::NONE.encoded_len() {
            packet.pad_to(forgery.size, None);
        }
        let len = packet.seal_naming(forgery.place, keys, None);
        data.truncate(len);
        state.sources.spaces[space].advance(1, || 0);
        let Route { local: from, remote: to } = path.route();
        Datagram { sender, from, to, ecn: None, data }
    }

    /// Delivers a 1-RTT packet with `frame` in it.
    pub(super) fn inject(&mut self, sender: Side, frame: impl Encode) {
        let datagram =
            self.forge(sender, Forgery::default(), &[&|packet| packet.push_passive(&frame)]);
        self.deliver(datagram);
    }

    /// The code with which `side` has closed the connection for a fault.
    pub(super) fn fault(&mut self, side: Side) -> Option<ErrorCode> {
        match self.connection(side).error()? {
            ConnectionError::Transport(error) => Some(error.code()),
            other => panic!("closed by {other:?}"),
        }
    }
}
