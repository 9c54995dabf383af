//! Whole packets from RFC 9001 appendix A, RFC 9369 appendix A and the VReverso format.

use hex_literal::hex;

use super::builder::PacketBuilder;
use super::numbering::{self, Place};
use super::open::Sealed;
use crate::crypto::keys::{PacketId, ReadKeys, Secret, Suite};
use crate::types::{PacketKind, Side};
use crate::version::Version;
use crate::wire::cursor::{Encode, Writer};
use crate::wire::header::{FIXED_BIT, HeaderTemplate, LongHeader};

const CLIENT_FRAMES: &[u8] = &hex!(
    "060040f1010000ed0303ebf8fa56f12939b9584a3896472ec40bb863cfd3e86804fe3a47f06a2b69484c0000"
    "0413011302010000c000000010000e00000b6578616d706c652e636f6dff01000100000a00080006001d0017"
    "001800100007000504616c706e000500050100000000003300260024001d00209370b2c9caa47fbabaf4559f"
    "edba753de171fa71f50f1ce15d43e994ec74d748002b0003020304000d0010000e0403050306030203080408"
    "050806002d00020101001c00024001003900320408ffffffffffffffff05048000ffff07048000ffff080110"
    "0104800075300901100f088394c8f03e51570806048000ffff"
);

const CLIENT_INITIAL: &[u8] = &hex!(
    "c000000001088394c8f03e5157080000449e7b9aec34d1b1c98dd7689fb8ec11d242b123dc9bd8bab936b47d"
    "92ec356c0bab7df5976d27cd449f63300099f3991c260ec4c60d17b31f8429157bb35a1282a643a8d2262cad"
    "67500cadb8e7378c8eb7539ec4d4905fed1bee1fc8aafba17c750e2c7ace01e6005f80fcb7df621230c83711"
    "b39343fa028cea7f7fb5ff89eac2308249a02252155e2347b63d58c5457afd84d05dfffdb20392844ae81215"
    "4682e9cf012f9021a6f0be17ddd0c2084dce25ff9b06cde535d0f920a2db1bf362c23e596d11a4f5a6cf3948"
    "838a3aec4e15daf8500a6ef69ec4e3feb6b1d98e610ac8b7ec3faf6ad760b7bad1db4ba3485e8a94dc250ae3"
    "fdb41ed15fb6a8e5eba0fc3dd60bc8e30c5c4287e53805db059ae0648db2f64264ed5e39be2e20d82df566da"
    "8dd5998ccabdae053060ae6c7b4378e846d29f37ed7b4ea9ec5d82e7961b7f25a9323851f681d582363aa5f8"
    "9937f5a67258bf63ad6f1a0b1d96dbd4faddfcefc5266ba6611722395c906556be52afe3f565636ad1b17d50"
    "8b73d8743eeb524be22b3dcbc2c7468d54119c7468449a13d8e3b95811a198f3491de3e7fe942b330407abf8"
    "2a4ed7c1b311663ac69890f4157015853d91e923037c227a33cdd5ec281ca3f79c44546b9d90ca00f064c99e"
    "3dd97911d39fe9c5d0b23a229a234cb36186c4819e8b9c5927726632291d6a418211cc2962e20fe47feb3edf"
    "330f2c603a9d48c0fcb5699dbfe5896425c5bac4aee82e57a85aaf4e2513e4f05796b07ba2ee47d80506f8d2"
    "c25e50fd14de71e6c418559302f939b0e1abd576f279c4b2e0feb85c1f28ff18f58891ffef132eef2fa09346"
    "aee33c28eb130ff28f5b766953334113211996d20011a198e3fc433f9f2541010ae17c1bf202580f6047472f"
    "b36857fe843b19f5984009ddc324044e847a4f4a0ab34f719595de37252d6235365e9b84392b061085349d73"
    "203a4a13e96f5432ec0fd4a1ee65accdd5e3904df54c1da510b0ff20dcc0c77fcb2c0e0eb605cb0504db8763"
    "2cf3d8b4dae6e705769d1de354270123cb11450efc60ac47683d7b8d0f811365565fd98c4c8eb936bcab8d06"
    "9fc33bd801b03adea2e1fbc5aa463d08ca19896d2bf59a071b851e6c239052172f296bfb5e72404790a21810"
    "14f3b94a4e97d117b438130368cc39dbb2d198065ae3986547926cd2162f40a29f0c3c8745c0f50fba3852e5"
    "66d44575c29d39a03f0cda721984b6f440591f355e12d439ff150aab7613499dbd49adabc8676eef023b15b6"
    "5bfc5ca06948109f23f350db82123535eb8a7433bdabcb909271a6ecbcb58b936a88cd4e8f2e6ff5800175f1"
    "13253d8fa9ca8885c2f552e657dc603f252e1a8e308f76f0be79e2fb8f5d5fbbe2e30ecadd220723c8c0aea8"
    "078cdfcb3868263ff8f0940054da48781893a7e49ad5aff4af300cd804a6b6279ab3ff3afb64491c85194aab"
    "760d58a606654f9f4400e8b38591356fbf6425aca26dc85244259ff2b19c41b9f96f3ca9ec1dde434da7d2d3"
    "92b905ddf3d1f9af93d1af5950bd493f5aa731b4056df31bd267b6b90a079831aaf579be0a39013137aac6d4"
    "04f518cfd46840647e78bfe706ca4cf5e9c5453e9f7cfd2b8b4c8d169a44e55c88d4a9a7f9474241e221af44"
    "860018ab0856972e194cd934"
);

