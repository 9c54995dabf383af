//! The keys that a connection holds at one time, and key updates (RFC 9001 §4.9 and §6).

use std::cell::OnceCell;
use std::time::{Duration, Instant};

use super::keys::{HeaderKey, PacketKey, ReadKeys, Secret, TrafficSecrets, WriteKeys};
use crate::error::{ErrorCode, TransportError};
use crate::types::{Epoch, PacketKind, Side};
use crate::version::Version;

struct KeyPair {
    read: ReadKeys,
    write: WriteKeys,
}

#[derive(Default)]
pub(crate) struct Keyring {
    initial: Option<Box<KeyPair>>,
    /// Reads Initials of the first version, once negotiation has chosen another (RFC 9369 §4.1).
    superseded_initial: Option<(Version, Box<ReadKeys>)>,
    handshake: Option<Box<KeyPair>>,
    /// Both are made of one secret. A client only writes, and a server only reads.
    zero_rtt: Option<Box<KeyPair>>,
    pub(crate) one_rtt: Option<OneRttKeys>,
}

impl Keyring {
    pub(crate) fn install_initial(&mut self, version: Version, destination: &[u8], side: Side) {
        let [read, write] =
            [!side, side].map(|sender| Secret::initial(version, destination, sender));
        self.initial = Some(Box::new(KeyPair { read: read.keys(), write: write.keys() }));
    }

    /// A server has derived the client's Initial keys already, to check its first packet.
    pub(crate) fn accept_initial(&mut self, version: Version, destination: &[u8], read: ReadKeys) {
        let write = Secret::initial(version, destination, Side::Server).keys();
        self.initial = Some(Box::new(KeyPair { read, write }));
    }

    /// Moves the Initial keys from one version to another, and goes on reading the old one.
    pub(crate) fn switch_initial(
        &mut self,
        versions: [Version; 2],
        destination: &[u8],
        side: Side,
    ) {
        let [old, new] = versions;
        if old.key_params() != new.key_params() {
            self.superseded_initial = self.initial.take().map(|pair| (old, Box::new(pair.read)));
            self.install_initial(new, destination, side);
        }
    }

    pub(crate) fn install_handshake(&mut self, read: &Secret, write: &Secret) {
        self.handshake = Some(Box::new(KeyPair { read: read.keys(), write: write.keys() }));
    }

    pub(crate) fn set_zero_rtt(&mut self, secret: Option<&Secret>) {
        self.zero_rtt =
            secret.map(|secret| Box::new(KeyPair { read: secret.keys(), write: secret.keys() }));
    }

    /// Forgets the keys of Initial or Handshake packets. Returns whether there were any.
    pub(crate) fn discard(&mut self, epoch: Epoch) -> bool {
        self.superseded_initial = None;
        let keys = if epoch == Epoch::Initial { &mut self.initial } else { &mut self.handshake };
        keys.take().is_some()
    }

    /// The keys that open long-header packets of this kind and version.
    pub(crate) fn long_reader(&self, kind: PacketKind, version: Version) -> Option<&ReadKeys> {
        match (kind, &self.superseded_initial) {
            (PacketKind::Initial, Some((old, keys))) if *old == version => Some(keys),
            (PacketKind::Initial, _) => self.initial.as_ref().map(|pair| &pair.read),
            (PacketKind::Handshake, _) => self.handshake.as_ref().map(|pair| &pair.read),
            (PacketKind::ZeroRtt, _) => self.zero_rtt.as_ref().map(|pair| &pair.read),
            (PacketKind::OneRtt, _) => None,
        }
    }

    /// The kind of packet that `side` can send in `epoch`. Asking makes no ciphers.
    #[inline]
    pub(crate) fn sendable(&self, epoch: Epoch, side: Side) -> Option<PacketKind> {
        match (epoch, &self.one_rtt) {
            (Epoch::Data, Some(_)) => Some(PacketKind::OneRtt),
            _ => self.writer(epoch, side).map(|(kind, _)| kind),
        }
    }

