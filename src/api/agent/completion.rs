//! Reads a chat completion, in the forms that compatible servers really send.

use serde_json::{Map, Value, json};

use super::key::ApiKey;

pub struct Completion {
    /// The model's message, fit to be sent back. Some servers need their own extra keys returned.
    pub message: Value,
    pub text: String,
    pub calls: Vec<RequestedCall>,
    /// Why the message is not all that the model had to say.
    pub cut_short: Option<&'static str>,
    /// How many tokens of the conversation the model was given, if the endpoint is Ollama.
    pub ollama_prompt_tokens: Option<u64>,
}

pub struct RequestedCall {
    pub id: String,
    pub name: String,
    /// Or what to tell the model of them.
    pub arguments: Result<Map<String, Value>, String>,
}

pub fn tokens(reply: &Value) -> u64 {
    let count = |name: &str| reply["usage"][name].as_u64();
    let parts =
        || count("prompt_tokens").unwrap_or(0).saturating_add(count("completion_tokens").unwrap_or(0));
    count("total_tokens").unwrap_or_else(parts)
}

impl Completion {
    /// `serial` sets this reply apart from the others, for calls that come without an id.
    pub fn read(reply: &Value, serial: u64, key: &ApiKey) -> Result<Self, &'static str> {
        let choice = &reply["choices"][0];
        let mut message = choice["message"].as_object().ok_or("it has no `choices[0].message`")?.clone();
        let (text, cut_short) =
            match (choice["message"]["refusal"].as_str(), choice["finish_reason"].as_str()) {
                (Some(refusal), _) if !refusal.is_empty() => (refusal.into(), Some("the model refused")),
                (_, reason) => {
                    let cut_short = match reason {
                        Some("length") => Some("the model's reply was cut off at its limit of tokens"),
                        Some("content_filter") => Some("the endpoint's content filter stopped the reply"),
                        _ => None,
                    };
                    (key.conceal(&text_of(&choice["message"]["content"])), cut_short)
                }
            };
        let mut calls = Vec::new();
        match message.get_mut("tool_calls") {
            None | Some(Value::Null) => {}
            Some(Value::Array(sent)) => {
                for (place, call) in sent.iter_mut().enumerate() {
                    calls.push(RequestedCall::read(call, format!("call_{serial}_{place}"), key)?);
                }
            }
            Some(_) => return Err("its `tool_calls` is not a list"),
        }
        if calls.is_empty() && text.trim().is_empty() && cut_short.is_none() {
            return Err("it has neither text nor a tool call");
        }
        message.retain(|name, value| !value.is_null() || name == "content");
        message.insert("role".into(), "assistant".into());
        let is_ollama = reply["system_fingerprint"] == "fp_ollama";
        let prompt_tokens = reply["usage"]["prompt_tokens"].as_u64().filter(|count| *count > 0);
        let ollama_prompt_tokens = if is_ollama { prompt_tokens } else { None };
        Ok(Self { message: message.into(), text: text.trim().into(), calls, cut_short, ollama_prompt_tokens })
    }
}

/// A string, or a list of parts.
fn text_of(content: &Value) -> String {
    let parts =
        || content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect();
    content.as_str().map_or_else(parts, String::from)
}

impl RequestedCall {
    /// Also mends `call`, since servers refuse a conversation that holds a broken one.
    fn read(call: &mut Value, spare_id: String, key: &ApiKey) -> Result<Self, &'static str> {
        let name = call["function"]["name"].as_str().ok_or("a tool call has no `function.name`")?.to_owned();
        let id = call["id"].as_str().filter(|id| !id.is_empty()).map_or(spare_id, String::from);
        let parsed = match call["function"]["arguments"].take() {
            Value::String(text) if text.trim().is_empty() => Ok(Value::Null),
            Value::String(text) => key.parse(&text),
            other => Ok(other),
        };
        let arguments = match parsed {
            Ok(Value::Object(arguments)) => Ok(arguments),
            Ok(Value::Null) => Ok(Map::new()),
            Ok(_) => Err("the arguments must be a JSON object".into()),
            Err(error) => Err(format!("the arguments are not valid JSON: {error}")),
        };
        call["id"] = json!(id);
        call["type"] = json!("function");
        call["function"]["arguments"] =
            arguments.as_ref().map_or("{}".into(), |arguments| json!(arguments).to_string()).into();
        Ok(Self { id, name, arguments })
    }
}
