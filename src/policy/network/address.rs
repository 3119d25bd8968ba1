//! Which addresses may be dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::text::written_as_text;

const fn v4(octets: [u8; 4], bits: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::from_octets(octets), bits))
}

const fn v6(first: u16, second: u16, bits: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), bits))
}

/// No one host has these. Linux takes the unspecified addresses to mean loopback.
const NO_HOST: [IpNet; 5] =
    [v4([0, 0, 0, 0], 8), v4([224, 0, 0, 0], 4), v4([255; 4], 32), v6(0, 0, 128), v6(0xff00, 0, 8)];

/// All other IPv6 is private: loopback, link-local, unique local, IPv4-compatible, local NAT64.
const GLOBAL_V6: IpNet = v6(0x2000, 0, 3);

/// An IPv6-only host reaches the IPv4 internet through this prefix, so it cannot be refused whole.
const NAT64: IpNet = v6(0x64, 0xff9b, 96);

const PRIVATE: [IpNet; 18] = [
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10), // Carrier-grade NAT, and Alibaba's metadata service.
    v4([127, 0, 0, 0], 8),
    v4([168, 63, 129, 16], 32), // Azure's host agent, which has a public-looking address.
    v4([169, 254, 0, 0], 16),   // Link-local, and most clouds' metadata service.
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),   // Protocol assignments.
    v4([192, 0, 2, 0], 24),   // Documentation.
    v4([192, 88, 99, 0], 24), // 6to4 relays.
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),   // Benchmarking.
    v4([198, 51, 100, 0], 24), // Documentation.
    v4([203, 0, 113, 0], 24),  // Documentation.
    v4([240, 0, 0, 0], 4),     // Reserved, and used inside some clouds.
    v6(0x2001, 0, 23),         // Protocol assignments, and Teredo, which tunnels to any IPv4 address.
    v6(0x2001, 0xdb8, 32),     // Documentation.
    v6(0x2002, 0, 16),         // 6to4, which tunnels to any IPv4 address.
    v6(0x3fff, 0, 20),         // Documentation.
];

/// Whether an address may be dialled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressVerdict {
    /// It is public, or `allow_private` lists it.
    Allowed,
    /// Only if `allow_private` listed this.
    Private(AddressRange),
    /// No policy allows it: it is unspecified, multicast or broadcast.
    Never,
}

pub(super) fn judge(address: IpAddr, own: &[IpAddr], allow_private: &[AddressRange]) -> AddressVerdict {
    let address = destination(address);
    let within = |nets: &[IpNet]| nets.iter().any(|net| net.contains(&address));
    if within(&NO_HOST) {
        return AddressVerdict::Never;
    }
    let is_private = within(&PRIVATE)
        || (address.is_ipv6() && !GLOBAL_V6.contains(&address))
        || own.iter().any(|&own| destination(own) == address);
    if is_private && !allow_private.iter().any(|range| range.0.contains(&address)) {
        return AddressVerdict::Private(AddressRange(address.into()));
    }
    AddressVerdict::Allowed
}

/// The IPv4 address that an IPv6 one only spells, or else the address itself.
fn destination(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(ip) if NAT64.contains(&address) => Ipv4Addr::from_bits(ip.to_bits() as u32).into(),
        _ => address.to_canonical(),
    }
}

/// An IP address, with IPv4-mapped IPv6 turned into IPv4.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(IpAddr);

