//! The stand-in addresses that a run's DNS hands out, one for each name.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::policy::network::Name;

/// The part of a run's loopback that leads out. The rest of 127.0.0.0/8 is the run's own.
pub const STAND_INS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 64, 0, 0), 10);

pub(super) const MAX_NAMES: usize = 4096;
const FIRST: u32 = STAND_INS.addr().to_bits() + 1;

/// An address is never reused, since a program may keep it for as long as it likes.
#[derive(Default)]
pub(super) struct StandIns {
    names: Vec<Name>,
    addresses: HashMap<Name, Ipv4Addr>,
}

impl StandIns {
    /// `None` when the name is new and the table is full.
    pub(super) fn address(&mut self, name: &Name) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(name) && self.names.len() < MAX_NAMES {
            self.addresses.insert(name.clone(), Ipv4Addr::from_bits(FIRST + self.names.len() as u32));
            self.names.push(name.clone());
        }
        self.addresses.get(name).copied()
    }

    pub(super) fn name(&self, address: Ipv4Addr) -> Option<&Name> {
        self.names.get(address.to_bits().checked_sub(FIRST)? as usize)
    }
}
