//! The cluster as Redis Cluster's clients ask for it.

use std::fmt::Write;

use crate::access::Session;
use crate::base::MemberId;
use crate::cluster::Node;
use crate::commands::{Error, Outcome, SessionCall};
use crate::control::ServerState;
use crate::protocol::Reply;
use crate::store::SLOTS;
use crate::store::slots::{GroupName, SlotMap, SlotSet};

/// Which of a node's addresses one client is to use.
#[derive(Clone, Copy)]
pub(super) struct Addressing {
    is_tls: bool,
    prefers_hostnames: bool,
}

impl Addressing {
    pub fn new(server: &ServerState, is_tls: bool) -> Addressing {
        Addressing { is_tls, prefers_hostnames: server.config.cluster.prefers_hostnames }
    }

    pub fn of(self, node: &Node) -> (&str, u16) {
        let contact = &node.contact;
        let host = if self.prefers_hostnames && !contact.hostname.is_empty() {
            &contact.hostname
        } else {
            ip_of(node)
        };
        (
            host,
            if self.is_tls && contact.tls_port != 0 || contact.port == 0 {
                contact.tls_port
            } else {
                contact.port
            },
        )
    }
}

fn ip_of(node: &Node) -> &str {
    if node.contact.host.is_empty() { &node.address.host } else { &node.contact.host }
}

struct Shard {
    name: GroupName,
    slots: SlotSet,
    /// The newest version among those.
    epoch: u64,
    /// The primary comes first.
    nodes: Vec<Node>,
}

pub(super) struct Topology {
    pub map: SlotMap,
    shards: Vec<Shard>,
    own: Option<MemberId>,
    addressing: Addressing,
}

impl Topology {
    /// What the server knows at first hand goes before what etcd says.
    pub fn new(server: &ServerState, session: &Session) -> Outcome<Topology> {
        super::require_cluster(server)?;
        let (directory, outlook, holdings) =
            (server.cluster.board.directory.load(), server.group.board.outlook(), server.own_holdings());
        let cluster = holdings.map(|holdings| holdings.cluster).or(directory.oldest_cluster());
        let listed = cluster.map(|cluster| directory.map(cluster));
        let map =
            SlotMap::merged(listed.as_deref().into_iter().chain(holdings.map(|holdings| &holdings.map)));
        let name = GroupName::from(server.config.group.name.as_str());
        let others = cluster
            .into_iter()
            .flat_map(|cluster| directory.listings(cluster))
            .filter(|(other, _)| **other != name);
        let own = Node::all_in(&outlook, directory.listing(&name).map_or(&[], |listing| &listing.nodes));
        let groups =
            others.map(|(name, listing)| (name.clone(), listing.nodes.clone())).chain([(name.clone(), own)]);
        let shard = |(name, mut nodes): (GroupName, Vec<Node>)| {
            nodes.sort_by_key(|node| !node.is_primary);
            let epoch = map
                .spans()
                .iter()
                .filter(|span| span.owner == name)
                .map(|span| span.version)
                .max()
                .unwrap_or(0);
            nodes.first()?.is_primary.then(|| Shard { slots: map.slots_of(&name), name, epoch, nodes })
        };
        let mut shards: Vec<_> = groups.filter_map(shard).collect();
        shards.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Topology {
            map,
            shards,
            own: outlook.own().map(|own| own.seat.member),
            addressing: Addressing::new(server, super::is_tls(session, server)),
        })
    }

    pub fn primary_id_of(&self, group: &str) -> String {
        self.shards
            .iter()
            .find(|shard| *shard.name == *group)
            .map_or_else(String::new, |shard| shard.nodes[0].id())
    }

    fn line(&self, shard: &Shard, node: &Node) -> String {
        let ((_, port), hostname) = (self.addressing.of(node), &node.contact.hostname);
        let flags = [
            (Some(node.member) == self.own, "myself"),
            (node.is_primary, "master"),
            (!node.is_primary, "slave"),
            (!node.is_up && Some(node.member) != self.own, "fail"),
        ];
        let flags: Vec<_> = flags.into_iter().filter_map(|(holds, flag)| holds.then_some(flag)).collect();
        let primary = if node.is_primary { "-".into() } else { shard.nodes[0].id() };
        let link = if flags.contains(&"fail") { "disconnected" } else { "connected" };
        // There is no bus, and so no port of one and no pings.
        let comma = if hostname.is_empty() { "" } else { "," };
        let line = format!(
            "{} {}:{port}@0{comma}{hostname} {} {primary} 0 0 {} {link}",
            node.id(),
            ip_of(node),
            flags.join(","),
            shard.epoch
        );
        if node.is_primary && !shard.slots.is_empty() { format!("{line} {}", shard.slots) } else { line }
    }

    fn write_for_slots(&self, node: &Node, reply: &mut Reply) {
        let (host, port) = self.addressing.of(node);
        reply.array(4);
        reply.bulk(host);
        reply.count(port.into());
        reply.bulk(node.id());
        let others = [("ip", ip_of(node)), ("hostname", &node.contact.hostname)];
        let others: Vec<_> =
            others.into_iter().filter(|&(_, name)| !name.is_empty() && name != host).collect();
        reply.map(others.len());
        others.into_iter().for_each(|(field, name)| reply.field(field).bulk(name));
    }
}

