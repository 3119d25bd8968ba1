//! Reads a tool's arguments into its struct, in the forms that models really send.
//!
//! A field can be a `String`, a `bool`, a `Vec<String>`, a [`JsonText`], a [`WholeNumber`], any type that is read from
//! a string, or an `Option` of one of those. No argument is ever parsed into a tree.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use crate::error::{Error, Result};
use crate::json;
use crate::policy::{EnvName, EnvValue, Size};
use crate::protocol::Terms;

/// No tool has a tenth of this, and each takes more memory than its text.
const MAX_ARGUMENTS: usize = 256;

/// More than Linux passes to a program.
const MAX_LIST_ITEMS: usize = 1 << 18;

/// The size of an argument that is not among [`ArgumentRules::large`].
const MAX_NAME_BYTES: usize = 64 << 10;

/// A bare number is bytes, and less than this was surely meant as another unit.
const MIN_MEMORY: Size = Size(1 << 20);

/// How a tool's arguments are read, beyond what their struct says.
#[derive(Debug, Clone, Copy)]
pub struct ArgumentRules {
    /// The [`SharedArguments`] that are in its schema.
    pub shared: &'static [&'static str],
    /// Those that it also accepts, since models pass them to every tool.
    pub unlisted: &'static [&'static str],
    /// Those of `unlisted` whose value is not even read.
    pub ignored: &'static [&'static str],
    /// Its own arguments that carry data, and so may have any size.
    pub large: &'static [&'static str],
    /// Its own arguments that a model is not told of, which keeps the list of tools short.
    pub for_programs: &'static [&'static str],
}

impl ArgumentRules {
    /// For a tool that starts a run.
    pub const RUN: Self = Self { shared: &["timeout", "policy", "workspace"], ..Self::FILES };
    /// For one that runs the caller's code.
    pub const CODE: Self =
        Self { shared: &["timeout", "policy", "workspace", "memory", "cpu_time", "env"], ..Self::FILES };
    /// For a tool that works on a workspace's files.
    pub const FILES: Self =
        Self { shared: &["policy", "workspace"], unlisted: &[], ignored: &[], large: &[], for_programs: &[] };
    /// For any other tool that acts on one workspace.
    pub const WORKSPACE: Self = Self { unlisted: &["timeout"], ..Self::FILES };
    /// For a tool that needs no workspace.
    pub const NO_WORKSPACE: Self = Self { shared: &[], unlisted: Self::RUN.shared, ..Self::FILES };

    pub const fn with_large(self, large: &'static [&'static str]) -> Self {
        Self { large, ..self }
    }
}

/// The arguments that many tools have. What depends on the policies is added to the schema later.
#[derive(Deserialize, JsonSchema)]
pub struct SharedArguments {
    /// Seconds
    #[schemars(with = "Option<f64>")]
    timeout: Option<String>,
    policy: Option<String>,
    /// Name of the /workspace to use
    workspace: Option<String>,
    /// A lower limit, such as 256MiB
    memory: Option<String>,
    /// Seconds
    #[schemars(with = "Option<f64>")]
    cpu_time: Option<String>,
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    env: Option<JsonText>,
}

/// Any JSON, as its text. Some clients send an object as a string, which is unwrapped.
pub struct JsonText(pub String);

const JSON_TEXT: &str = "JsonText";

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextVisitor;
        impl Visitor<'_> for TextVisitor {
            type Value = JsonText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("JSON")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<JsonText, E> {
                self.visit_string(text.into())
            }

            fn visit_string<E: de::Error>(self, text: String) -> Result<JsonText, E> {
                Ok(JsonText(text))
            }
        }
        deserializer.deserialize_newtype_struct(JSON_TEXT, TextVisitor)
    }
}

/// An integer of at least `MIN`, which may come as a string or as `3.0`.
#[derive(JsonSchema)]
#[schemars(description = "")]
pub struct WholeNumber<const MIN: u64>(pub u64);

impl<'de, const MIN: u64> Deserialize<'de> for WholeNumber<MIN> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.trim_end_matches(".0").parse() {
            Ok(number) if number >= MIN => Ok(Self(number)),
            _ => Err(must_be(&format!("a whole number, {MIN} or more"))),
        }
    }
}

/// For a field's own reader: the error "`NAME` must be `expected`".
pub fn must_be<E: de::Error>(expected: &str) -> E {
    E::invalid_value(Unexpected::Other("something else"), &expected)
}

/// The error "`NAME` must be a, b or c".
pub fn must_be_one_of<'a, E: de::Error>(choices: impl Iterator<Item = &'a str>) -> E {
    match Vec::from_iter(choices).as_slice() {
        [others @ .., last] if !others.is_empty() => must_be(&format!("{} or {last}", others.join(", "))),
        only => must_be(&only.concat()),
    }
}

