//! A policy's `[network]` table, and what it allows.

mod address;
mod host;
mod rule;
mod secret;
mod text;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::address::{Address, AddressRange, AddressVerdict};
pub use self::host::{Endpoint, HTTP_PORT, Host, Name, TLS_PORT};
pub use self::rule::Rule;
pub use self::secret::Secret;
use crate::error::{Error, Result};

/// What a run may reach over TCP. With no `allow`, it has no network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Destinations: `api.example.com`, `*.example.org:443`, `203.0.113.7:22`, `[2001:db8::7]:*`, or `*`
    /// for any public address. No port means 80 and 443.
    pub allow: Vec<Rule>,
    /// The addresses that are not public, but that a destination in `allow` may have: `10.20.0.0/16`.
    pub allow_private: Vec<AddressRange>,
    /// Addresses to use for these names in place of the host's resolver. A name still needs `allow`.
    pub hosts: BTreeMap<Name, Address>,
    /// Credentials that are put into requests on their way out. The code sees only placeholders.
    pub secrets: Vec<Secret>,
}

impl Network {
    /// Whether a run can reach anything, and so needs a relay.
    pub fn is_enabled(&self) -> bool {
        !self.allow.is_empty()
    }

    /// Checks what no single value shows. Call it after `extends` is merged.
    pub fn check(&self) -> Result<()> {
        if let Some(rule) = self.allow.iter().find(|rule| rule.is_loopback()) {
            return Err(Error::new(format!("`{rule}` in network.allow is the run's own loopback")).hint(
                "to reach the host's, allow a name such as `host.internal`, and set \
                 hosts = { \"host.internal\" = \"127.0.0.1\" } and allow_private = [\"127.0.0.1\"]",
            ));
        }
        for (index, Secret { env, host, file, from_env }) in self.secrets.iter().enumerate() {
            if file.is_some() == from_env.is_some() {
                return Err(Error::new(format!("the secret `{env}` needs one of `file` and `from_env`")));
            }
            if host.port == HTTP_PORT {
                return Err(Error::new(format!("the secret `{env}` is for `{host}`, a port without TLS"))
                    .hint("remove the port"));
            }
            if !self.allows(host) {
                return Err(Error::new(format!("the secret `{env}` is for `{host}`, which is not allowed"))
                    .hint(format!("add \"{host}\" to network.allow")));
            }
            if self.secrets[..index].iter().any(|earlier| earlier.env == *env && earlier.host == *host) {
                return Err(Error::new(format!("the secret `{env}` is given twice for `{host}`"))
                    .hint("remove one, or give it another `env`"));
            }
        }
        Ok(())
    }

    /// Whether `allow` covers this host and port. Its addresses must still pass [`Self::judge`].
    pub fn allows(&self, endpoint: &Endpoint) -> bool {
        self.allow.iter().any(|rule| rule.covers_host(&endpoint.host) && rule.covers_port(endpoint.port))
    }

    /// Whether `allow` covers this host on some port.
    pub fn allows_host(&self, host: &Host) -> bool {
        self.allow.iter().any(|rule| rule.covers_host(host))
    }

    /// Whether `allow` covers every host on this port.
    pub fn allows_any_host(&self, port: u16) -> bool {
        self.allow.iter().any(|rule| rule.covers_any_host() && rule.covers_port(port))
    }

    /// The host's address, where no resolver is needed to know it.
    pub fn fixed_address(&self, host: &Host) -> Option<IpAddr> {
        match host {
            Host::Ip(address) => Some(address.ip()),
            Host::Name(name) => self.hosts.get(name).map(|address| address.ip()),
        }
    }

    /// Whether `address` may be dialled from a machine whose own addresses are `own`.
    pub fn judge(&self, address: IpAddr, own: &[IpAddr]) -> AddressVerdict {
        address::judge(address, own, &self.allow_private)
    }

    /// Adds what `grant` names, unless it is already there.
    pub fn apply(&mut self, grant: &NetworkGrant) {
        self.allow.extend(grant.allow.clone().filter(|rule| !self.allow.contains(rule)));
        self.allow_private.extend(grant.allow_private.filter(|range| !self.allow_private.contains(range)));
    }
}

/// The narrowest addition to a policy that lifts a refusal. It displays as the lines to add.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkGrant {
    /// An entry for `allow`.
    pub allow: Option<Rule>,
    /// An entry for `allow_private`.
    pub allow_private: Option<AddressRange>,
}