impl Address {
    /// The address itself.
    pub fn ip(self) -> IpAddr {
        self.0
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        Self(ip.to_canonical())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<IpAddr>().map(Self::from).map_err(|_| format!("`{text}` is not an IP address"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An entry of `allow_private`: one address, or a CIDR range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AddressRange(IpNet);

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The address goes through std, which refuses leading zeros; they are octal to other programs.
        let net = match text.split_once('/') {
            Some((ip, bits)) => {
                ip.parse().ok().zip(bits.parse().ok()).and_then(|(ip, bits)| IpNet::new(ip, bits).ok())
            }
            None => text.parse::<IpAddr>().ok().map(IpNet::from),
        };
        let net = net.ok_or_else(|| format!("`{text}` is not an address or a range like `10.20.0.0/16`"))?;
        let ip = net.addr();
        let meant = destination(ip);
        if meant != ip {
            return Err(format!("`{text}` is IPv4 written as IPv6: write it with `{meant}`"));
        }
        if net != net.trunc() {
            return Err(format!("`{text}` is ambiguous: write `{ip}` or the range `{}`", net.trunc()));
        }
        Ok(Self(net))
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

written_as_text!(Address, AddressRange);

#[cfg(test)]
mod tests {
    use super::*;

    fn all<T: FromStr<Err: fmt::Debug>>(list: &str) -> Vec<T> {
        list.split_whitespace().map(|text| text.parse().unwrap()).collect()
    }

    fn private(text: &str) -> AddressVerdict {
        AddressVerdict::Private(text.parse().unwrap())
    }

    #[test]
    fn addresses_are_classed_up_to_the_edges_of_their_ranges() {
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
            168.63.129.17 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0
            198.17.255.255 198.20.0.0 223.255.255.255 2001:200:: 2003:: 2606:4700::1
            ::ffff:11.0.0.0 64:ff9b::11.0.0.0";
        for address in all(public) {
            assert_eq!(judge(address, &[], &[]), AddressVerdict::Allowed, "{address}");
        }
        let not_public = "10.0.0.0 10.255.255.255 100.64.0.0 100.100.100.200 100.127.255.255 127.0.0.1
            127.255.255.255 168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1
            192.88.99.1 192.168.255.255 198.19.255.255 198.51.100.1 203.0.113.1 240.0.0.0 255.255.255.254
            ::1 fe80::1 fec0::1 fc00:: fd00:ec2::254 100::1 64:ff9b:1::a00:1 2001::1 2001:db8::1 3fff::1";
        for text in not_public.split_whitespace() {
            assert_eq!(judge(text.parse().unwrap(), &[], &[]), private(text));
        }
        let no_host = "0.0.0.0 0.1.2.3 224.0.0.1 239.255.255.255 255.255.255.255 :: ff02::1 ::ffff:0.0.0.0";
        for address in all(no_host) {
            assert_eq!(judge(address, &[], &all("0.0.0.0/0 ::/0")), AddressVerdict::Never, "{address}");
        }
    }

    #[test]
    fn the_hosts_own_addresses_are_private() {
        let own = all("11.0.0.1 2003::1");
        for (address, verdict) in [
            ("11.0.0.1", private("11.0.0.1")),
            ("::ffff:11.0.0.1", private("11.0.0.1")),
            ("64:ff9b::11.0.0.1", private("11.0.0.1")),
            ("2003::1", private("2003::1")),
            ("11.0.0.2", AddressVerdict::Allowed),
        ] {
            assert_eq!(judge(address.parse().unwrap(), &own, &[]), verdict);
        }
    }

    #[test]
    fn allow_private_lifts_only_what_it_lists() {
        let listed = all("10.20.0.0/16 ::/0");
        for (address, verdict) in [
            ("10.20.255.255", AddressVerdict::Allowed),
            ("::ffff:10.20.0.7", AddressVerdict::Allowed),
            ("fd00::1", AddressVerdict::Allowed),
            ("10.21.0.0", private("10.21.0.0")),
            ("::ffff:127.0.0.1", private("127.0.0.1")),
        ] {
            assert_eq!(judge(address.parse().unwrap(), &[], &listed), verdict);
        }
    }

    #[test]
    fn no_ipv6_spelling_is_more_allowed_than_its_ipv4_address() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let ip = Ipv4Addr::from_bits(random.u32(..));
            let verdict = judge(ip.into(), &[], &[]);
            if ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_multicast() {
                assert_ne!(verdict, AddressVerdict::Allowed, "{ip}");
            }
            let bits = u128::from(ip.to_bits());
            let judge_v6 = |bits| judge(Ipv6Addr::from_bits(bits).into(), &[], &[]);
            let (mapped, nat64) = (0xffff << 32 | bits, 0x0064_ff9b << 96 | bits);
            assert_eq!([judge_v6(mapped), judge_v6(nat64)], [verdict; 2], "{ip}");
            let (compatible, translated) = (bits, 0xffff << 48 | bits);
            let six_to_four = 0x2002 << 112 | bits << 80 | random.u128(..1 << 80);
            let teredo = 0x2001 << 112 | u128::from(random.u64(..)) << 32 | u128::from(!ip.to_bits());
            for tunnel in [compatible, translated, six_to_four, teredo] {
                assert_ne!(judge_v6(tunnel), AddressVerdict::Allowed, "{}", Ipv6Addr::from_bits(tunnel));
            }
        }
    }

    #[test]
    fn the_range_in_a_verdict_lifts_it() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..10_000 {
            let v4 = Ipv4Addr::from_bits(random.u32(..));
            for address in [v4.to_ipv6_mapped(), Ipv6Addr::from_bits(random.u128(..))].map(IpAddr::V6) {
                match judge(address, &[address], &[]) {
                    AddressVerdict::Private(range) => {
                        assert_eq!(
                            judge(address, &[address], &all(&range.to_string())),
                            AddressVerdict::Allowed
                        );
                    }
                    verdict => assert_eq!(verdict, AddressVerdict::Never, "{address}"),
                }
            }
        }
    }

    #[test]
    fn a_doubtful_range_is_refused() {
        for (text, problem) in [
            ("10.0.0.7/8", "is ambiguous: write `10.0.0.7` or the range `10.0.0.0/8`"),
            ("::ffff:10.0.0.0/104", "is IPv4 written as IPv6: write it with `10.0.0.0`"),
            ("010.0.0.0/8", "is not an address or a range like `10.20.0.0/16`"),
            ("10.0.0.0/33", "is not an address or a range like `10.20.0.0/16`"),
            ("db.test", "is not an address or a range like `10.20.0.0/16`"),
        ] {
            assert_eq!(text.parse::<AddressRange>(), Err(format!("`{text}` {problem}")));
        }
    }
}