/// Reads a JSON object of arguments, flat or wrapped as `{"request": {...}}`.
pub fn read<T: DeserializeOwned>(given: &[u8], rules: ArgumentRules) -> Result<(T, Terms)> {
    let mut members = BTreeMap::new();
    if !given.is_empty() {
        // The lossy way is many times slower, even where it loses nothing.
        let text = str::from_utf8(given).map_or_else(|_| String::from_utf8_lossy(given), Into::into);
        add_members(&mut members, &text)?;
    }
    if let Some(request) = members.remove("request") {
        match &*json_text("request", request)? {
            "null" => {}
            wrapped if wrapped.starts_with('{') => add_members(&mut members, wrapped)?,
            _ => return Err(Error::new("`request` must be an object")),
        }
    }
    members.retain(|_, value| value != "null");

    let own = T::deserialize(StructReader { members: &mut members, rules })?;
    members.retain(|name, _| !rules.ignored.contains(&name.as_str()));
    let SharedArguments { timeout, policy, workspace, memory, cpu_time, env } =
        SharedArguments::deserialize(StructReader { members: &mut members, rules })?;
    let terms = Terms {
        policy,
        workspace,
        timeout: parse("timeout", timeout)?,
        memory: parse("memory", memory)?,
        cpu_time: parse("cpu_time", cpu_time)?,
        env: env.map_or_else(|| Ok(BTreeMap::new()), |env| variables(&env.0))?,
        ..Terms::default()
    };
    if terms.memory.is_some_and(|memory| memory < MIN_MEMORY) {
        return Err(Error::new(format!("`memory` is under {MIN_MEMORY}; give a unit, as in \"256MiB\"")));
    }
    Ok((own, terms))
}

fn parse<T: FromStr<Err = String>>(name: &str, text: Option<String>) -> Result<Option<T>> {
    text.map(|text| text.parse()).transpose().map_err(|why| Error::new(format!("`{name}`: {why}")))
}

fn variables(object: &str) -> Result<BTreeMap<EnvName, EnvValue>> {
    let mut members = BTreeMap::new();
    if object != "null" {
        let wrong = |_| Error::new(format!("`env` must be an object of at most {MAX_ARGUMENTS} variables"));
        add_members(&mut members, object).map_err(wrong)?;
    }
    let read = |(name, value): (String, String)| {
        let value = scalar(&format!("env.{name:.64}"), &value)?.parse::<EnvValue>()?;
        Ok((EnvName::try_from(name)?, value))
    };
    members.into_iter().map(read).collect()
}

fn add_members(members: &mut BTreeMap<String, String>, object: &str) -> Result<()> {
    let added = json::for_each_member(object, |name, value| {
        members.insert(name, value.to_owned());
        if members.len() > MAX_ARGUMENTS {
            return Err(serde_json::Error::custom(format!("there are over {MAX_ARGUMENTS}")));
        }
        Ok(())
    });
    added.map_err(|error| Error::new(format!("cannot read the arguments: {error}")))
}

#[derive(Debug)]
enum ArgumentError {
    /// What the argument must be. The reader of the struct adds its name.
    Expected(String),
    Complete(Error),
}

impl fmt::Display for ArgumentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expected(expected) => write!(f, "an argument must be {expected}"),
            Self::Complete(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ArgumentError {}

impl de::Error for ArgumentError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Complete(Error::new(message.to_string()))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::Expected(expected.to_string())
    }
}

impl From<Error> for ArgumentError {
    fn from(error: Error) -> Self {
        Self::Complete(error)
    }
}

impl From<ArgumentError> for Error {
    fn from(error: ArgumentError) -> Self {
        Self::new(error.to_string())
    }
}

/// Takes one struct's fields out of the members, each of which is JSON text.
struct StructReader<'a> {
    members: &'a mut BTreeMap<String, String>,
    rules: ArgumentRules,
}

impl StructReader<'_> {
    fn check_names_and_sizes(&self, fields: &[&str]) -> Result<()> {
        let known = [fields, self.rules.unlisted, self.rules.shared];
        for (name, value) in &*self.members {
            if !known.iter().any(|names| names.contains(&name.as_str())) {
                let known = known.concat().join(", ");
                return Err(Error::new(format!("unknown argument `{name:.64}`; this tool takes {known}")));
            }
            if value.len() > MAX_NAME_BYTES && !self.rules.large.contains(&name.as_str()) {
                return Err(Error::new(format!("`{name}` is longer than {} KiB", MAX_NAME_BYTES >> 10)));
            }
        }
        Ok(())
    }
}

