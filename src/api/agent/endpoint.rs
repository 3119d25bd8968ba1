//! An OpenAI-compatible endpoint: where it is, and one request to it with its retries.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::{Map, Value, json};

use super::completion::{Completion, tokens};
use super::key::ApiKey;
use super::report::Metrics;
use crate::config::{BaseUrl, Config};
use crate::engine::Progress;
use crate::error::{Context, Error, Result};
use crate::policy::Size;
use crate::upstream::{Web, clip, explain};

/// Where a key goes that comes with no URL, as with OpenAI's own clients.
const OPENAI: &str = "https://api.openai.com/v1";

const MAX_REPLY: Size = Size(1 << 20);
const MAX_QUOTE_BYTES: usize = 500;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct ModelEndpoint {
    web: Web,
    /// All that errors show of the URL, whose path or query may hold a key.
    origin: String,
    pub model: String,
    key: ApiKey,
    retries: u8,
    extra_body: Map<String, Value>,
}

/// Why one try failed.
struct FailedAttempt {
    what: String,
    retry: WhenToRetry,
}

enum WhenToRetry {
    Never,
    Soon,
    After(Duration),
}

impl ModelEndpoint {
    /// Reads the files anew, so that a new key needs no reload. Dials nothing.
    pub async fn open(config: Config) -> Result<Self> {
        let retries = config.agent.retries;
        let extra_body = config.agent.extra_body.0.clone();
        let (BaseUrl(mut url), model, key) = crate::blocking::blocking(move || choose(&config)).await?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{base}/chat/completions"));
        let headers =
            BTreeMap::from_iter(key.0.iter().map(|key| ("authorization".into(), format!("Bearer {key}"))));
        let web = Web::new(url.as_str(), &headers).await?;
        Ok(Self { web, origin: url.origin().ascii_serialization(), model, key, retries, extra_body })
    }

    pub async fn complete(
        &self,
        messages: &[Value],
        tools: &[Value],
        metrics: &mut Metrics,
        progress: &Progress,
    ) -> Result<Completion> {
        let mut body = json!({ "model": self.model, "messages": messages });
        for (name, value) in &self.extra_body {
            body[name] = value.clone();
        }
        // An empty list is an error to OpenAI.
        if !tools.is_empty() {
            body["tools"] = tools.into();
        }
        let body = Bytes::from(body.to_string());
        let mut retried = 0;
        loop {
            let FailedAttempt { what, retry } = match self.try_once(body.clone(), metrics).await {
                Ok(completion) => return Ok(completion),
                Err(fault) => fault,
            };
            let what = format!("the model's endpoint at {} {what}", self.origin);
            let pause = match retry {
                WhenToRetry::Never => return Err(Error::new(what)),
                WhenToRetry::After(pause) if pause > MAX_PAUSE => {
                    return Err(Error::new(format!("{what}; it asks for a wait of {} s", pause.as_secs())));
                }
                _ if retried == self.retries => {
                    return Err(Error::new(format!("{what} (tries: {})", u16::from(retried) + 1)));
                }
                WhenToRetry::After(pause) => pause,
                WhenToRetry::Soon => back_off(retried),
            };
            progress.say(format!("{what}; trying again in {:.1} s", pause.as_secs_f64()));
            tokio::time::sleep(pause).await;
            retried += 1;
        }
    }

