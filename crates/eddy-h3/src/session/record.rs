//! What a session tells its connection's observer, for logs.

use eddy_core::{Connection as Quic, StreamId};
use http::{HeaderMap, request, response};

use crate::{ConnectProtocol, Part};

/// What [`Observer::observe_application`](eddy_core::observe::Observer::observe_application) gets
/// from a session.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// Whether this end has sent it, rather than read it.
    pub is_sent: bool,
    /// What it is.
    pub item: Item,
}

/// The subject of a [`Record`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// An end's settings, each with its ID.
    Settings(Vec<(u64, u64)>),
    /// A head or trailers: the names and values, with the pseudo-header fields and any credentials.
    Fields(StreamId, Vec<(String, Vec<u8>)>),
    /// So many bytes of content, as the application has written or read them.
    Data(StreamId, usize),
}

fn fields<'a>(
    id: StreamId,
    pseudo: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    headers: &'a HeaderMap,
) -> Item {
    let pseudo = pseudo.into_iter().filter_map(|(name, value)| Some((name, value?.as_bytes())));
    let all = pseudo.chain(headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())));
    Item::Fields(id, all.map(|(name, value)| (name.into(), value.into())).collect())
}

impl Item {
    pub(super) fn request(id: StreamId, head: &request::Parts) -> Self {
        let pseudo = [
            (":method", Some(head.method.as_str())),
            (":protocol", ConnectProtocol::of(head).map(ConnectProtocol::as_str)),
            (":scheme", head.uri.scheme_str()),
            (":authority", head.uri.authority().map(|it| it.as_str())),
            (":path", head.uri.path_and_query().map(|it| it.as_str())),
        ];
        fields(id, pseudo, &head.headers)
    }

    pub(super) fn response(id: StreamId, head: &response::Parts) -> Self {
        fields(id, [(":status", Some(head.status.as_str()))], &head.headers)
    }

    pub(super) fn trailers(id: StreamId, trailers: &HeaderMap) -> Self {
        fields(id, [], trailers)
    }

    pub(super) fn of(id: StreamId, part: &Part) -> Self {
        match part {
            Part::Request(head) => Self::request(id, head),
            Part::Interim(head) | Part::Response(head) => Self::response(id, head),
            Part::Data(data) => Self::Data(id, data.len()),
            Part::Trailers(trailers) => Self::trailers(id, trailers),
        }
    }
}

#[inline]
pub(super) fn sent(quic: &mut Quic, item: impl FnOnce() -> Item) {
    quic.observe(|| Record { is_sent: true, item: item() });
}

#[inline]
pub(super) fn received(quic: &mut Quic, item: impl FnOnce() -> Item) {
    quic.observe(|| Record { is_sent: false, item: item() });
}
