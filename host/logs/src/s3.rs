//! Logs as the objects of a bucket.

use std::io::{self, Read};
use std::time::Duration;

use berth_objects::Time;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use ureq::http::{Response, StatusCode, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, SendBody};

use crate::{Entry, Storage};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Of a whole call, and of the signature of its URL.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct S3Settings {
    /// `BUCKET` or `BUCKET/PREFIX`.
    pub location: String,
    /// Amazon's, if none is given.
    pub endpoint: Option<String>,
    pub region: String,
}

pub(crate) struct S3 {
    bucket: Bucket,
    /// Empty, or with `/` at its end.
    prefix: String,
    credentials: Credentials,
    agent: Agent,
}

impl S3 {
    pub fn new(S3Settings { location, endpoint, region }: S3Settings) -> io::Result<Self> {
        let (name, prefix) = location.split_once('/').unwrap_or((&location, ""));
        if name.is_empty() {
            return Err(io::Error::other("name the bucket, as in s3://BUCKET/PREFIX"));
        }
        let prefix = match prefix.trim_matches('/') {
            "" => String::new(),
            folder => format!("{folder}/"),
        };
        let (endpoint, style) = match endpoint {
            Some(own) => (own, UrlStyle::Path),
            None => (format!("https://s3.{region}.amazonaws.com"), UrlStyle::VirtualHost),
        };
        let endpoint = endpoint.parse().map_err(io::Error::other)?;
        let bucket = Bucket::new(endpoint, style, name.to_owned(), region);
        let credentials = Credentials::from_env().ok_or_else(|| {
            io::Error::other("a bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to be set")
        })?;
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .http_status_as_error(false);
        let agent = config.build().into();
        Ok(Self { bucket: bucket.map_err(io::Error::other)?, prefix, credentials, agent })
    }

    fn object(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// No error shows the URL, whose signature is as good as a key.
    fn body_of(&self, answer: Result<Response<Body>, ureq::Error>) -> io::Result<Body> {
        let name = self.bucket.name();
        let answer = answer.map_err(|error| {
            let cause = error.to_string();
            let cause = cause.split('?').next().unwrap_or_default();
            io::Error::other(format!("cannot reach the bucket {name}: {cause}"))
        })?;
        let (kind, advice) = match answer.status() {
            status if status.is_success() => return Ok(answer.into_body()),
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(Body::builder().data([])),
            StatusCode::NOT_FOUND => (io::ErrorKind::NotFound, ""),
            StatusCode::FORBIDDEN => (io::ErrorKind::Other, "; check its credentials and region"),
            _ => (io::ErrorKind::Other, ""),
        };
        Err(io::Error::new(kind, format!("the bucket {name} answers {}{advice}", answer.status())))
    }
}

impl Storage for S3 {
    fn write(&self, key: &str, content: &mut dyn Read, bytes: u64) -> io::Result<()> {
        let url = self.bucket.put_object(Some(&self.credentials), &self.object(key)).sign(TIMEOUT);
        let request = self.agent.put(url.as_str()).header(header::CONTENT_LENGTH, bytes);
        self.body_of(request.send(SendBody::from_reader(content))).map(drop)
    }

    fn read_from(&self, key: &str, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let url = self.bucket.get_object(Some(&self.credentials), &self.object(key)).sign(TIMEOUT);
        let request =
            self.agent.get(url.as_str()).header(header::RANGE, format!("bytes={offset}-"));
        Ok(Box::new(self.body_of(request.call())?.into_reader()))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
        action.with_prefix(self.object(folder));
        let mut all = Vec::new();
        loop {
            let answer = self.agent.get(action.sign(TIMEOUT).as_str()).call();
            let text = self.body_of(answer)?.read_to_string().map_err(io::Error::other)?;
            let page = ListObjectsV2::parse_response(&text).map_err(io::Error::other)?;
            for object in page.contents {
                let key = object.key.strip_prefix(&self.prefix);
                let written_at = Time::of(&object.last_modified.into());
                if let Some((key, written_at)) = key.zip(written_at) {
                    all.push(Entry {
                        key: key.into(),
                        bytes: object.size.unwrap_or(0),
                        written_at,
                    });
                }
            }
            match page.next_continuation_token {
                Some(token) => action.with_continuation_token(token),
                None => return Ok(all),
            }
        }
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        let object = self.object(key);
        let url = self.bucket.delete_object(Some(&self.credentials), &object).sign(TIMEOUT);
        self.body_of(self.agent.delete(url.as_str()).call()).map(drop)
    }
}