    async fn try_once(&self, body: Bytes, metrics: &mut Metrics) -> Result<Completion, FailedAttempt> {
        metrics.model_requests_count += 1;
        let sent = self.web.post().header(CONTENT_TYPE, "application/json").body(body).send().await;
        let response = sent.map_err(FailedAttempt::of_connection)?;
        let status = response.status();
        let asked = retry_after(response.headers());
        let text = read_body(response).await?;
        let parsed = self.key.parse(&text);
        let quote = || {
            let reply = parsed.as_ref().ok();
            let message =
                reply.and_then(|reply| reply["error"]["message"].as_str().or(reply["error"].as_str()));
            let whole = || reply.map_or_else(|| self.key.conceal(&text), Value::to_string);
            let said = message.map_or_else(whole, String::from);
            clip(&said, MAX_QUOTE_BYTES).split_whitespace().collect::<Vec<_>>().join(" ")
        };
        if !status.is_success() {
            let has_code = |code: &str| parsed.as_ref().is_ok_and(|reply| reply["error"]["code"] == code);
            // OpenAI answers 429 for an account without credit too, which no wait mends.
            let is_spent = has_code("insufficient_quota");
            // Groq answers 400 when the model wrote a malformed call, which it seldom does twice.
            let may_pass = has_code("tool_use_failed")
                || status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
            let retry = if may_pass && !is_spent {
                asked.map_or(WhenToRetry::Soon, WhenToRetry::After)
            } else {
                WhenToRetry::Never
            };
            let what = format!("answered {status}: {}", quote());
            return Err(FailedAttempt { what: what.trim_end_matches(": ").into(), retry });
        }
        let malformed = |why: &str| FailedAttempt {
            what: format!("sent a malformed reply, as {why}: {}", quote()),
            retry: WhenToRetry::Soon,
        };
        let reply = parsed.as_ref().map_err(|_| malformed("it is not JSON"))?;
        // Those of a useless reply are paid for too.
        metrics.tokens_used = metrics.tokens_used.saturating_add(tokens(reply));
        if let Some(model) = reply["model"].as_str().filter(|model| !model.is_empty()) {
            metrics.model_name = clip(model, 200).into();
        }
        Completion::read(reply, metrics.model_requests_count, &self.key).map_err(malformed)
    }
}

/// The config's keys, or else the variables. Blocks.
fn choose(config: &Config) -> Result<(BaseUrl, String, ApiKey)> {
    let agent = &config.agent;
    let variables = config.variables()?;
    let variable =
        |name| variables.get(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    let unset = |what: &str, keys: &str, names: &str| {
        let file = config.file.as_ref().map_or("sandboxd.toml".into(), |file| file.display().to_string());
        Error::new(format!("the agent has no {what}")).hint(format!(
            "set {keys} under [agent] in {file}, or {names} in the engine's environment or `env_file`"
        ))
    };
    let key = match &agent.key_file {
        Some(file) => Some(crate::egress::read_secret(&file.0).cannot(|| "read `agent.key_file`")?),
        None => variable("OPENAI_API_KEY"),
    };
    let url = match (&agent.base_url, variable("OPENAI_BASE_URL").or_else(|| variable("OPENAI_API_BASE"))) {
        (Some(url), _) => url.clone(),
        (None, None) if key.is_none() => {
            let names = "OPENAI_BASE_URL, OPENAI_MODEL and OPENAI_API_KEY";
            return Err(unset("endpoint", "`base_url`, `model` and `key_file`", names));
        }
        (None, text) => BaseUrl::try_from(text.unwrap_or(OPENAI.into())).cannot(|| "use OPENAI_BASE_URL")?,
    };
    let model = agent.model.clone().or_else(|| variable("OPENAI_MODEL"));
    Ok((url, model.ok_or_else(|| unset("model", "`model`", "OPENAI_MODEL"))?, ApiKey(key)))
}

impl FailedAttempt {
    fn of_connection(error: reqwest::Error) -> Self {
        Self { what: format!("did not answer: {}", explain(&error.without_url())), retry: WhenToRetry::Soon }
    }
}

async fn read_body(mut response: Response) -> Result<String, FailedAttempt> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(FailedAttempt::of_connection)? {
        body.extend(chunk);
        if body.len() as u64 > MAX_REPLY.0 {
            return Err(FailedAttempt {
                what: format!("sent a reply of over {MAX_REPLY}"),
                retry: WhenToRetry::Never,
            });
        }
    }
    Ok(String::from_utf8_lossy(&body).into())
}

/// Seconds or a date (RFC 9110, 10.2.3).
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}

/// Doubles each time, less up to a quarter, so that requests that failed together do not return together.
fn back_off(retried: u8) -> Duration {
    let chance = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
    FIRST_PAUSE.saturating_mul(2u32.saturating_pow(retried.into())).min(MAX_PAUSE).mul_f64(1.0 - chance / 4.0)
}
