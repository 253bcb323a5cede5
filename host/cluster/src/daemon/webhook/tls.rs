//! HTTPS with a certificate that can change between two connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONNECTION, HeaderValue};
use axum::middleware::map_response_with_state;
use axum::response::Response;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::net::TcpListener;
use tokio::sync::watch::Receiver;
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that it never writes to a closed one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The API server does not retry a call that crosses with a close, so a replica that stops first
/// waits this long for a call, and says in its answer that the connection ends.
const LAST_CALL: Duration = Duration::from_secs(3);

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the API client uses it too"
)]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Debug, Default)]
pub(super) struct Current(Mutex<Option<Arc<CertifiedKey>>>);

impl Current {
    /// From PEM. A key that is not the certificate's changes nothing.
    pub fn set(&self, chain: &str, key: &str) -> Result<(), String> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let chain = chain
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or("tls.crt holds no PEM certificate")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "tls.key holds no PEM key")?;
        let pair = CertifiedKey::from_der(chain, key, &provider())
            .map_err(|error| format!("tls.key does not go with tls.crt: {error}"))?;
        *self.0.lock() = Some(Arc::new(pair));
        Ok(())
    }

    pub fn expires(&self) -> Option<jiff::Timestamp> {
        let pair = self.0.lock().clone()?;
        let (_, own) = x509_parser::parse_x509_certificate(pair.cert.first()?).ok()?;
        jiff::Timestamp::from_second(own.validity().not_after.timestamp()).ok()
    }

    pub fn is_for(&self, host: &str) -> bool {
        let check = |pair: Arc<CertifiedKey>| {
            let own = ParsedCertificate::try_from(pair.cert.first()?).ok()?;
            rustls::client::verify_server_name(&own, &host.try_into().ok()?).ok()
        };
        self.0.lock().clone().and_then(check).is_some()
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }
}

pub(super) async fn serve(
    listener: TcpListener,
    current: Arc<Current>,
    router: Router,
    mut closing: Receiver<()>,
) -> io::Result<()> {
    let builder = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions();
    let config =
        builder.map_err(io::Error::other)?.with_no_client_auth().with_cert_resolver(current);
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let router = router.layer(map_response_with_state(closing.clone(), announce_close));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = closing.changed() => break,
        };
        let Ok((stream, _)) = accepted else {
            // Such as when there are no file descriptors left.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let (handshake, service) =
            (acceptor.accept(stream), TowerToHyperService::new(router.clone()));
        let mut closing = closing.clone();
        tokio::spawn(async move {
            match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
                Ok(Ok(stream)) => {
                    let mut http = http1::Builder::new();
                    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
                    let mut connection =
                        std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
                    let last_call = async {
                        closing.changed().await.ok();
                        tokio::time::sleep(LAST_CALL).await;
                    };
                    tokio::select! {
                        _ = &mut connection => return,
                        () = last_call => connection.as_mut().graceful_shutdown(),
                    }
                    connection.await.ok();
                }
                Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                Err(_) => {}
            }
        });
    }
    drop(listener);
    std::future::pending().await
}

async fn announce_close(State(closing): State<Receiver<()>>, mut response: Response) -> Response {
    if closing.has_changed().unwrap_or(true) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