pub fn slots(call: &mut SessionCall) -> Outcome {
    let topology = Topology::new(call.server, call.session)?;
    let ranges = topology
        .shards
        .iter()
        .flat_map(|shard| shard.slots.ranges().into_iter().map(move |range| (range, shard)));
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|&(range, _)| range);
    call.reply.array(ranges.len());
    for (range, shard) in ranges {
        let nodes = || shard.nodes.iter().filter(|node| node.is_primary || node.is_up);
        call.reply.array(2 + nodes().count());
        range.into_iter().for_each(|slot| call.reply.count(slot.into()));
        nodes().for_each(|node| topology.write_for_slots(node, &mut call.reply));
    }
    Ok(())
}

pub fn shards(call: &mut SessionCall) -> Outcome {
    let (topology, outlook, reply) =
        (Topology::new(call.server, call.session)?, call.server.group.board.outlook(), &mut call.reply);
    reply.array(topology.shards.len());
    for shard in &topology.shards {
        let ends = shard.slots.ranges().into_flattened();
        reply.map(2);
        reply.field("slots").array(ends.len());
        ends.into_iter().for_each(|slot| reply.count(slot.into()));
        reply.field("nodes").array(shard.nodes.len());
        for node in &shard.nodes {
            let ports = [("port", node.contact.port), ("tls-port", node.contact.tls_port)]
                .into_iter()
                .filter(|&(_, port)| port != 0);
            let hostname = Some(&node.contact.hostname).filter(|name| !name.is_empty());
            // Only those of its own group are known.
            let offset = outlook
                .members
                .iter()
                .find(|member| member.seat.member == node.member)
                .and_then(|member| member.heard);
            reply.map(6 + ports.clone().count() + usize::from(hostname.is_some()));
            reply.field("id").bulk(node.id());
            ports.for_each(|(field, port)| reply.field(field).count(port.into()));
            reply.field("ip").bulk(ip_of(node));
            reply.field("endpoint").bulk(topology.addressing.of(node).0);
            hostname.inspect(|name| reply.field("hostname").bulk(name));
            reply.field("role").bulk(if node.is_primary { "master" } else { "replica" });
            reply.field("replication-offset").integer(offset.map_or(0, |heard| heard.offset.0 as i64));
            reply.field("health").bulk(if node.is_up { "online" } else { "fail" });
        }
    }
    Ok(())
}

pub fn nodes(call: &mut SessionCall) -> Outcome {
    let (topology, mut text) = (Topology::new(call.server, call.session)?, String::new());
    for shard in &topology.shards {
        shard.nodes.iter().for_each(|node| text.extend([&topology.line(shard, node), "\n"]));
    }
    call.reply.verbatim(&text);
    Ok(())
}

pub fn replicas(call: &mut SessionCall) -> Outcome {
    let (topology, id) = (Topology::new(call.server, call.session)?, call.args.word());
    let is_named = |node: &Node| node.id().as_bytes() == id;
    let shard = topology.shards.iter().find(|shard| shard.nodes.iter().any(is_named));
    let shard = shard.ok_or_else(|| Error::quoting("Unknown node ", id, ""))?;
    if !is_named(&shard.nodes[0]) {
        return Err(Error::new("The specified node is not a master"));
    }
    call.reply.bulks(shard.nodes[1..].iter().map(|node| topology.line(shard, node)));
    Ok(())
}

pub fn info(call: &mut SessionCall) -> Outcome {
    let (server, topology) = (call.server, Topology::new(call.server, call.session)?);
    let Topology { map, shards, .. } = &topology;
    let served_if = |holds: fn(&Shard) -> bool| {
        shards.iter().filter(|shard| holds(shard)).map(|shard| shard.slots.len()).sum::<usize>()
    };
    let (assigned, served) = (served_if(|_| true), served_if(|shard| shard.nodes[0].is_up));
    let own = shards.iter().find(|shard| *shard.name == server.config.group.name);
    let is_ok = served == SLOTS && server.own_holdings().is_some();
    let mut text = format!("cluster_state:{}\r\n", if is_ok { "ok" } else { "fail" });
    for (name, number) in [
        ("slots_assigned", assigned),
        ("slots_ok", served),
        ("slots_pfail", 0),
        ("slots_fail", assigned - served),
        ("known_nodes", shards.iter().map(|shard| shard.nodes.len()).sum()),
        ("size", shards.iter().filter(|shard| !shard.slots.is_empty()).count()),
        ("current_epoch", map.newest_version() as usize),
        ("my_epoch", own.map_or(0, |own| own.epoch as usize)),
        ("stats_messages_sent", 0),
        ("stats_messages_received", 0),
        ("moves_pending", server.pending_moves()),
        ("slots_stranded", server.own_holdings().map_or(0, |holdings| holdings.stranded.len())),
    ] {
        let _ = write!(text, "cluster_{name}:{number}\r\n");
    }
    let board = &server.cluster.board;
    board.feeder.load().iter().for_each(|feeder| _ = write!(text, "cluster_map_from:{feeder}\r\n"));
    for (name, cause) in [("excluded", &board.exclusion), ("etcd_fault", &board.etcd_fault)] {
        cause.load().iter().for_each(|cause| _ = write!(text, "cluster_{name}:{cause}\r\n"));
    }
    call.reply.verbatim(&text);
    Ok(())
}

pub fn myid(call: &mut SessionCall) -> Outcome {
    super::require_cluster(call.server)?;
    let member = call
        .server
        .group
        .assignment
        .as_ref()
        .ok_or_else(|| Error::new("this server is not in its group yet; see GROUP STATUS"))?
        .member;
    call.reply.bulk(Node::id_of(member));
    Ok(())
}

pub fn myshardid(call: &mut SessionCall) -> Outcome {
    super::require_cluster(call.server)?;
    call.reply.bulk(sha1_smol::Sha1::from(call.server.config.group.key()).digest().to_string());
    Ok(())
}
