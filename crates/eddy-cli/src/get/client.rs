//! Sends the request that the flags describe.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{ClientError, Protocols, ResponseBody};
use http::{HeaderMap, Response, Version};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use super::alt_svc::AltSvcFile;
use super::heads::HeadLog;
use super::links::Links;
use super::request::Template;
use super::settings::Settings;
use super::terminal::warn;
use crate::client::explain;
use crate::client::url::Url;
use crate::failure::Failure;

/// Lets the other tasks of this thread send CONNECTION_CLOSE. Waiting for the answer would add a
/// round trip to every run, and RFC 9000 §10.2 does not ask it of a program that closes its socket.
const CLOSE_WAIT: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Client {
    http: eddy_http::Client,
    pub(super) template: Template,
    pub(super) links: Links,
    alt_svc: Option<AltSvcFile>,
    head_log: RefCell<Option<HeadLog>>,
    /// That of the last response.
    version: Cell<Option<Version>>,
    /// Whether the user has yet to be told if TCP makes a setting void.
    warn_of_tcp: Cell<bool>,
}

impl Client {
    pub(super) fn new(
        settings: &Settings,
        template: Template,
        head_log: Option<HeadLog>,
    ) -> Result<Self, Failure> {
        let (mut options, links) = (settings.options(), Links::default());
        options.max_redirects = template.max_redirects;
        options.on_connect({
            let links = links.clone();
            move |link| links.add(link)
        });
        // curl takes an empty name for a cache that lasts one run, which is the default here.
        let alt_svc = settings.alt_svc.clone().filter(|path| !path.as_os_str().is_empty());
        let alt_svc = alt_svc.map(|path| AltSvcFile::load(path, options.alt_svc.clone()));
        Ok(Self {
            warn_of_tcp: Cell::new(settings.tunes_quic() && options.protocols == Protocols::Any),
            http: eddy_http::Client::with_options(settings.connector()?, options),
            template,
            links,
            alt_svc: alt_svc.transpose()?,
            head_log: head_log.into(),
            version: Cell::new(None),
        })
    }

    /// Sends the request to `url`, with some more `headers`.
    pub(super) async fn fetch(
        &self,
        url: &Url,
        headers: HeaderMap,
    ) -> Result<Response<ResponseBody>, Failure> {
        let response = self.template.send(&self.http, url, headers).await;
        let response = response.map_err(|error| explain::no_response(url, &error))?;
        self.version.set(Some(response.version()));
        if response.version() != Version::HTTP_3 && self.warn_of_tcp.take() {
            warn(
                "QUIC did not get through, so its settings have no effect; --http3-only forbids TCP",
            );
        }
        if let Some(log) = &mut *self.head_log.borrow_mut() {
            log.write(&response)?;
        }
        Ok(response)
    }

    pub(super) fn last_version(&self) -> Option<Version> {
        self.version.get()
    }

    /// Ends the connections, and saves what was learnt.
    pub(super) async fn close(self) -> Result<(), Failure> {
        let close = async {
            self.links.close().await;
            self.http.close().await;
        };
        // TCP may still hold a part of an upload.
        match self.links.has_tcp() {
            true => close.await,
            // The sleep is for a handshake that has failed, which `close` does not know of.
            false => _ = tokio::join!(timeout(CLOSE_WAIT, close), sleep(CLOSE_WAIT)),
        }
        self.alt_svc.map_or(Ok(()), AltSvcFile::save)
    }
}

/// The next content of a response, or `None` at its end.
pub(super) async fn read(body: &mut ResponseBody) -> Result<Option<Bytes>, ClientError> {
    while let Some(frame) = body.frame().await.transpose()? {
        if let Ok(data) = frame.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}
