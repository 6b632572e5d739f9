//! Leading one TCP port's new connections to another, in nftables tables that the kernel deletes when their socket closes.
//!
//! ```text
//! input, last    tcp dport FROM, a SYN       delete @peers { saddr . sport }, jump admit
//!                tcp dport FROM              saddr . sport @peers, tcp dport set TO
//! admit          no probe, nor from itself   add @peers { saddr . sport }
//! output, first  tcp sport TO                daddr . dport @peers, tcp sport set FROM
//! ```
//!
//! This is not NAT, which a connection gets only once: kube-proxy has used that up for the node's own pods. And other
//! rules see only the usual port, so no firewall needs a change.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::OwnedFd;

use netlink_packet_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_netfilter::nftables::{
    Bitwise, ChainAttribute, ChainMessage, ChecksumType, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate,
    InetHookNumber, Lookup, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute, RuleMessage,
    SetAttribute, SetDescription, SetFlags, SetMessage, TableAttribute, TableFlags, TableMessage, Verdict,
    VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::probes::DIRECT_HOPS;
use super::procfs;
use crate::node::rehearsal::Route;

const PEERS: &str = "peers";
const ADMIT: &str = "admit";
const MOST_PEERS: u32 = 1 << 18;
/// After every firewall, and before connection tracking and its `raw` chains.
const LAST: i32 = i32::MAX - 1;
const FIRST: i32 = -500;

// The kernel's numbers.
const NFTABLES: u16 = 10;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
const TCP: u8 = 6;
const SOURCE_PORT: u32 = 0;
const DESTINATION_PORT: u32 = 2;
const TCP_FLAGS: u32 = 13;
const TCP_CHECKSUM: u32 = 16;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;
const ADD: u32 = 0;
const DELETE: u32 = 2;

/// Where a version of IP has things in its header.
struct Family {
    number: NetfilterProtoFamily,
    hops: u32,
    source: u32,
    destination: u32,
    length: u32,
    /// The one that follows an address.
    port_register: Register,
    /// By which `nft list` prints an address and a port.
    key_type: u32,
}

const V4: Family = Family {
    number: NetfilterProtoFamily::IPv4,
    hops: 8,
    source: 12,
    destination: 16,
    length: 4,
    port_register: Register::Reg32_01,
    key_type: (7 << 6) + 13,
};
const V6: Family = Family {
    number: NetfilterProtoFamily::IPv6,
    hops: 7,
    source: 8,
    destination: 24,
    length: 16,
    port_register: Register::Reg32_04,
    key_type: (8 << 6) + 13,
};

/// It ends when this is dropped, or with the process.
pub(super) struct Redirect {
    socket: OwnedFd,
    table: String,
    route: Route,
    families: Vec<&'static Family>,
    /// Where an API server calls itself from. It has a certificate and a token for that which no other server has.
    own: IpAddr,
}

impl Redirect {
    /// One that admits nothing yet.
    pub fn new(table: &str, route: &Route) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::NETFILTER))?;
        let (own, families) = match route.address {
            Some(address) => (address, vec![Family::of(address)]),
            None if UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() => (Ipv6Addr::LOCALHOST.into(), vec![&V4, &V6]),
            None => (Ipv4Addr::LOCALHOST.into(), vec![&V4]),
        };
        let redirect = Self { socket, table: table.into(), route: route.clone(), families, own };
        redirect.send(|family| redirect.tables(family))?;
        Ok(redirect)
    }

    /// Whether other programs call the server from the address that it calls itself from. Hardly any use `::1`.
    pub fn is_own_shared(&self) -> bool {
        self.own != Ipv6Addr::LOCALHOST
    }

    /// Whether a server is there that may call itself. Trying to bind its port could make its own try fail.
    pub fn is_server_listening(&self) -> bool {
        procfs::is_listening(self.route.from)
    }

    pub fn admit(&self, spares_own: bool) -> io::Result<()> {
        self.send(|family| {
            let mut rule = compare(NETWORK_HEADER, family.hops, Operator::NotEqual, vec![DIRECT_HOPS]);
            if spares_own && Family::of(self.own).number == family.number {
                rule.extend(compare(NETWORK_HEADER, family.source, Operator::NotEqual, octets(self.own)));
            }
            // Another program may have the same port at another address.
            if let Some(address) = self.route.address {
                rule.extend(compare(NETWORK_HEADER, family.destination, Operator::Equal, octets(address)));
            }
            let rule = [rule, is_tcp(), family.peer(family.source, SOURCE_PORT), vec![change_peers(ADD)]];
            vec![self.flush(), self.rule(ADMIT, rule.concat())]
        })
    }

    pub fn stop_admitting(&self) -> io::Result<()> {
        self.send(|_| vec![self.flush()])
    }

    fn tables(&self, family: &Family) -> Vec<NfTablesMessage> {
        let (table, from, to) = (|| self.table.clone(), self.route.from, self.route.to);
        let chain = |name: &str, hook: Option<(InetHookNumber, i32)>| {
            let mut attributes = vec![ChainAttribute::Table(table()), ChainAttribute::Name(name.into())];
            if let Some((number, priority)) = hook {
                let hook = vec![Hook::Number(HookNumber::Inet(number)), Hook::Priority(priority.cast_unsigned())];
                attributes.extend([ChainAttribute::Hook(hook), ChainAttribute::Type("filter".into())]);
            }
            NfTablesMessage::NewChain(ChainMessage { attributes })
        };
        let peers = vec![
            SetAttribute::Table(table()),
            SetAttribute::Name(PEERS.into()),
            SetAttribute::Id(family.length),
            SetAttribute::Flags(SetFlags::Eval),
            SetAttribute::KeyType(family.key_type),
            SetAttribute::KeyLen(family.length + 4),
            SetAttribute::Description(vec![SetDescription::Size(MOST_PEERS)]),
        ];
        let jump =
            DataAttribute::Verdict(vec![VerdictAttribute::Code(Verdict::Jump), VerdictAttribute::Chain(ADMIT.into())]);
        // An earlier connection of the same peer's may have been redirected.
        let begin = vec![change_peers(DELETE), immediate(Register::Verdict, jump)];
        let (client, server) =
            (family.peer(family.source, SOURCE_PORT), family.peer(family.destination, DESTINATION_PORT));
        let owned = vec![TableAttribute::Name(table()), TableAttribute::Flags(TableFlags::Owner)];
        vec![
            NfTablesMessage::NewTable(TableMessage { attributes: owned }),
            NfTablesMessage::NewSet(SetMessage { attributes: peers }),
            chain(ADMIT, None),
            chain("input", Some((InetHookNumber::LocalIn, LAST))),
            chain("output", Some((InetHookNumber::LocalOut, FIRST))),
            self.rule("input", [has_port(DESTINATION_PORT, from), is_first_packet(), client.clone(), begin].concat()),
            self.rule("input", [has_port(DESTINATION_PORT, from), client, set_port(DESTINATION_PORT, to)].concat()),
            self.rule("output", [has_port(SOURCE_PORT, to), server, set_port(SOURCE_PORT, from)].concat()),
        ]
    }

    fn place(&self, chain: &str) -> Vec<RuleAttribute> {
        vec![RuleAttribute::Table(self.table.clone()), RuleAttribute::Chain(chain.into())]
    }

    fn rule(&self, chain: &str, expressions: Vec<Expressions>) -> NfTablesMessage {
        let mut attributes = self.place(chain);
        attributes.push(RuleAttribute::Expressions(expressions.into_iter().map(Into::into).collect()));
        NfTablesMessage::NewRule(RuleMessage { attributes })
    }

    fn flush(&self) -> NfTablesMessage {
        NfTablesMessage::DeleteRule(RuleMessage { attributes: self.place(ADMIT) })
    }

    /// As one transaction. The kernel has answered by the time that the call returns, and only if it refuses.
    fn send(&self, changes: impl Fn(&Family) -> Vec<NfTablesMessage>) -> io::Result<()> {
        let mark = |control| {
            (NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, NFTABLES), control), 0)
        };
        let body = self.families.iter().flat_map(|family| {
            changes(family).into_iter().map(|change| {
                let flags =
                    if matches!(change, NfTablesMessage::DeleteRule(_)) { 0 } else { NLM_F_CREATE | NLM_F_APPEND };
                (NetfilterMessage::new(NetfilterHeader::new(family.number, 0, 0), change), flags)
            })
        });
        let mut batch = Vec::new();
        for (message, flags) in
            [mark(ControlMessage::BatchBegin)].into_iter().chain(body).chain([mark(ControlMessage::BatchEnd)])
        {
            let (mut message, start) = (NetlinkMessage::from(message), batch.len());
            message.header.flags = NLM_F_REQUEST | flags;
            message.finalize();
            batch.resize(start + message.buffer_len(), 0);
            message.serialize(&mut batch[start..]);
        }
        net::send(&self.socket, &batch, SendFlags::empty())?;
        let mut answer = vec![0; 2 * batch.len()];
        match net::recv(&self.socket, &mut answer, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => Ok(()),
            Err(errno) => Err(errno.into()),
            Ok((length, _)) => {
                match NetlinkMessage::<NetfilterMessage>::deserialize(&answer[..length]).map(|it| it.payload) {
                    Ok(NetlinkPayload::Error(error)) => Err(error.to_io()),
                    _ => Err(io::ErrorKind::InvalidData.into()),
                }
            }
        }
    }
}

