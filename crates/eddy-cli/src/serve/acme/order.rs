//! One order: the account, the http-01 challenge (RFC 8555 §8.3) and the certificate.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use eddy_http::{BoxError, Client, ClientOptions, Connector, Protocols};
use eddy_quic::tls::Identity;
use eddy_quic::{ClientConfig, rustls};
use futures_util::future::BoxFuture;
use http::Request;
use http_body_util::Limited;
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, Error, HttpClient,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::store::{AcmeStore, StoredAccount};

const ORDERS_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RESPONSE: usize = 1 << 20;
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(80));
/// RFC 8555 §6.7.
const UNKNOWN_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

/// The key authorization of each challenge under way, by its token.
#[derive(Clone, Debug, Default)]
pub(crate) struct Challenges(Arc<Mutex<HashMap<String, Weak<str>>>>);

impl Challenges {
    pub(crate) fn answer(&self, path: &str) -> Option<String> {
        let token = path.strip_prefix("/.well-known/acme-challenge/")?;
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Some(all.get(token)?.upgrade()?.to_string())
    }

    /// The challenge is answered for as long as the result is held.
    fn add(&self, token: &str, proof: &str) -> Arc<str> {
        let proof = Arc::from(proof);
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, it| it.strong_count() > 0);
        all.insert(token.into(), Arc::downgrade(&proof));
        proof
    }
}

pub(super) struct Authority {
    directory: String,
    tls: Arc<rustls::ClientConfig>,
    contacts: Vec<String>,
    pub(super) challenges: Challenges,
    orders: Semaphore,
    /// Held while an order begins, so that only one makes an account.
    account: tokio::sync::Mutex<()>,
}

struct Http(Client);

impl HttpClient for Http {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let (client, (mut head, body)) = (self.0.clone(), request.into_parts());
        // RFC 8555 §6.1
        head.headers.insert(
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("eddy/", env!("CARGO_PKG_VERSION"))),
        );
        Box::pin(async move {
            let response = client
                .send(Request::from_parts(head, body))
                .await
                .map_err(|it| Error::Other(it.into()))?;
            Ok(response.map(|body| Limited::new(body, MAX_RESPONSE)).into())
        })
    }
}

impl Authority {
    pub(super) fn new(directory: String, tls: rustls::ClientConfig, contacts: Vec<String>) -> Self {
        Self {
            directory,
            tls: tls.into(),
            contacts,
            challenges: Challenges::default(),
            orders: Semaphore::new(ORDERS_AT_ONCE),
            account: tokio::sync::Mutex::new(()),
        }
    }

    pub(super) async fn order(&self, name: &str, store: &AcmeStore) -> Result<Identity, BoxError> {
        let (_turn, account) = (self.orders.acquire().await?, self.account.lock().await);
        let begin = async {
            match self.begin(name, store.account()?, store).await {
                Err(error) if is_unknown_account(&error) => self.begin(name, None, store).await,
                begun => begun,
            }
        };
        let too_slow = "the authority is too slow";
        let order = timeout(TIMEOUT, begin).await.or(Err(too_slow))??;
        drop(account);
        timeout(2 * TIMEOUT, self.finish(name, order)).await.or(Err(too_slow))?
    }

    async fn finish(&self, name: &str, mut order: Order) -> Result<Identity, BoxError> {
        self.prove_control(&mut order).await?;
        // rcgen's own choice is P-384, which makes every handshake slower.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut request = rcgen::CertificateParams::new([name.to_owned()])?;
        request.distinguished_name = rcgen::DistinguishedName::new();
        order.finalize_csr(request.serialize_request(&key)?.der()).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        Ok(Identity::from_pem(chain.as_bytes(), key.serialize_pem().as_bytes())?)
    }

    /// Without an account, this makes one first.
    async fn begin(
        &self,
        name: &str,
        stored: Option<StoredAccount>,
        store: &AcmeStore,
    ) -> Result<Order, BoxError> {
        let mut options = ClientOptions::default();
        options.protocols = Protocols::Tcp;
        let client =
            Client::with_options(Connector::new(ClientConfig::new(self.tls.clone())), options);
        let builder = Account::builder_with_http(Box::new(Http(client)));
        let contact: &[_] = &Vec::from_iter(self.contacts.iter().map(String::as_str));
        let account = match stored {
            Some(stored) => {
                let account = builder.from_credentials(stored.credentials).await?;
                account.update_contacts(contact).await?;
                account
            }
            None => {
                let new = NewAccount {
                    contact,
                    terms_of_service_agreed: true,
                    only_return_existing: false,
                };
                let (account, credentials) =
                    builder.create(&new, self.directory.clone(), None).await?;
                store.save_account(credentials)?;
                account
            }
        };
        Ok(account.new_order(&NewOrder::new(&[Identifier::Dns(name.into())])).await?)
    }

    async fn prove_control(&self, order: &mut Order) -> Result<(), BoxError> {
        let mut authorizations = order.authorizations();
        let mut authorization =
            authorizations.next().await.ok_or("the order has no authorization")??;
        let _proof;
        if authorization.status == AuthorizationStatus::Pending {
            let mut challenge = authorization
                .challenge(ChallengeType::Http01)
                .ok_or("the authority does not offer http-01")?;
            _proof = self.challenges.add(&challenge.token, challenge.key_authorization().as_str());
            challenge.set_ready().await?;
        }
        let problem = match order.poll_ready(&POLLING).await {
            Ok(OrderStatus::Ready) => return Ok(()),
            Ok(_) => problem_of(order).await.unwrap_or("the authority has refused".into()),
            Err(error) => error.to_string(),
        };
        Err(format!("{problem}; the name must lead to this machine's port 80").into())
    }
}

async fn problem_of(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.as_ref()?.detail.clone())
}

fn is_unknown_account(error: &BoxError) -> bool {
    matches!(error.downcast_ref(), Some(Error::Api(it)) if it.r#type.as_deref() == Some(UNKNOWN_ACCOUNT))
}
