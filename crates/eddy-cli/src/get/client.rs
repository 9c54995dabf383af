//! Sends the request that the flags describe.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use eddy_http::{ClientError, ClientOptions, Protocols, ResponseBody};
use http::{HeaderMap, Response, Version};
use tokio::time::{sleep, timeout};

use super::alt_svc::AltSvcFile;
use super::heads::HeadLog;
use super::request::Transfer;
use crate::client::links::Links;
use crate::client::settings::Settings;
use crate::client::{explain, quic};
use crate::failure::Failure;
use crate::terminal::warn;

/// Lets the other tasks of this thread send CONNECTION_CLOSE. Waiting for the answer would add a
/// round trip to every run, and RFC 9000 §10.2 does not ask it of a program that closes its socket.
const CLOSE_WAIT: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Client {
    http: eddy_http::Client,
    pub(super) links: Links,
    alt_svc: Option<AltSvcFile>,
    head_log: RefCell<Option<HeadLog>>,
    /// That of the last response.
    version: Cell<Option<Version>>,
    /// What the user has yet to be told if TCP makes a setting void.
    tcp_warning: Cell<Option<&'static str>>,
    /// The same if a request without content does.
    download_warning: RefCell<Option<String>>,
    /// Whether a plugin rules out the fallback to TCP.
    is_protected: bool,
}

impl Client {
    pub(super) fn new(
        settings: &Settings,
        mut options: ClientOptions,
        alt_svc: Option<PathBuf>,
        head_log: Option<HeadLog>,
    ) -> Result<Self, Failure> {
        let links = Links::default();
        options.on_connect({
            let links = links.clone();
            move |link| links.add(link)
        });
        // curl takes an empty name for a cache that lasts one run, which is the default here.
        let alt_svc = alt_svc.filter(|path| !path.as_os_str().is_empty());
        let alt_svc = alt_svc.map(|path| AltSvcFile::load(path, options.alt_svc.clone()));
        let connector = settings.connector(true)?;
        let (protects, may_fall_back) =
            (settings.network.plugins.protects_traffic()?, options.protocols == Protocols::Any);
        let tcp_warning = match protects {
            true => Some("this goes over TCP, where no plugin protects it"),
            false => (may_fall_back && settings.network.is_tuned()).then_some(
                "this goes over TCP, where QUIC's settings have no effect; --http3-only forbids that",
            ),
        };
        Ok(Self {
            tcp_warning: tcp_warning.into(),
            download_warning: quic::download_warning(&settings.network)?.into(),
            is_protected: protects && may_fall_back && !options.unprotected_fallback,
            http: eddy_http::Client::with_options(connector, options),
            links,
            alt_svc: alt_svc.transpose()?,
            head_log: head_log.into(),
            version: Cell::new(None),
        })
    }

    /// Sends the request, with some more `headers`.
    pub(super) async fn fetch(
        &self,
        transfer: &Transfer,
        headers: HeaderMap,
    ) -> Result<Response<ResponseBody>, Failure> {
        let response = transfer.send(&self.http, headers).await;
        let response = response.map_err(|error| self.no_response(transfer, &error))?;
        self.version.set(Some(response.version()));
        if response.version() != Version::HTTP_3 {
            self.tcp_warning.take().into_iter().for_each(warn);
        } else if !transfer.template.has_content() {
            self.download_warning.take().into_iter().for_each(warn);
        }
        if let Some(log) = &mut *self.head_log.borrow_mut() {
            log.write(&response)?;
        }
        Ok(response)
    }

    fn no_response(&self, transfer: &Transfer, error: &ClientError) -> Failure {
        let failure = transfer.with_stall(explain::no_response(&transfer.url, error));
        match error {
            ClientError::Connect(_, cause)
                if self.is_protected && cause.certificate_error().is_none() =>
            {
                failure.advise("a plugin protects only QUIC, so TCP needs --unprotected-fallback")
            }
            _ => failure,
        }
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
        let logged = self.head_log.into_inner().map_or(Ok(()), HeadLog::close);
        logged.and(self.alt_svc.map_or(Ok(()), AltSvcFile::save))
    }
}