    /// The kind of packet that `side` can send in `epoch`, with its keys.
    #[inline]
    pub(crate) fn writer(&self, epoch: Epoch, side: Side) -> Option<(PacketKind, &WriteKeys)> {
        match (epoch, &self.one_rtt) {
            (Epoch::Data, Some(keys)) => Some((PacketKind::OneRtt, keys.writer())),
            (Epoch::Data, None) if side == Side::Server => None,
            (Epoch::Data, None) => Some((PacketKind::ZeroRtt, &self.zero_rtt.as_ref()?.write)),
            (Epoch::Handshake, _) => Some((PacketKind::Handshake, &self.handshake.as_ref()?.write)),
            (Epoch::Initial, _) => Some((PacketKind::Initial, &self.initial.as_ref()?.write)),
        }
    }
}

/// Which of the 1-RTT keys a packet claims to be sealed with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    Previous,
    Current,
    Next,
}

pub(crate) struct OneRttKeys {
    read: TrafficSecrets,
    write: TrafficSecrets,
    /// They take 3 KB, so a connection at rest does without.
    ciphers: OnceCell<Box<Ciphers>>,
    previous_read: Option<PacketKey>,
    updates: u64,
    phase: Phase,
    forgeries: u64,
}

struct Ciphers {
    read: ReadKeys,
    write: WriteKeys,
    /// Always made with the others, so that timing does not reveal an update (RFC 9001 §6.3).
    next_read: PacketKey,
}

/// What has happened under the current keys.
#[derive(Default)]
struct Phase {
    sealed: u64,
    /// Whether the peer has used these keys, and when that was noticed.
    heard: bool,
    heard_since: Option<Instant>,
    /// When the peer first acknowledged a packet of this phase.
    acknowledged: Option<Instant>,
    ack_requested: bool,
}

/// Where a key phase began in one number space. Keys are connection-wide, but numbers are not.
#[derive(Clone, Copy, Default)]
pub(crate) struct PhaseMarks {
    /// The count of updates, and the first number under those keys.
    received: (u64, u64),
    sent: (u64, u64),
}

impl OneRttKeys {
    pub(crate) fn new(read: Secret, write: Secret) -> Self {
        Self {
            read: TrafficSecrets::new(read),
            write: TrafficSecrets::new(write),
            ciphers: OnceCell::new(),
            previous_read: None,
            updates: 0,
            phase: Phase::default(),
            forgeries: 0,
        }
    }

    #[inline]
    fn ciphers(&self) -> &Ciphers {
        self.ciphers.get_or_init(|| self.make_ciphers())
    }

    #[cold]
    fn make_ciphers(&self) -> Box<Ciphers> {
        let next_read = self.read.current.next().packet_key();
        Box::new(Ciphers { read: self.read.keys(), write: self.write.keys(), next_read })
    }

    /// Frees the ciphers until the next packet.
    pub(crate) fn shrink_to_fit(&mut self) {
        self.ciphers.take();
    }

    pub(crate) fn updates(&self) -> u64 {
        self.updates
    }

    pub(crate) fn phase_bit(&self) -> bool {
        self.updates & 1 == 1
    }

    #[inline]
    pub(crate) fn header_reader(&self) -> &HeaderKey {
        &self.ciphers().read.header
    }

    #[inline]
    pub(crate) fn current_reader(&self) -> &PacketKey {
        &self.ciphers().read.packet
    }

    #[inline]
    pub(crate) fn writer(&self) -> &WriteKeys {
        &self.ciphers().write
    }