const SERVER_FRAMES: &[u8] = &hex!(
    "02000000000600405a020000560303eefce7f7b37ba1d1632e96677825ddf73988cfc79825df566dc5430b9a"
    "045a1200130100002e00330024001d00209d3c940d89690b84d08a60993c144eca684d1081287c834d5311bc"
    "f32bb9da1a002b00020304"
);

const SERVER_INITIAL: &[u8] = &hex!(
    "cf000000010008f067a5502a4262b5004075c0d95a482cd0991cd25b0aac406a5816b6394100f37a1c697975"
    "54780bb38cc5a99f5ede4cf73c3ec2493a1839b3dbcba3f6ea46c5b7684df3548e7ddeb9c3bf9c73cc3f3bde"
    "d74b562bfb19fb84022f8ef4cdd93795d77d06edbb7aaf2f58891850abbdca3d20398c276456cbc42158407d"
    "d074ee"
);

const DESTINATION: [u8; 8] = hex!("8394c8f03e515708");

/// Frames that are already encoded.
struct Raw<'a>(&'a [u8]);

impl Encode for Raw<'_> {
    fn encode<W: Writer>(&self, w: &mut W) {
        w.bytes(self.0);
    }
}

struct Vector<'a> {
    template: HeaderTemplate<'a>,
    secret: Secret,
    number: u64,
    number_len: usize,
    place: Place,
    frames: &'a [u8],
}

impl<'a> Vector<'a> {
    fn initial(sender: Side, number: u64, number_len: usize, frames: &'a [u8]) -> Self {
        let (destination, source): (&[u8], &[u8]) = match sender {
            Side::Client => (&DESTINATION, &[]),
            Side::Server => (&[], &hex!("f067a5502a4262b5")),
        };
        let template =
            HeaderTemplate { destination, source, ..template(Version::V1, PacketKind::Initial) };
        let secret = Secret::initial(Version::V1, &DESTINATION, sender);
        Self { template, secret, number, number_len, place: Place::NONE, frames }
    }

    fn short(
        version: Version,
        suite: Suite,
        number: u64,
        number_len: usize,
        frames: &'a [u8],
    ) -> Self {
        let secret = hex!("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b");
        let secret = Secret::new(suite, version, secret.to_vec().into());
        let template = template(version, PacketKind::OneRtt);
        Self { template, secret, number, number_len, place: Place::NONE, frames }
    }

    /// Sealing gives `packet`, and opening `packet` gives the frames.
    fn check(self, packet: &[u8]) {
        let id = PacketId { space: 0, number: self.number };
        let (mut buf, mut records) = ([0xff; 1500], Vec::new());
        let mut builder =
            PacketBuilder::new(&mut buf, &self.template, id, self.number_len, &mut records);
        assert!(builder.push_passive(&Raw(self.frames)));
        let len = builder.seal_naming(self.place, &self.secret.keys(), None);
        assert_eq!(buf[..len], *packet);

        let at = match self.template.kind {
            PacketKind::OneRtt => 1,
            _ => LongHeader::decode(packet).unwrap().number_offset,
        };
        let keys: ReadKeys = self.secret.keys();
        let extended = self.template.version.extends_header(self.template.kind);
        let unmasked = numbering::unmask(&keys.header, &mut buf[..len], at, extended).unwrap();
        assert_eq!(unmasked.number.expand(self.number - 1), self.number);
        let place = unmasked.hint.map_or((0, 0), |(stream, offset)| (stream.0, offset.expand(0)));
        assert_eq!(place, (self.place.stream, self.place.offset));
        let (header, payload) = buf[..len].split_at_mut(unmasked.header_len);
        assert_eq!(Sealed { id, header, payload }.open(&keys.packet).unwrap().frames, self.frames);
    }
}

fn template(version: Version, kind: PacketKind) -> HeaderTemplate<'static> {
    HeaderTemplate { version, kind, destination: &[], source: &[], token: &[], flags: FIXED_BIT }
}

#[test]
fn rfc_9001_client_initial() {
    let mut frames = CLIENT_FRAMES.to_vec();
    frames.resize(1162, 0);
    Vector::initial(Side::Client, 2, 4, &frames).check(CLIENT_INITIAL);
}

#[test]
fn rfc_9001_server_initial() {
    Vector::initial(Side::Server, 1, 2, SERVER_FRAMES).check(SERVER_INITIAL);
}

#[test]
fn rfc_9001_and_rfc_9369_chacha20_short_header() {
    let ping = |version| Vector::short(version, Suite::ChaCha20Poly1305, 654_360_564, 3, &[1]);
    ping(Version::V1).check(&hex!("4cfe4189655e5cd55c41f69080575d7999c25a5bfb"));
    ping(Version::V2).check(&hex!("5558b1c60ae7b6b932bc27d786f4bc2bb20f2162ba"));
}

#[test]
fn vreverso_stream_packet() {
    let frames = hex!("68656c6c6f 0015 000445c2 10 3c 04");
    let place = Place { stream: 4, offset: 70_000, offset_len: 3 };
    let vector =
        |suite| Vector { place, ..Vector::short(Version::Reverso, suite, 0x1234, 2, &frames) };
    vector(Suite::Aes128Gcm)
        .check(&hex!("4ac29cedbbbc536ef4de79d23be6483a286c972c27c4364d55a1d611b076494378c46838f4"));
    vector(Suite::ChaCha20Poly1305)
        .check(&hex!("431cd9ca2615b7cb05ce4757b3aa498b41f2e5e00db27166daefb0cd1b30666d8beff24c14"));
}

#[test]
fn vreverso_smallest_packet() {
    Vector::short(Version::Reverso, Suite::Aes128Gcm, 5, 1, &hex!("04 0000000000000000"))
        .check(&hex!("4ebea6771da768dac1c9b61aedc284735e681b687843d8e608cbcbfb0c"));
}
