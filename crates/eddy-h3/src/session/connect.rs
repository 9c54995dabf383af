//! Whether an extended CONNECT request (RFC 9220) may be sent or served.

use std::time::Instant;

use eddy_core::{Connection as Quic, StreamId};
use http::request;

use super::{RequestError, Session};
use crate::settings::ENABLE_CONNECT_PROTOCOL;
use crate::webtransport::Draft;
use crate::{Code, ConnectProtocol, Error, capsule};

/// What an extended CONNECT request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Upgrade {
    WebTransport(Draft),
    Other,
}

impl Upgrade {
    pub(super) fn of(head: &request::Parts) -> Option<Self> {
        ConnectProtocol::of(head).map(|it| Draft::of(it).map_or(Self::Other, Self::WebTransport))
    }
}

const NO_WEBTRANSPORT: Error =
    Error::stream(Code::WT_REQUIREMENTS_NOT_MET, "WebTransport is not enabled on both ends");

/// Extended CONNECT. A request names its [`ConnectProtocol`] in its extensions.
impl Session {
    /// The newest version of WebTransport that both ends have.
    ///
    /// # Errors
    ///
    /// `Blocked` until [`Event::Settings`](super::Event::Settings), and `Unsendable` if there is none.
    pub fn webtransport_draft(&self, quic: &Quic) -> Result<Draft, RequestError> {
        self.await_settings(quic)?;
        let draft = Draft::ALL.into_iter().find(|&draft| self.shares(quic, draft));
        draft.ok_or(RequestError::Unsendable(NO_WEBTRANSPORT))
    }

    /// Checks a request for a tunnel, whose `head` a server has read, before the application
    /// decides on it.
    ///
    /// # Errors
    ///
    /// For WebTransport, `Blocked` until [`Event::Settings`](super::Event::Settings). After any other
    /// error the request is aborted. It is `Rejected` while the connection has another WebTransport
    /// session, since sessions have no flow control of their own (draft-ietf-webtrans-http3 §5.1).
    pub fn admit_tunnel(
        &mut self,
        quic: &mut Quic,
        now: Instant,
        id: StreamId,
        head: &request::Parts,
    ) -> Result<(), RequestError> {
        let upgrade = Upgrade::of(head).ok_or(RequestError::ClosedStream)?;
        let mut verdict = capsule::check_fields(&head.headers);
        if let Upgrade::WebTransport(draft) = upgrade {
            self.await_settings(quic)?;
            if self.webtransport_session().is_some_and(|other| other != id) {
                self.abort(quic, now, id, Code::H3_REQUEST_REJECTED);
                return Err(RequestError::Rejected);
            } else if !self.shares(quic, draft) {
                verdict = Err(Error::malformed(NO_WEBTRANSPORT.reason));
            }
        }
        match verdict {
            Ok(()) => self.begin_upgrade(id, upgrade),
            Err(error) => self.abort(quic, now, id, error.code),
        }
        verdict.map_err(RequestError::Protocol)
    }

    /// Checks that a client may ask for an `upgrade`.
    pub(super) fn check_upgrade(&self, quic: &Quic, upgrade: Upgrade) -> Result<(), RequestError> {
        self.await_settings(quic)?;
        let error = match upgrade {
            Upgrade::WebTransport(draft) if !self.shares(quic, draft) => NO_WEBTRANSPORT,
            Upgrade::WebTransport(_) if self.webtransport_session().is_some() => {
                Error::malformed("the connection has a WebTransport session already")
            }
            _ if self.peer_setting(ENABLE_CONNECT_PROTOCOL) != Some(1) => {
                Error::malformed("the server does not take extended CONNECT")
            }
            _ => return Ok(()),
        };
        Err(RequestError::Unsendable(error))
    }

    pub(super) fn begin_upgrade(&mut self, id: StreamId, upgrade: Upgrade) {
        self.requests.entry(id).and_modify(|request| request.upgrade = Some(upgrade));
        if let Upgrade::WebTransport(_) = upgrade {
            self.webtransport.latest_session = Some(id);
        }
    }

    fn await_settings(&self, quic: &Quic) -> Result<(), RequestError> {
        self.error(quic).map_or(Ok(()), Err)?;
        self.h3.control.settings.as_ref().map(drop).ok_or(RequestError::Blocked)
    }

    /// Whether both ends have all that this `draft` needs (draft-ietf-webtrans-http3 §3.1).
    fn shares(&self, quic: &Quic, draft: Draft) -> bool {
        self.offers_webtransport()
            && self.peer_setting(draft.setting()) == Some(1)
            && self.shares_datagrams()
            && quic.max_datagram_size().is_some()
            && (draft == Draft::Draft02 || quic.can_reset_reliably())
    }
}