    /// RFC 9001 §6.5: packets of the previous phase have lower numbers than any of this one.
    #[inline]
    pub(crate) fn reader(
        &self,
        phase_bit: bool,
        number: u64,
        marks: &PhaseMarks,
    ) -> (Generation, &PacketKey) {
        if phase_bit == self.phase_bit() {
            return (Generation::Current, &self.ciphers().read.packet);
        }
        match &self.previous_read {
            Some(key) if marks.received.0 != self.updates || number < marks.received.1 => {
                (Generation::Previous, key)
            }
            _ => (Generation::Next, &self.ciphers().next_read),
        }
    }

    #[inline]
    pub(crate) fn on_opened(
        &mut self,
        generation: Generation,
        number: u64,
        marks: &mut PhaseMarks,
    ) {
        if generation == Generation::Next {
            self.advance();
        }
        if marks.received.0 != self.updates && generation != Generation::Previous {
            (marks.received, self.phase.heard) = ((self.updates, number), true);
        }
    }

    /// Drops the previous keys once no packet can be on its way under them (RFC 9001 §6.5).
    /// Until then, a path that has been quiet cannot tell them from the next ones.
    #[inline]
    pub(crate) fn expire_previous(&mut self, now: Instant, pto: impl FnOnce() -> Duration) {
        if self.previous_read.is_some()
            && self.phase.heard
            && *self.phase.heard_since.get_or_insert(now) + 3 * pto() <= now
        {
            self.previous_read = None;
        }
    }

    pub(crate) fn on_forgery(&mut self) -> Result<(), TransportError> {
        self.forgeries += 1;
        match self.forgeries > self.write.current.suite().integrity_limit() {
            true => Err(ErrorCode::AEAD_LIMIT_REACHED.because("too many forged packets")),
            false => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn on_sealed(&mut self, first: u64, count: u64, marks: &mut PhaseMarks) {
        if marks.sent.0 != self.updates {
            marks.sent = (self.updates, first);
        }
        self.phase.sealed += count;
    }

    pub(crate) fn on_acknowledged(&mut self, largest: u64, marks: &PhaseMarks, now: Instant) {
        if marks.sent.0 == self.updates && marks.sent.1 <= largest {
            self.phase.acknowledged.get_or_insert(now);
        }
    }

    /// Whether no packet of the previous phase can be on its way any more (RFC 9001 §6.5).
    fn has_settled(&self, now: Instant, pto: Duration) -> bool {
        self.phase.acknowledged.is_some_and(|at| at + 3 * pto <= now)
    }

    /// Whether to ask for the acknowledgement that an update needs. True once for each phase.
    pub(crate) fn take_ack_request(&mut self) -> bool {
        self.phase.acknowledged.is_none() && !std::mem::replace(&mut self.phase.ack_requested, true)
    }

    /// Whether the write key has sealed `interval` packets or is nearing its limit.
    pub(crate) fn needs_key_update(&self, interval: u64) -> bool {
        self.phase.sealed >= interval.min(self.write.current.suite().confidentiality_limit() / 2)
    }

    /// Whether too little is left of the key's limit for another burst and a close.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.phase.sealed + 1024 >= self.write.current.suite().confidentiality_limit()
    }

    /// Starts a key update if the peer has had time to finish the last (RFC 9001 §6.1, §6.5).
    pub(crate) fn try_update(&mut self, now: Instant, pto: Duration) -> bool {
        let ready = self.updates == 0 || self.has_settled(now, pto);
        if ready {
            self.advance();
        }
        ready
    }

    #[cold]
    fn advance(&mut self) {
        let mut ciphers = self.ciphers.take().unwrap_or_else(|| self.make_ciphers());
        self.read.current = self.read.current.next();
        self.write.current = self.write.current.next();
        let next = self.read.current.next().packet_key();
        let current = std::mem::replace(&mut ciphers.next_read, next);
        self.previous_read = Some(std::mem::replace(&mut ciphers.read.packet, current));
        ciphers.write.packet = self.write.current.packet_key();
        self.ciphers = ciphers.into();
        self.updates += 1;
        self.phase = Phase::default();
    }
}
