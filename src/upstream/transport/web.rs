//! A server at a URL.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;

use super::Bypass;
use super::sse::Sse;
use super::streamable::Streamable;
use crate::blocking::blocking;
use crate::error::{Context, Error, Result};

const MAX_REDIRECTS: usize = 5;

/// Web firewalls refuse a request that has none. One among the configured headers replaces it.
const USER_AGENT: &str = concat!("sandboxd/", env!("CARGO_PKG_VERSION"));

pub struct Web {
    client: Client,
    url: Url,
}

impl Web {
    pub async fn new(url: &str, headers: &BTreeMap<String, String>) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| Error::new("`url` must start with http:// or https://"))?;
        let mut sent = HeaderMap::new();
        for (name, value) in headers {
            let action = || format!("send the header `{name}`");
            let mut value = HeaderValue::from_str(value).cannot(action)?;
            value.set_sensitive(true);
            sent.insert(HeaderName::try_from(name).cannot(action)?, value);
        }
        let origin = url.origin();
        // The headers hold keys, which are for this origin alone.
        let redirects = Policy::custom(move |attempt| {
            let keeps_request = [307, 308].contains(&attempt.status().as_u16());
            if keeps_request && attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS
            {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            .default_headers(sent)
            .redirect(redirects)
            .retry(reqwest::retry::never())
            // Shorter than servers' usual 5 s, so that a call is not sent on a connection that is being closed.
            .pool_idle_timeout(std::time::Duration::from_secs(3));
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        let build = move || {
            builder.tls_backend_preconfigured(crate::egress::host_tls()?).build().cannot(|| "set up HTTP")
        };
        Ok(Self { client: blocking(build).await?, url })
    }

    #[cfg(feature = "http")]
    pub fn post(&self) -> reqwest::RequestBuilder {
        self.client.post(self.url.clone())
    }

    pub fn streamable(&self, bypass: &Bypass) -> StreamableHttpClientTransport<Streamable> {
        let config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str());
        StreamableHttpClientTransport::with_client(
            Streamable { client: self.client.clone(), bypass: bypass.clone() },
            config,
        )
    }

    pub async fn sse(&self, bypass: &Bypass) -> Result<Sse> {
        Sse::open(self.client.clone(), &self.url, bypass)
            .await
            .map_err(|error| Error::new(super::explain(&error)))
    }
}
