//! Values that are checked as they are read, so that an error carries their line.

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::document::nearest;

/// Implements serde and the schema for a type that is written as text, or as a bare number.
macro_rules! written_as_text {
    ($name:ident, $description:literal, fractions: $fractions:literal) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Scalar { fractions: $fractions })?.parse().map_err(D::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "description": $description })
            }
        }
    };
}

struct Scalar {
    fractions: bool,
}

impl serde::de::Visitor<'_> for Scalar {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or a number")
    }

    fn visit_str<E>(self, value: &str) -> Result<String, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_u64<E>(self, value: u64) -> Result<String, E> {
        Ok(value.to_string())
    }

    fn visit_f64<E: serde::de::Error>(self, value: f64) -> Result<String, E> {
        self.fractions
            .then(|| value.to_string())
            .ok_or_else(|| E::custom("put it in quotes, since 3.10 and 3.1 are one number"))
    }
}

/// A number of bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);
written_as_text!(Size, "Bytes, such as \"512MiB\" or \"1GB\"", fractions: true);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if (1..=1 << 50).contains(&size.0) => Ok(Self(size.0)),
            _ => Err(format!("`{text}` is not a size between 1B and 1PiB, such as \"512MiB\"")),
        }
    }
}

impl fmt::Display for Size {
    /// Exact, so that it reads back the same.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units =
            [(1 << 30, "GiB"), (1_000_000_000, "GB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
        let (bytes, unit) =
            units.into_iter().find(|(bytes, _)| self.0.is_multiple_of(*bytes)).unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

/// A length of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);
written_as_text!(Span, "A time, such as \"30s\" or \"5m\"; a bare number is seconds", fractions: true);

impl Span {
    const MAX: Duration = Duration::from_secs(365 * 24 * 3600);

    /// What a timeout of "none" stands for.
    pub const UNLIMITED: Self = Self(Self::MAX);

    /// Reads a time, or "none".
    pub fn parse_timeout(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") { Ok(Self::UNLIMITED) } else { text.parse() }
    }

    pub fn to_timeout_text(self) -> String {
        if self == Self::UNLIMITED { "none".into() } else { self.to_string() }
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = match text.trim().parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // humantime would read "5M" as five months.
            Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        };
        span.filter(|span| (Duration::from_millis(1)..=Self::MAX).contains(span))
            // Whole milliseconds, so that it prints exactly.
            .map(|span| Self(Duration::from_millis(span.as_millis() as u64)))
            .ok_or_else(|| format!("`{text}` is not a time between 1ms and a year, such as \"30s\""))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.subsec_millis() {
            0 => write!(f, "{}s", self.0.as_secs()),
            _ => write!(f, "{}ms", self.0.as_millis()),
        }
    }
}

/// A [`Span`] that may be "none".
pub(super) mod timeout {
    use super::*;

    pub fn serialize<S: Serializer>(span: &Span, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&span.to_timeout_text())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
        Span::parse_timeout(&deserializer.deserialize_any(Scalar { fractions: true })?)
            .map_err(D::Error::custom)
    }
}

pub(super) mod optional_timeout {
    use super::*;

    pub fn serialize<S: Serializer>(span: &Option<Span>, serializer: S) -> Result<S::Ok, S::Error> {
        span.map(Span::to_timeout_text).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Span>, D::Error> {
        timeout::deserialize(deserializer).map(Some)
    }
}

/// The value of an environment variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnvValue(pub String);
written_as_text!(EnvValue, "The value of an environment variable", fractions: false);

impl FromStr for EnvValue {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('\0') {
            Err("a variable's value cannot hold a NUL character")
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl fmt::Display for EnvValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The name of an environment variable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct EnvName(pub String);

impl TryFrom<String> for EnvName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(format!("{name:?} is not the name of a variable"));
        }
        Ok(Self(name))
    }
}

/// An absolute path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
pub struct AbsolutePath(pub PathBuf);

impl TryFrom<PathBuf> for AbsolutePath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let text = path.to_string_lossy();
        if !path.is_absolute()
            || path.components().any(|part| part == Component::ParentDir)
            || text.contains('\0')
        {
            Err(format!("`{text}` must be a path that starts with / and has no `..`"))
        } else if text.contains('*') {
            Err(format!("`{text}` looks like a pattern; name each path in full"))
        } else {
            Ok(Self(path.components().collect()))
        }
    }
}

/// A number of cores, from 0.01.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Cores(pub f64);

impl TryFrom<f64> for Cores {
    type Error = String;

    fn try_from(cores: f64) -> Result<Self, String> {
        (0.01..=4096.0)
            .contains(&cores)
            .then_some(Self(cores))
            .ok_or_else(|| format!("{cores} is not between 0.01 and 4096 cores"))
    }
}

/// The name of a system call on x86_64 or aarch64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(rename = "Syscall")]
pub struct SyscallName(pub String);

impl TryFrom<String> for SyscallName {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let name = written.trim().to_lowercase();
        let known = || {
            let x86_64 = syscalls::x86_64::Sysno::iter().map(|call| call.name());
            x86_64.chain(syscalls::aarch64::Sysno::iter().map(|call| call.name()))
        };
        if !known().any(|call| call == name) {
            return Err(format!(
                "`{written}` is not a system call; the nearest is `{}`",
                nearest(&name, known())
            ));
        }
        Ok(Self(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_read_as_people_write_them_and_print_exactly() {
        for (text, bytes, shown) in [
            ("512MiB", 512 << 20, "512MiB"),
            (" 1 gib", 1 << 30, "1GiB"),
            ("1GB", 1_000_000_000, "1GB"),
            ("1001", 1001, "1001B"),
        ] {
            let size: Size = text.parse().unwrap();
            assert_eq!((size.0, size.to_string()), (bytes, shown.into()));
        }
        for (text, shown) in [("90", "90s"), ("0.25", "250ms"), ("5M", "300s"), ("1h 30m", "5400s")] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), shown);
        }
        for bad in ["0", "-1", "NaN", "1e30", "soon", ""] {
            assert!(bad.parse::<Size>().unwrap_err().contains("is not a size"), "{bad}");
            assert!(bad.parse::<Span>().unwrap_err().contains("is not a time"), "{bad}");
        }
    }

    #[test]
    fn any_size_or_time_prints_as_itself_and_both_have_bounds() {
        crate::property::cases(5000, |random| {
            let pieces = ["1", "0", "25", ".", ".0005", "e", " ", "-", "m", "s", "h", "k", "iB", "P", "é"];
            let text = crate::property::joined(random, &pieces, 5);
            text.parse().into_iter().for_each(|size: Size| assert_eq!(size.to_string().parse(), Ok(size)));
            text.parse().into_iter().for_each(|span: Span| assert_eq!(span.to_string().parse(), Ok(span)));
        });
        assert_eq!(
            ["1", "1PiB", "1125899906842625"].map(|text| text.parse::<Size>().is_ok()),
            [true, true, false]
        );
        let spans = ["999us", "1ms", "365d", "365d 1ms"];
        assert_eq!(spans.map(|text| text.parse::<Span>().is_ok()), [false, true, true, false]);
    }
}
