//! HTTP requests. Redirects are followed here, so that the token goes to the hub and nowhere else.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{Error, Hub, Result};

const MOST_REDIRECTS: usize = 10;
/// Short, because a cached model starts only once the hub has answered or been given up on.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Client {
    agent: Agent,
    endpoint: String,
    origin: Origin,
    authorization: Option<HeaderValue>,
}

/// A successful response, and where it came from in the end.
pub struct Reply {
    pub response: Response<Body>,
    pub url: Uri,
}

#[derive(PartialEq)]
struct Origin {
    secure: bool,
    host: String,
    port: u16,
}

impl Origin {
    fn of(url: &Uri) -> Option<Self> {
        let (secure, port) = match url.scheme_str()? {
            "https" => (true, 443),
            "http" => (false, 80),
            _ => return None,
        };
        Some(Self { secure, host: url.host()?.to_ascii_lowercase(), port: url.port_u16().unwrap_or(port) })
    }
}

impl Client {
    pub fn new(hub: &Hub) -> Result<Self> {
        let endpoint = hub.endpoint.clone();
        let origin = endpoint.parse().ok().as_ref().and_then(Origin::of).ok_or_else(|| {
            Error::Setting(format!("the hub's address (HF_ENDPOINT) is {endpoint:?}, not an http:// or https:// URL"))
        })?;
        let bad_token = |_| Error::Setting("the token (HF_TOKEN) has a character that no token has".into());
        let authorization = hub.token.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let authorization = authorization.transpose().map_err(bad_token)?;

        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the provider with it is a large C build")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(crypto);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("neap/", env!("CARGO_PKG_VERSION")))
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(hub.timeout))
            .timeout_per_write(Some(hub.timeout));
        Ok(Self { agent: config.build().into(), endpoint, origin, authorization })
    }

    /// The hub's URL with these path segments, each of which is escaped.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> String {
        let path = segments.into_iter().map(|segment| format!("/{}", utf8_percent_encode(segment, RESERVED)));
        self.endpoint.clone() + &path.collect::<String>()
    }

    /// Asks for `url` from byte `offset` on. `what` names it in errors, which never show a URL: it may be signed.
    pub fn get(&self, url: &str, offset: u64, what: &str) -> Result<Reply> {
        let mut location = url.to_owned();
        let mut is_at_hub = true;
        for _ in 0..=MOST_REDIRECTS {
            let url: Uri = location.parse().map_err(|_| Error::answer(what, "it leads to an invalid URL"))?;
            let origin = Origin::of(&url).ok_or_else(|| Error::answer(what, "it leads to a URL that isn't HTTP"))?;
            if self.origin.secure && !origin.secure {
                return Err(Error::answer(what, format!("it leads from HTTPS to plain HTTP at {}", origin.host)));
            }
            // Once left, the hub is not trusted again: the other host would be choosing what the token is used for.
            is_at_hub &= origin == self.origin;

            let mut request = self.agent.get(&url).header("Accept-Encoding", "identity");
            if offset > 0 {
                request = request.header("Range", format!("bytes={offset}-"));
            }
            if let Some(authorization) = self.authorization.as_ref().filter(|_| is_at_hub) {
                request = request.header("Authorization", authorization);
            }
            let response = request.call().map_err(|cause| network_error(&url, what, cause))?;
            let reply = Reply { response, url };
            match (reply.response.status().as_u16(), reply.header("location")) {
                (200 | 206, _) => return Ok(reply),
                (301..=303 | 307 | 308, Some(next)) => location = reply.resolve(next),
                (status @ (408 | 429 | 500..), _) => return Err(reply.failed(what, format!("HTTP {status}"))),
                (status, _) => {
                    let advice = self.advice(status, reply.header("x-error-code"));
                    return Err(Error::Refused { what: what.into(), host: origin.host, status, advice });
                }
            }
        }
        Err(Error::answer(what, format!("it redirects more than {MOST_REDIRECTS} times")))
    }

    fn advice(&self, status: u16, code: Option<&str>) -> &'static str {
        match (status, code, &self.authorization) {
            (_, Some("GatedRepo"), _) => "it is gated, so accept its terms on its page and set HF_TOKEN",
            (_, Some("RevisionNotFound"), _) => "it has no such branch, tag or commit",
            (401 | 403 | 404, _, None) => "check the name, and set HF_TOKEN if it is private or gated",
            (401 | 403 | 404, _, Some(_)) => "check the name, and that the token (HF_TOKEN) is valid and may read it",
            _ => "check HF_ENDPOINT and any proxy",
        }
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    /// The URL that a link in this reply stands for.
    pub fn resolve(&self, link: &str) -> String {
        let scheme = self.url.scheme_str().unwrap_or_default();
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        let has_scheme = link.split(['/', '?']).next().is_some_and(|start| start.ends_with(':'));
        if has_scheme {
            link.to_owned()
        } else if link.starts_with("//") {
            format!("{scheme}:{link}")
        } else if link.starts_with('/') {
            format!("{scheme}://{authority}{link}")
        } else {
            let folder = self.url.path().rsplit_once('/').map_or("", |(folder, _)| folder);
            format!("{scheme}://{authority}{folder}/{link}")
        }
    }

    /// A fault in transfer, which may pass.
    pub fn failed(&self, what: &str, cause: impl ToString) -> Error {
        network_error(&self.url, what, cause)
    }
}

fn network_error(url: &Uri, what: &str, cause: impl ToString) -> Error {
    Error::Network { what: what.into(), host: url.host().unwrap_or_default().into(), cause: cause.to_string() }
}
