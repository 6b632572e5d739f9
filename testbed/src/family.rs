//! The versions of IP that clusters use, and their addresses. `TESTBED_NETWORK` is `ipv4` (the default), `ipv6` or `dual`.

use std::{
    env,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

/// The `kubernetes` Service. Listening on this very address does kube-proxy's job for it.
pub fn api_service() -> SocketAddr {
    (Family::first().api_service(), 443).into()
}

/// As `--service-cluster-ip-range` takes them.
pub fn service_ranges() -> String {
    Family::all().iter().map(|family| family.services()).collect::<Vec<_>>().join(",")
}

impl Family {
    /// The primary one comes first.
    pub fn all() -> &'static [Self] {
        match env::var("TESTBED_NETWORK").as_deref() {
            Err(_) | Ok("ipv4") => &[Self::V4],
            Ok("ipv6") => &[Self::V6],
            Ok("dual") => &[Self::V4, Self::V6],
            Ok(other) => panic!("TESTBED_NETWORK is {other:?}; choose from ipv4, ipv6 and dual"),
        }
    }

    pub fn first() -> Self {
        Self::all()[0]
    }

    /// On the bridge.
    pub fn host(self, number: u8) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::new(10, 200, 0, number).into(),
            Self::V6 => Ipv6Addr::new(0xfd00, 0x200, 0, 0, 0, 0, 0, number.into()).into(),
        }
    }

    pub fn bridge(self) -> IpAddr {
        self.host(1)
    }

    pub fn prefix(self) -> u8 {
        match self {
            Self::V4 => 24,
            Self::V6 => 64,
        }
    }

    pub fn api_service(self) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::new(10, 96, 0, 1).into(),
            Self::V6 => Ipv6Addr::new(0xfd00, 0x96, 0, 0, 0, 0, 0, 1).into(),
        }
    }

    pub fn services(self) -> &'static str {
        match self {
            Self::V4 => "10.96.0.0/24",
            Self::V6 => "fd00:96::/112",
        }
    }

    pub fn pods(self) -> &'static str {
        match self {
            Self::V4 => "10.201.0.0/16",
            Self::V6 => "fd00:201::/32",
        }
    }

    pub fn pods_of(self, node: u8) -> String {
        match self {
            Self::V4 => format!("10.201.{node}.0/24"),
            Self::V6 => format!("fd00:201:{node}::/64"),
        }
    }
}
