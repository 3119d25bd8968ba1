//! An entry of `allow`.

use std::fmt;
use std::str::FromStr;

use super::host::{parse_port, split_port};
use super::text::written_as_text;
use super::{Endpoint, HTTP_PORT, Host, Name, TLS_PORT};

/// Some hosts on some ports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    One(Host),
    /// At any depth, but not the name itself.
    Below(Name),
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ports {
    Web,
    One(u16),
    Any,
}

impl Rule {
    pub(super) fn covers_host(&self, host: &Host) -> bool {
        match &self.hosts {
            Hosts::One(one) => one == host,
            Hosts::Below(parent) => matches!(host, Host::Name(name) if name.is_below(parent)),
            Hosts::Any => true,
        }
    }

    /// The same ports on those of its hosts that `other` has too, if there are any.
    #[cfg(feature = "http")]
    pub fn narrowed_to(&self, other: &Self) -> Option<Self> {
        let narrower =
            [(self, other), (other, self)].into_iter().find(|(outer, inner)| outer.covers_hosts_of(inner));
        narrower.map(|(_, inner)| Self { hosts: inner.hosts.clone(), ports: self.ports })
    }

    #[cfg(feature = "http")]
    fn covers_hosts_of(&self, other: &Self) -> bool {
        match (&self.hosts, &other.hosts) {
            (Hosts::Any, _) => true,
            (_, Hosts::One(host)) => self.covers_host(host),
            (Hosts::Below(parent), Hosts::Below(name)) => name == parent || name.is_below(parent),
            _ => false,
        }
    }

    pub(super) fn covers_any_host(&self) -> bool {
        self.hosts == Hosts::Any
    }

    pub(super) fn covers_port(&self, port: u16) -> bool {
        match self.ports {
            Ports::Web => matches!(port, HTTP_PORT | TLS_PORT),
            Ports::One(one) => one == port,
            Ports::Any => true,
        }
    }

    pub(super) fn is_loopback(&self) -> bool {
        match &self.hosts {
            Hosts::One(Host::Ip(address)) => address.ip().is_loopback(),
            Hosts::One(Host::Name(name)) | Hosts::Below(name) => name.is_localhost(),
            Hosts::Any => false,
        }
    }
}

/// The host on ports 80 and 443.
impl From<Host> for Rule {
    fn from(host: Host) -> Self {
        Self { hosts: Hosts::One(host), ports: Ports::Web }
    }
}

impl From<Endpoint> for Rule {
    fn from(Endpoint { host, port }: Endpoint) -> Self {
        Self { hosts: Hosts::One(host), ports: Ports::One(port) }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = split_port(text)?;
        let hosts = match host.strip_prefix("*.") {
            None if host == "*" => Hosts::Any,
            None if !host.contains('*') => Hosts::One(host.parse()?),
            Some(parent) if !parent.contains('*') => Hosts::Below(parent.parse()?),
            _ => return Err(format!("`{text}` has a misplaced `*`: write it first, as in `*.example.com`")),
        };
        let ports = match port {
            None => Ports::Web,
            Some("*") => Ports::Any,
            Some(port) => Ports::One(parse_port(port)?),
        };
        Ok(Self { hosts, ports })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => write!(f, "{host}")?,
            Hosts::Below(parent) => write!(f, "*.{parent}")?,
            Hosts::Any => f.write_str("*")?,
        }
        match self.ports {
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
            Ports::Any => f.write_str(":*"),
        }
    }
}

written_as_text!(Rule);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_what_it_names_and_no_more() {
        for (text, covered, not_covered) in [
            ("a.test", "a.test:80 A.test.:443", "a.test:22 b.a.test:443 aa.test:443 a.test.b:443"),
            ("a.test:22", "a.test:22", "a.test:80 a.test:443"),
            ("a.test:*", "a.test:1 a.test:65535", "b.test:1"),
            ("*.a.test", "b.a.test:443 c.b.a.test:80", "a.test:443 ba.test:443 b.a.test:22"),
            ("192.0.2.1:22", "192.0.2.1:22 [::ffff:192.0.2.1]:22", "192.0.2.2:22 [::192.0.2.1]:22"),
            ("[2001:db8::1]:22", "[2001:db8:0::1]:22", "[2001:db8::1:22]:443"),
            ("*", "a.test:443 192.0.2.1:80", "a.test:22"),
            ("*:22", "a.test:22", "a.test:443"),
            ("*:*", "a.test:1 [2001:db8::1]:9", ""),
        ] {
            let rule: Rule = text.parse().unwrap();
            assert_eq!(rule.to_string(), text);
            for (endpoints, expected) in [(covered, true), (not_covered, false)] {
                for endpoint in endpoints.split_whitespace() {
                    let Endpoint { host, port } = endpoint.parse().unwrap();
                    assert_eq!(
                        rule.covers_host(&host) && rule.covers_port(port),
                        expected,
                        "{text} {endpoint}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (text, message) in [
            ("http://me@a.test:81/x", "`http://me@a.test:81/x` is a URL: write only its host, `a.test:81`"),
            ("a.test/v1", "`a.test/v1` is a URL: write only its host, `a.test`"),
            ("10.0.0.0/8", "`10.0.0.0/8` is a range, which only allow_private takes: name each host"),
            ("*a.test", "`*a.test` has a misplaced `*`: write it first, as in `*.example.com`"),
            ("*.*.test", "`*.*.test` has a misplaced `*`: write it first, as in `*.example.com`"),
            ("bücher.test", "`bücher.test` is not ASCII: write its `xn--` form"),
            ("a.test:0", "`0` is not a port: use a number from 1 to 65535"),
            ("a.test:https", "`https` is not a port: use a number from 1 to 65535"),
            ("[a.test]:1", "`a.test` is not an IPv6 address"),
        ] {
            assert_eq!(text.parse::<Rule>(), Err(message.into()));
        }
    }

    #[test]
    fn whatever_parses_prints_as_itself() {
        let pieces =
            ["a", "B", "1", "0x", ".", ".", ":", "::", "*", "[", "]", "-", "1.2.3.4", "ffff", "/", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..7)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Ok(rule) = text.parse::<Rule>() {
                assert_eq!(rule.to_string().parse(), Ok(rule), "{text}");
                parsed += 1;
            }
        }
        assert!(parsed > 1000, "{parsed}");
    }
}
