//! `[agent]`: the model that answers requests in plain language, and the bounds on one request.

use std::num::{NonZeroU32, NonZeroUsize};

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::policy::{AbsolutePath, Span};

/// Read by every build, so that one config serves them all and the key's file is always hidden.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub struct Agent {
    /// An OpenAI-compatible endpoint, without `/chat/completions`. Default: `$OPENAI_BASE_URL`, `$OPENAI_API_BASE`,
    /// or OpenAI's own if there is a key.
    pub base_url: Option<BaseUrl>,
    /// The model's name. Without one, nothing is sent anywhere. Default: `$OPENAI_MODEL`.
    pub model: Option<String>,
    /// A file of one line, which is sent as a bearer token. Default: the value of `$OPENAI_API_KEY`.
    pub key_file: Option<AbsolutePath>,
    /// How many of the model's replies may call tools.
    pub max_rounds: NonZeroU32,
    /// For the whole request.
    pub timeout: Span,
    /// Further tries of one request to the endpoint.
    pub retries: u8,
    /// Requests at once for each caller. More are refused.
    pub max_concurrent: NonZeroUsize,
    /// A table of further keys for each request, other than `model`, `messages`, `tools` and `stream`.
    pub extra_body: ExtraBody,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            base_url: None,
            model: None,
            key_file: None,
            max_rounds: NonZeroU32::new(12).expect("not zero"),
            timeout: Span::seconds(10 * 60),
            retries: 4,
            max_concurrent: NonZeroUsize::new(4).expect("not zero"),
            extra_body: ExtraBody::default(),
        }
    }
}

/// Further keys for the body of each request.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>")]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub struct ExtraBody(pub Map<String, Value>);

impl TryFrom<Map<String, Value>> for ExtraBody {
    type Error = String;

    fn try_from(keys: Map<String, Value>) -> Result<Self, String> {
        match ["model", "messages", "tools", "stream"].into_iter().find(|own| keys.contains_key(*own)) {
            Some(own) => Err(format!("`{own}` is the agent's own key, and cannot be in `extra_body`")),
            None => Ok(Self(keys)),
        }
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub struct BaseUrl(#[schemars(with = "String")] pub Url);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("expected a URL that starts with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("expected a URL without a user or password; the key goes in `key_file`");
        }
        Ok(Self(url))
    }
}