impl<'de> Deserializer<'de> for StructReader<'_> {
    type Error = ArgumentError;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ArgumentError> {
        self.check_names_and_sizes(fields)?;
        visitor.visit_map(FieldsReader { members: self.members, fields })
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, ArgumentError> {
        Err(ArgumentError::custom("a tool's arguments must be a struct with named fields"))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Visits every field in the struct's order, given or not, so that the field's type decides whether it is required.
struct FieldsReader<'a> {
    members: &'a mut BTreeMap<String, String>,
    /// Those that are still to be read.
    fields: &'static [&'static str],
}

impl<'de> MapAccess<'de> for FieldsReader<'_> {
    type Error = ArgumentError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, ArgumentError> {
        self.fields.first().map(|name| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, ArgumentError> {
        let name = *self.fields.split_off_first().expect("serde asks for the key first");
        seed.deserialize(ValueReader { name, value: self.members.remove(name) }).map_err(
            |error| match error {
                ArgumentError::Expected(expected) => {
                    ArgumentError::custom(format!("`{name}` must be {expected}"))
                }
                complete => complete,
            },
        )
    }
}

struct ValueReader {
    name: &'static str,
    /// As JSON text, if it was given.
    value: Option<String>,
}

impl ValueReader {
    fn required(self) -> Result<String> {
        self.value.ok_or_else(|| Error::new(format!("`{}` is required", self.name)))
    }
}

impl<'de> Deserializer<'de> for ValueReader {
    type Error = ArgumentError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ArgumentError> {
        visitor.visit_string(scalar(self.name, &self.required()?)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ArgumentError> {
        match &self.value {
            Some(value) if !is_filler(self.name, value) => visitor.visit_some(self),
            _ => visitor.visit_none(),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ArgumentError> {
        match json_text(self.name, self.required()?).as_deref() {
            Ok("true") => visitor.visit_bool(true),
            Ok("false") => visitor.visit_bool(false),
            _ => Err(must_be("true or false")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ArgumentError> {
        visitor.visit_seq(SeqDeserializer::new(list(self.name, self.required()?)?.into_iter()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        type_name: &'static str,
        visitor: V,
    ) -> Result<V::Value, ArgumentError> {
        if type_name == JSON_TEXT {
            return visitor.visit_string(json_text(self.name, self.required()?)?);
        }
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// The value as JSON. Some clients send an object or a list as a string.
fn json_text(name: &str, value: String) -> Result<String> {
    if !value.starts_with('"') {
        return Ok(value);
    }
    let text = scalar(name, &value)?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok("null".into());
    }
    match json::checked(text) {
        Ok(inner) => Ok(inner.into()),
        Err(error) => Err(Error::new(format!("`{name}` is a string that is not valid JSON: {error}"))),
    }
}

fn list(name: &str, value: String) -> Result<Vec<String>> {
    let wrong = || Error::new(format!("`{name}` must be a list of strings"));
    let text = json_text(name, value).map_err(|_| wrong())?;
    if text == "null" {
        return Ok(Vec::new());
    }
    let items = json::first_items(&text, MAX_LIST_ITEMS + 1).map_err(|_| wrong())?;
    if items.len() > MAX_LIST_ITEMS {
        return Err(Error::new(format!("`{name}` has over {MAX_LIST_ITEMS} items; use `stdin` or a file")));
    }
    items.iter().map(|item| scalar(name, item)).collect()
}

/// Whether the value only stands for "none". Some APIs make a model give every optional argument.
fn is_filler(name: &str, value: &str) -> bool {
    let is_empty = |open, close| {
        let inner = value.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
        inner.is_some_and(|inner| inner.trim().is_empty())
    };
    let is_blank = value == "\"\"" || is_empty('[', ']') || is_empty('{', '}');
    let is_zero = |text: &str| text.parse() == Ok(0.0);
    match name {
        // An entry function may want any of them.
        "params" => false,
        "recursive" => {
            is_blank || is_zero(value) || json_text(name, value.into()).is_ok_and(|text| text == "null")
        }
        // A number is read as text, and "0" is a name or an input like any other.
        "stdin" | "session" | "workspace" | "path" | "cwd" => is_blank || value == "false",
        "timeout" | "memory" | "cpu_time" | "offset" | "length" | "start_line" | "end_line" => {
            is_blank || value == "false" || is_zero(value.trim_matches('"'))
        }
        _ => is_blank || value == "false" || is_zero(value),
    }
}

/// A string or a number, as text.
pub fn scalar(name: &str, value: &str) -> Result<String> {
    match value.as_bytes()[0] {
        b'"' => serde_json::from_str(value)
            .map_err(|error| Error::new(format!("`{name}` is not valid Unicode: {error}"))),
        b'-' | b'0'..=b'9' => Ok(value.into()),
        _ => Err(Error::new(format!("`{name}` must be text"))),
    }
}
