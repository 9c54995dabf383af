//! A client and a server on virtual time, and the means to make either misbehave.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::PrivateKeyDer;

use crate::packet::builder::PacketBuilder;
use crate::packet::numbering::Place;
use crate::types::{Epoch, PathId};
use crate::wire::cursor::Encode;
use crate::wire::header::{FIXED_BIT, HeaderTemplate, KEY_PHASE};
use crate::wire::params::TransportParameters;
use crate::*;

pub(crate) const ONE_WAY: Duration = Duration::from_millis(10);
pub(crate) const VERSIONS: [Version; 3] = Version::ALL;

pub(crate) fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub(crate) fn content(len: usize) -> Bytes {
    (0..len).map(|i| (i.wrapping_mul(0x9e37_79b9) >> 13) as u8).collect()
}

#[derive(Clone)]
pub(crate) struct Configs {
    pub(crate) client: ClientConfig,
    pub(crate) server: ServerConfig,
}

impl Configs {
    pub(crate) fn new() -> Self {
        Self::with_names(1)
    }

    /// More `names` make a larger certificate.
    pub(crate) fn with_names(names: usize) -> Self {
        let names = (1..names).map(|i| format!("host-{i}.example")).chain(["localhost".into()]);
        // Its signatures are quick, and always of one size.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let params = rcgen::CertificateParams::new(names.collect::<Vec<_>>()).unwrap();
        let certificate = params.self_signed(&key).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let mut client = rustls::ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut server = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key)
            .unwrap();
        (client.alpn_protocols, server.alpn_protocols) =
            (vec![b"test".into()], vec![b"test".into()]);
        Self { client: ClientConfig::new(client), server: ServerConfig::new(server) }
    }

    /// The client starts in `version` and allows no other.
    pub(crate) fn only(version: Version) -> Self {
        let mut configs = Self::new();
        (configs.client.first_version, configs.client.versions) = (version, vec![version]);
        configs
    }

    pub(crate) fn transport(mut self, change: impl Fn(&mut TransportConfig)) -> Self {
        change(Arc::make_mut(&mut self.client.transport));
        change(Arc::make_mut(&mut self.server.transport));
        self
    }

    pub(crate) fn client_tls(&mut self) -> &mut rustls::ClientConfig {
        Arc::make_mut(&mut self.client.tls)
    }

    pub(crate) fn server_tls(&mut self) -> &mut rustls::ServerConfig {
        Arc::make_mut(&mut self.server.tls)
    }

    pub(crate) fn start(&self) -> Pair {
        let mut pair = Pair::new(End::new(None), End::new(Some(self.server.clone())));
        pair.dial(self.client.clone());
        pair
    }

    pub(crate) fn connect(&self) -> Pair {
        let mut pair = self.start();
        pair.settle();
        assert!(pair.client().is_confirmed(), "{:?}", pair.client().error());
        pair
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Datagram {
    pub(crate) sender: Side,
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    pub(crate) ecn: Option<Ecn>,
    pub(crate) data: Vec<u8>,
}

pub(crate) struct End {
    pub(crate) endpoint: Endpoint,
    pub(crate) connection: Option<Connection>,
    pub(crate) events: Vec<Event>,
}

impl End {
    pub(crate) fn new(server: Option<ServerConfig>) -> Self {
        let secret = [u8::from(server.is_some()); 32];
        let config =
            EndpointConfig { secrets: Some(secret.into()), name: "a".into(), ..Default::default() };
        Self { endpoint: Endpoint::new(&config, server), connection: None, events: Vec::new() }
    }
}

/// How a forged packet differs from an honest 1-RTT packet.
#[derive(Clone, Copy)]
pub(crate) struct Forgery {
    pub(crate) epoch: Epoch,
    /// Which of the sender's paths it takes, if not the primary one.
    pub(crate) path: Option<usize>,
    pub(crate) flags: u8,
    pub(crate) place: Place,
    /// Its size. Padding makes it up.
    pub(crate) size: usize,
}

impl Default for Forgery {
    fn default() -> Self {
        Self { epoch: Epoch::Data, path: None, flags: FIXED_BIT, place: Place::NONE, size: 0 }
    }
}

pub(crate) struct Pair {
    pub(crate) now: Instant,
    pub(crate) client: End,
    pub(crate) server: End,
    wire: VecDeque<(Instant, Datagram)>,
    /// Sees each datagram as it is sent. It may change it, and says whether it arrives.
    pub(crate) filter: Box<dyn FnMut(&mut Datagram) -> bool>,
    /// This end sends nothing once it has closed.
    pub(crate) hides_close: Option<Side>,
}

impl Pair {
    pub(crate) fn new(client: End, server: End) -> Self {
        let (now, wire) = (Instant::now(), VecDeque::new());
        Self { now, client, server, wire, filter: Box::new(|_| true), hides_close: None }
    }

    /// Begins a new connection between the same endpoints.
    pub(crate) fn dial(&mut self, config: ClientConfig) {
        let route = Route { local: address("192.0.2.1:1000"), remote: address("192.0.2.2:443") };
        let connection = self.client.endpoint.connect(self.now, config, route, "localhost");
        (self.client.connection, self.server.connection) = (Some(connection.unwrap()), None);
        self.wire.clear();
    }

    pub(crate) fn end(&mut self, side: Side) -> &mut End {
        if side == Side::Client { &mut self.client } else { &mut self.server }
    }

    pub(crate) fn connection(&mut self, side: Side) -> &mut Connection {
        self.end(side).connection.as_mut().unwrap()
    }

    pub(crate) fn client(&mut self) -> &mut Connection {
        self.connection(Side::Client)
    }

    pub(crate) fn server(&mut self) -> &mut Connection {
        self.connection(Side::Server)
    }

    /// What `sender` has to send now.
    pub(crate) fn collect(&mut self, sender: Side) -> Vec<Datagram> {
        let (now, mut buf, mut datagrams) = (self.now, vec![0; 1 << 16], Vec::new());
        let hides_close = self.hides_close == Some(sender);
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
        if hides_close && connection.error().is_some() {
            datagrams.clear();
        }
        datagrams
    }

    fn send(&mut self, mut datagram: Datagram) {
        if (self.filter)(&mut datagram) {
            self.wire.push_back((self.now + ONE_WAY, datagram));
        }
    }

    pub(crate) fn deliver(&mut self, datagram: Datagram) {
        self.deliver_all([datagram]);
    }

    /// Delivers datagrams in the batches that GRO would make of them.
    pub(crate) fn deliver_all(&mut self, datagrams: impl IntoIterator<Item = Datagram>) {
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

    pub(crate) fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.step(end) {}
        self.now = end;
    }

    /// Runs for many round trips, but not up to any timeout.
    pub(crate) fn settle(&mut self) {
        self.run(Duration::from_millis(500));
    }

    /// Runs until `done`, and returns how long that took.
    pub(crate) fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Duration {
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
    pub(crate) fn open_with(&mut self, sender: Side, dir: Dir, data: &[u8]) -> StreamId {
        let id = self.connection(sender).open(dir).unwrap();
        assert_eq!(self.connection(sender).send_stream(id).write(data), Ok(data.len()));
        id
    }

    /// Sends `len` bytes on a new stream and checks that they arrive.
    pub(crate) fn transfer(&mut self, sender: Side, len: usize) {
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
    pub(crate) fn forge(
        &mut self,
        sender: Side,
        forgery: Forgery,
        frames: &[&dyn Fn(&mut PacketBuilder<'_>) -> bool],
    ) -> Datagram {
        let write = |packet: &mut PacketBuilder<'_>| {
            assert!(frames.iter().all(|push| push(packet)));
            if forgery.place.encoded_len() == Place::NONE.encoded_len() {
                packet.pad_to(forgery.size, None);
            }
        };
        self.try_forge(sender, forgery, write).unwrap()
    }

    /// `None` if `sender` lacks the keys or the path. `write` has to pad the packet.
    pub(crate) fn try_forge(
        &mut self,
        sender: Side,
        forgery: Forgery,
        write: impl FnOnce(&mut PacketBuilder<'_>),
    ) -> Option<Datagram> {
        let state = &mut *self.end(sender).connection.as_mut()?.state;
        let (kind, keys) = state.keyring.writer(forgery.epoch, sender)?;
        let index = forgery.path.unwrap_or(state.paths.primary_index());
        let path = &state.paths[index % state.paths.len()];
        let space = state.spaces.index_in(forgery.epoch, path.id)?;
        let (handshake, destination) =
            (&state.handshake, state.path_ids.remote(path.id)?.current());
        let (version, source) = (handshake.version(), &handshake.ids.local);
        let is_odd_phase = state.keyring.one_rtt.as_ref().is_some_and(|keys| keys.phase_bit());
        let flags = forgery.flags ^ if is_odd_phase { KEY_PHASE } else { 0 };
        let template = HeaderTemplate { version, kind, destination, source, token: &[], flags };
        let (mut data, mut records) = (vec![0; 1452], Vec::new());
        let id = state.spaces[space].upcoming().0;
        let mut packet = PacketBuilder::new(&mut data, &template, id, 4, &mut records);
        write(&mut packet);
        let len = packet.seal_naming(forgery.place, keys, None);
        data.truncate(len);
        state.spaces[space].advance(1, || 0);
        let Route { local: from, remote: to } = path.route();
        Some(Datagram { sender, from, to, ecn: None, data })
    }

    /// The number of the next 1-RTT packet that `side` sends on `path`.
    pub(crate) fn next_number(&mut self, side: Side, path: PathId) -> Option<u64> {
        let spaces = &self.end(side).connection.as_ref()?.state.spaces;
        Some(spaces[spaces.index_of(path)?].upcoming().0.number)
    }

    /// Has `side` announce other transport parameters than it keeps to. Nothing has been sent yet.
    pub(crate) fn misstate(&mut self, side: Side, change: impl FnOnce(&mut TransportParameters)) {
        // The ClientHello takes two datagrams, and a server answers only the whole of it.
        let mut hello = if side == Side::Server { self.collect(Side::Client) } else { Vec::new() };
        let last = hello.pop();
        self.deliver_all(hello);
        let state = &mut *self.connection(side).state;
        change(state.handshake.params_mut());
        match last {
            Some(last) => self.deliver(last),
            None => _ = state.handshake.start(&mut state.keyring).unwrap(),
        }
    }

    /// Delivers a 1-RTT packet with `frame` in it.
    pub(crate) fn inject(&mut self, sender: Side, frame: impl Encode) {
        let datagram =
            self.forge(sender, Forgery::default(), &[&|packet| packet.push_passive(&frame)]);
        self.deliver(datagram);
    }

    /// The code with which `side` has closed the connection for a fault.
    pub(crate) fn fault(&mut self, side: Side) -> Option<ErrorCode> {
        match self.connection(side).error()? {
            ConnectionError::Transport(error) => Some(error.code()),
            other => panic!("closed by {other:?}"),
        }
    }
}