impl Family {
    fn of(address: IpAddr) -> &'static Self {
        if address.is_ipv4() { &V4 } else { &V6 }
    }

    /// Makes the key of a peer from the address and the port at these offsets.
    fn peer(&self, address: u32, port: u32) -> Vec<Expressions> {
        vec![
            load(NETWORK_HEADER, address, self.length, Register::Reg1),
            load(TRANSPORT_HEADER, port, 2, self.port_register),
        ]
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn load(base: u32, offset: u32, length: u32, into: Register) -> Expressions {
    Expressions::Payload(vec![
        Payload::DestinationRegister(into),
        Payload::Base(base),
        Payload::Offset(offset),
        Payload::Len(length),
    ])
}

fn is(operator: Operator, value: Vec<u8>) -> Expressions {
    Expressions::Cmp(vec![
        Cmp::SourceRegister(Register::Reg1),
        Cmp::Op(operator),
        Cmp::Data(DataAttribute::Value(value)),
    ])
}

fn compare(base: u32, offset: u32, operator: Operator, value: Vec<u8>) -> Vec<Expressions> {
    vec![load(base, offset, value.len().try_into().unwrap_or(0), Register::Reg1), is(operator, value)]
}

fn immediate(register: Register, data: DataAttribute) -> Expressions {
    Expressions::Immediate(vec![Immediate::DestinationRegister(register), Immediate::Data(data)])
}

fn is_tcp() -> Vec<Expressions> {
    let protocol = Expressions::Meta(vec![Meta::DestinationRegister(Register::Reg1), Meta::Key(MetaKey::L4Proto)]);
    vec![protocol, is(Operator::Equal, vec![TCP])]
}

fn has_port(offset: u32, port: u16) -> Vec<Expressions> {
    [is_tcp(), compare(TRANSPORT_HEADER, offset, Operator::Equal, port.to_be_bytes().into())].concat()
}

fn is_first_packet() -> Vec<Expressions> {
    let masked = Expressions::Bitwise(vec![
        Bitwise::SourceRegister(Register::Reg1),
        Bitwise::DestinationRegister(Register::Reg1),
        Bitwise::Length(1),
        Bitwise::Mask(DataAttribute::Value(vec![SYN | ACK])),
        Bitwise::Xor(DataAttribute::Value(vec![0])),
    ]);
    vec![load(TRANSPORT_HEADER, TCP_FLAGS, 1, Register::Reg1), masked, is(Operator::Equal, vec![SYN])]
}

/// Only in the packets of a peer that has been admitted, whose key must have been made.
fn set_port(offset: u32, port: u16) -> Vec<Expressions> {
    vec![
        Expressions::Lookup(vec![Lookup::Set(PEERS.into()), Lookup::SourceRegister(Register::Reg1)]),
        immediate(Register::Reg1, DataAttribute::Value(port.to_be_bytes().into())),
        Expressions::Payload(vec![
            Payload::SourceRegister(Register::Reg1),
            Payload::Base(TRANSPORT_HEADER),
            Payload::Offset(offset),
            Payload::Len(2),
            Payload::CsumType(ChecksumType::Inet),
            Payload::CsumOffset(TCP_CHECKSUM),
        ]),
    ]
}

/// The crate has no type for this expression. Its attributes are the set, the operation and the key's register.
fn change_peers(operation: u32) -> Expressions {
    let values =
        [(1, format!("{PEERS}\0").into_bytes()), (3, operation.to_be_bytes().into()), (4, 1_u32.to_be_bytes().into())];
    let attributes = values.map(|(kind, value)| DefaultNla::new(kind, value)).into();
    Expressions::Other { expression_type: "dynset".into(), attributes }
}