impl fmt::Display for NetworkGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allow = self.allow.iter().map(|rule| format!("network.allow = [\"{rule}\"]"));
        let private = self.allow_private.iter().map(|range| format!("network.allow_private = [\"{range}\"]"));
        f.write_str(&allow.chain(private).collect::<Vec<_>>().join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: &str = r#"
        allow = ["API.example.test.", "*.example.test:8443", "db.test:5432"]
        allow_private = ["10.20.0.0/16"]
        hosts = { "DB.test" = "10.20.0.7" }
        [[secrets]]
        env = "API_KEY"
        host = "api.example.test"
        file = "/etc/key"
    "#;

    fn parse(text: &str) -> Network {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn a_table_survives_printing() {
        let network = parse(FULL);
        assert_eq!(network.check(), Ok(()));
        assert_eq!(network.fixed_address(&"db.test".parse().unwrap()), "10.20.0.7".parse().ok());
        assert_eq!(parse(&toml::to_string(&network).unwrap()), network);
        assert!(network.is_enabled());
        assert!(!parse("allow_private = ['10.0.0.0/8']").is_enabled());
    }

    #[test]
    fn an_error_points_at_its_value() {
        for (text, value, message) in [
            (
                "allow = [\n'a.test',\n'https://b.test/v1',\n]",
                "'https://b.test/v1'",
                "`https://b.test/v1` is a URL: write only its host, `b.test`",
            ),
            ("[hosts]\n'a.test' = 'b.test'", "'b.test'", "`b.test` is not an IP address"),
            ("[hosts]\n'10.0.0.1' = '::1'", "'10.0.0.1'", "`10.0.0.1` is an address, not a name"),
            (
                "[[secrets]]\nenv = 'A-B'",
                "'A-B'",
                "`A-B` is not a variable's name: use letters, digits and `_`, with no digit first",
            ),
            ("[[secrets]]\nfile = 'key'", "'key'", "`key` is a relative path: start it with `/`"),
            ("[[secrets]]\nhost = '*.a.test'", "'*.a.test'", "`*.a.test` is a wildcard: name one host"),
        ] {
            let error = toml::from_str::<Network>(text).unwrap_err();
            assert_eq!((&text[error.span().unwrap()], error.message()), (value, message));
        }
    }

    #[test]
    fn check_finds_entries_that_cannot_work() {
        let secret = |host| format!("[[secrets]]\nenv = 'K'\nfile = '/k'\nhost = '{host}'\n");
        let check = |rest: String| {
            parse(&format!("allow = ['a.test', 'b.test']\n{rest}")).check().map_err(|error| error.message)
        };
        assert_eq!(check(secret("a.test") + &secret("b.test")), Ok(()));
        for (rest, message) in [
            (secret("c.test"), "the secret `K` is for `c.test:443`, which is not allowed"),
            (secret("a.test:8443"), "the secret `K` is for `a.test:8443`, which is not allowed"),
            (secret("a.test:80"), "the secret `K` is for `a.test:80`, a port without TLS"),
            (secret("a.test").repeat(2), "the secret `K` is given twice for `a.test:443`"),
        ] {
            assert_eq!(check(rest), Err(message.into()));
        }
        for rule in ["localhost:5432", "127.0.0.1", "[::1]:22"] {
            let error = parse(&format!("allow = ['{rule}']")).check().unwrap_err();
            assert_eq!(error.message, format!("`{rule}` in network.allow is the run's own loopback"));
        }
    }

    #[test]
    fn a_grant_is_applied_once() {
        let grant =
            NetworkGrant { allow: "10.0.0.1:22".parse().ok(), allow_private: "10.0.0.1".parse().ok() };
        assert_eq!(
            grant.to_string(),
            r#"network.allow = ["10.0.0.1:22"] and network.allow_private = ["10.0.0.1"]"#
        );
        let mut network = Network::default();
        network.apply(&grant);
        network.apply(&grant);
        assert_eq!(network, parse("allow = ['10.0.0.1:22']\nallow_private = ['10.0.0.1']"));
    }

    #[test]
    fn the_schema_describes_entries_as_strings() {
        let schema = schemars::schema_for!(Network).to_value();
        assert_eq!(schema["properties"]["allow"]["items"]["type"], "string");
        assert_eq!(schema["additionalProperties"], false);
    }
}
