//! A standby hands the dashboard's calls on to the leader, which alone knows the queue and the holds.
//!
//! The leader writes its address on the Lease. Where berth has a certificate, that is its TLS port,
//! since a call carries the viewer's token.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, TRANSFER_ENCODING};
use axum::middleware::Next;
use axum::response::Response;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Shared, webhook};

/// On the Lease: its holder, a space, and that replica's URL.
const ADDRESS_ANNOTATION: &str = "berth.dev/holder-address";
/// A call that has it is never handed on again.
const RELAYED_HEADER: &str = "berth-relayed";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than the leader waits for the API server or a kubelet.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(250);

struct Connection {
    url: String,
    roots: String,
    client: kube::Client,
}

/// An identity is a host's name, an underscore and a random id.
fn host_of(identity: &str) -> Option<&str> {
    identity.rsplit_once('_').map(|(host, _)| host)
}

pub(super) struct Relay {
    identity: String,
    /// `https` if this replica has a certificate. It then sends no token in the clear.
    scheme: &'static str,
    /// `None` if this replica does not know how the others reach it.
    own_url: Option<String>,
    /// Another replica's URL, and until when it counts as leading without a further renewal.
    leader: Mutex<Option<(String, Instant)>>,
    connection: Mutex<Option<Connection>>,
}

impl Relay {
    pub fn new(
        identity: String,
        ip: Option<IpAddr>,
        plain: SocketAddr,
        tls: Option<SocketAddr>,
    ) -> Self {
        let (scheme, mut address) = tls.map_or(("http", plain), |own| ("https", own));
        if address.ip().is_unspecified() {
            address.set_ip(ip.unwrap_or(address.ip()));
        }
        let own_url = (!address.ip().is_unspecified()).then(|| format!("{scheme}://{address}"));
        Self { identity, scheme, own_url, leader: Mutex::default(), connection: Mutex::default() }
    }

    /// For a Lease that this replica is about to hold.
    pub fn advertise(&self, lease: &mut Lease) {
        *self.leader.lock() = None;
        if let Some(url) = &self.own_url {
            let annotations = lease.metadata.annotations.get_or_insert_default();
            annotations.insert(ADDRESS_ANNOTATION.into(), format!("{} {url}", self.identity));
        }
    }

    /// For a Lease that another replica holds. The address may be that of an earlier holder.
    pub fn follow(&self, holder: &str, lease: &Lease, until: Instant) {
        let advertised =
            lease.metadata.annotations.as_ref().and_then(|own| own.get(ADDRESS_ANNOTATION));
        let url = advertised.and_then(|own| own.strip_prefix(holder)?.strip_prefix(' '));
        let url = url.filter(|url| self.may_send_to(holder, url));
        *self.leader.lock() = url.map(|url| (url.into(), until));
    }

    /// The loopback address of another host would lead to some other program on this one.
    fn may_send_to(&self, holder: &str, url: &str) -> bool {
        let address = url.strip_prefix(self.scheme).and_then(|rest| rest.strip_prefix("://"));
        address.and_then(|own| own.parse::<SocketAddr>().ok()).is_some_and(|address| {
            !address.ip().is_loopback() || host_of(holder) == host_of(&self.identity)
        })
    }

    fn leader_url(&self) -> Option<String> {
        let leader = self.leader.lock().clone();
        leader.filter(|(_, until)| Instant::now() < *until).map(|(url, _)| url)
    }

    fn client_for(&self, shared: &Shared, url: &str) -> Option<kube::Client> {
        let roots = shared.state.lock().trusted_roots.clone();
        let mut known = self.connection.lock();
        if let Some(known) = known.as_ref().filter(|own| own.url == url && own.roots == roots) {
            return Some(known.client.clone());
        }
        let certificates = CertificateDer::pem_slice_iter(roots.as_bytes()).flatten();
        let mut config = kube::Config::new(url.parse().ok()?);
        config.root_cert = Some(certificates.map(|each| each.to_vec()).collect());
        config.tls_server_name = Some(webhook::certified_name(shared));
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIMEOUT), false);
        let client = kube::Client::try_from(config).ok()?;
        *known = Some(Connection { url: url.into(), roots, client: client.clone() });
        Some(client)
    }
}

/// Where the leader cannot be reached, this replica answers, and its page says so.
pub(super) async fn forward_to_leader(
    State(shared): State<Arc<Shared>>,
    request: Request,
    next: Next,
) -> Response {
    let is_for_the_leader = request.uri().path().starts_with(berth_dashboard::DATA_PATH)
        && !request.headers().contains_key(RELAYED_HEADER);
    if is_for_the_leader
        && let Some(call) = call_for_the_leader(&request)
        && let Some(response) = ask_the_leader(&shared, call).await
    {
        return response;
    }
    next.run(request).await
}

fn call_for_the_leader(request: &Request) -> Option<Request<kube::client::Body>> {
    let call = Request::get(request.uri().path_and_query()?.as_str());
    let call = call.header(AUTHORIZATION, request.headers().get(AUTHORIZATION)?);
    call.header(RELAYED_HEADER, "true").body(kube::client::Body::empty()).ok()
}

async fn ask_the_leader(shared: &Shared, call: Request<kube::client::Body>) -> Option<Response> {
    let url = shared.relay.leader_url()?;
    let client = shared.relay.client_for(shared, &url)?;
    let is_deposed = async {
        while shared.relay.leader_url().as_ref() == Some(&url) {
            tokio::time::sleep(POLL).await;
        }
    };
    let answer = tokio::select! {
        answer = tokio::time::timeout(ANSWER_TIMEOUT, client.send(call)) => answer.ok()?,
        () = is_deposed => return None,
    };
    let mut response =
        answer.inspect_err(|error| tracing::debug!("cannot reach the leader: {error}")).ok()?;
    for name in [CONNECTION, TRANSFER_ENCODING] {
        response.headers_mut().remove(name);
    }
    Some(response.map(Body::new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_neither_in_the_clear_nor_to_another_hosts_loopback() {
        let address = "127.0.0.1:1".parse().unwrap();
        let relay = Relay::new("here_1".into(), None, address, Some(address));
        for (holder, url, is_followed) in [
            ("there_2", "https://192.0.2.1:8443", true),
            ("there_2", "http://192.0.2.1:8080", false),
            ("there_2", "https://name.example:8443", false),
            ("there_2", "https://127.0.0.1:8443", false),
            ("here_2", "https://127.0.0.1:8443", true),
        ] {
            assert_eq!(relay.may_send_to(holder, url), is_followed, "{holder} {url}");
        }
    }
}
