//! Kubernetes' libraries for IP addresses and CIDR ranges.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::digits;
use crate::{Outcome, Value};

pub(super) const NAMES: &[&str] = &[
    "cidr",
    "containsCIDR",
    "containsIP",
    "family",
    "ip",
    "ip.isCanonical",
    "isCIDR",
    "isGlobalUnicast",
    "isIP",
    "isLinkLocalMulticast",
    "isLinkLocalUnicast",
    "isLoopback",
    "isUnspecified",
    "masked",
    "prefixLength",
];

/// The address is as it was written, so it may have bits beyond the prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    address: IpAddr,
    prefix_length: u8,
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::{Bool, Int, Ip, String};
    Some(match (name, arguments) {
        ("ip", [String(text)]) => parse_ip(text).map(Ip),
        ("isIP", [String(text)]) => Ok(Bool(parse_ip(text).is_ok())),
        ("ip.isCanonical", [String(text)]) => {
            parse_ip(text).map(|address| Bool(address.to_string() == **text))
        }
        ("family", [Ip(address)]) => Ok(Int(if address.is_ipv4() { 4 } else { 6 })),
        (_, [Ip(address)]) => Ok(Bool(is_of_class(name, *address)?)),
        ("cidr", [String(text)]) => Cidr::parse(text).map(Value::Cidr),
        ("isCIDR", [String(text)]) => Ok(Bool(Cidr::parse(text).is_ok())),
        (_, [Value::Cidr(range), rest @ ..]) => return on_range(name, *range, rest),
        _ => return None,
    })
}

fn on_range(name: &str, range: Cidr, rest: &[Value]) -> Option<Outcome> {
    use Value::{Bool, Int, Ip, String};
    Some(match (name, rest) {
        ("ip", []) => Ok(Ip(range.address)),
        ("prefixLength", []) => Ok(Int(range.prefix_length.into())),
        ("masked", []) => Ok(Value::Cidr(range.masked())),
        ("containsIP", [Ip(address)]) => Ok(Bool(range.contains(*address))),
        ("containsIP", [String(text)]) => parse_ip(text).map(|own| Bool(range.contains(own))),
        ("containsCIDR", [Value::Cidr(other)]) => Ok(Bool(range.covers(*other))),
        ("containsCIDR", [String(text)]) => Cidr::parse(text).map(|own| Bool(range.covers(own))),
        _ => return None,
    })
}

/// Kubernetes refuses an IPv4 address in IPv6 form, since programs disagree on its family.
fn parse_ip(text: &str) -> Result<IpAddr, String> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.to_canonical() == address => Ok(address),
        _ => Err(format!("{text:?} is not an IP address")),
    }
}

fn is_of_class(name: &str, address: IpAddr) -> Option<bool> {
    let (is_link_local_unicast, is_link_local_multicast) = match address {
        IpAddr::V4(own) => (own.is_link_local(), own.octets().starts_with(&[224, 0, 0])),
        IpAddr::V6(own) => (own.is_unicast_link_local(), own.segments()[0] & 0xff0f == 0xff02),
    };
    Some(match name {
        "isUnspecified" => address.is_unspecified(),
        "isLoopback" => address.is_loopback(),
        "isLinkLocalUnicast" => is_link_local_unicast,
        "isLinkLocalMulticast" => is_link_local_multicast,
        "isGlobalUnicast" => {
            let is_for_many = address.is_multicast() || address == Ipv4Addr::BROADCAST;
            let is_local = address.is_loopback() || is_link_local_unicast;
            !(address.is_unspecified() || is_for_many || is_local)
        }
        _ => return None,
    })
}

fn bits_of(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

impl Cidr {
    fn parse(text: &str) -> Result<Self, String> {
        let malformed = || format!("{text:?} is not a CIDR range; write one like 10.0.0.0/8");
        let (address, length) = text.split_once('/').ok_or_else(malformed)?;
        let address = parse_ip(address).map_err(|_| malformed())?;
        let prefix_length: u8 = digits(length).ok_or_else(malformed)?;
        let has_leading_zero = length.len() > 1 && length.starts_with('0');
        if has_leading_zero || prefix_length > bits_of(address) {
            return Err(malformed());
        }
        Ok(Self { address, prefix_length })
    }

    fn masked(self) -> Self {
        let host_bits = bits_of(self.address).saturating_sub(self.prefix_length);
        let mask = u128::MAX.checked_shl(host_bits.into()).unwrap_or(0);
        let address = match self.address {
            IpAddr::V4(own) => Ipv4Addr::from_bits(own.to_bits() & mask as u32).into(),
            IpAddr::V6(own) => Ipv6Addr::from_bits(own.to_bits() & mask).into(),
        };
        Self { address, ..self }
    }

    fn contains(self, address: IpAddr) -> bool {
        Self { address, ..self }.masked() == self.masked()
    }

    fn covers(self, other: Self) -> bool {
        self.prefix_length <= other.prefix_length && self.contains(other.address)
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix_length)
    }
}
