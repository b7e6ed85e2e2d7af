//! The members, each in the fields by which Sentinel describes a primary, a replica or another Sentinel.

use std::sync::Arc;

use crate::base::time::Moment;
use crate::config::GroupConfig;
use crate::control::ServerState;
use crate::group::{MemberOutlook, Outlook};
use crate::protocol::Reply;

pub struct Survey<'a> {
    pub outlook: Arc<Outlook>,
    config: &'a GroupConfig,
    now: Moment,
}

/// Every value is text, numbers too.
pub struct Instance(Vec<(&'static str, String)>);

impl Instance {
    fn with(mut self, name: &'static str, value: impl ToString) -> Instance {
        self.0.push((name, value.to_string()));
        self
    }

    pub fn write(&self, reply: &mut Reply) {
        reply.map(self.0.len());
        self.0.iter().for_each(|(name, value)| reply.field(name).bulk(value));
    }
}

pub fn write_all(instances: impl IntoIterator<Item = Instance>, reply: &mut Reply) {
    let instances = Vec::from_iter(instances);
    reply.array(instances.len());
    instances.iter().for_each(|instance| instance.write(reply));
}

/// Whether the others may well have a primary of which this member does not hear.
pub fn is_cut_off(outlook: &Outlook) -> bool {
    let is_alone = outlook.members.iter().all(|member| member.is_self || !member.is_in_reach);
    !outlook.is_primary_up && (is_alone || outlook.exclusion.is_some())
}

fn id_of(member: &MemberOutlook) -> String {
    member.heard.map_or_else(|| member.seat.member.to_string(), |heard| heard.run.to_string())
}

impl<'a> Survey<'a> {
    pub fn new(server: &'a ServerState, now: Moment) -> Survey<'a> {
        Survey { outlook: server.group.board.outlook(), config: &server.config.group, now }
    }

    /// How many voters it takes to replace the primary: enough to hold every write, and to confirm new ones.
    pub fn quorum(&self) -> usize {
        let (voters, need) = (self.outlook.voters().count(), self.outlook.need);
        (voters + 1).saturating_sub(need).max(if self.config.may_degrade { 1 } else { need + 1 })
    }

    pub fn usable_voters(&self) -> usize {
        let is_whole = |member: &&MemberOutlook| member.heard.is_some_and(|heard| !heard.has_amnesia);
        self.outlook.voters().filter(|member| member.is_in_reach).filter(is_whole).count()
    }

    pub fn other_members(&self) -> usize {
        self.outlook.members.len().saturating_sub(1)
    }

    pub fn primary(&self) -> Option<Instance> {
        let primary = self.outlook.primary()?;
        let flags = if self.outlook.is_primary_up { "master" } else { "s_down,o_down,master" };
        let instance = (self.instance(primary, &self.config.name, primary.seat.address.port, flags))
            .with("info-refresh", self.silence_of(primary))
            .with("role-reported", "master")
            .with("role-reported-time", self.silence_of(primary))
            .with("config-epoch", self.outlook.epoch)
            .with("num-slaves", self.other_members())
            .with("num-other-sentinels", self.other_members())
            .with("quorum", self.quorum())
            .with("failover-timeout", self.config.timeout.as_millis())
            .with("parallel-syncs", self.other_members().max(1));
        Some(instance)
    }

    pub fn replicas(&self) -> Vec<Instance> {
        let Some(primary) = self.outlook.primary().map(|primary| &primary.seat.address) else {
            return Vec::new();
        };
        let describe = |member: &MemberOutlook| {
            // One that is catching up may refuse reads.
            let is_up = member.is_in_reach && (member.is_in_step || !self.outlook.is_primary_up);
            let (address, flags) = (&member.seat.address, if is_up { "slave" } else { "s_down,slave" });
            (self.instance(member, &address.to_string(), address.port, flags))
                .with("info-refresh", self.silence_of(member))
                .with("role-reported", "slave")
                .with("role-reported-time", self.silence_of(member))
                .with("master-link-down-time", 0)
                .with("master-link-status", if member.is_in_step { "ok" } else { "err" })
                .with("master-host", &primary.host)
                .with("master-port", primary.port)
                .with("slave-priority", member.heard.map_or(0, |heard| heard.priority))
                .with("slave-repl-offset", member.heard.map_or(0, |heard| heard.offset.0))
                .with("replica-announced", 1)
        };
        let is_listed = |member: &&MemberOutlook| {
            member.seat.address != *primary && !member.heard.is_some_and(|heard| heard.is_hidden)
        };
        self.outlook.members.iter().filter(is_listed).map(describe).collect()
    }

    /// Each at the same kind of port as the client has come by, since the two have different passwords.
    pub fn sentinels(&self, at_sentinel_port: bool) -> Vec<Instance> {
        let describe = |member: &MemberOutlook| {
            let port = match at_sentinel_port {
                true => member.heard.map(|heard| heard.sentinel_port).filter(|&port| port != 0)?,
                false => member.seat.address.port,
            };
            let flags = if member.is_in_reach { "sentinel" } else { "s_down,sentinel" };
            let instance = (self.instance(member, &id_of(member), port, flags))
                .with("last-hello-message", self.silence_of(member))
                .with("voted-leader", "?")
                .with("voted-leader-epoch", 0);
            Some(instance)
        };
        self.outlook.members.iter().filter(|member| !member.is_self).filter_map(describe).collect()
    }

    /// The fields that all three kinds have.
    fn instance(&self, member: &MemberOutlook, name: &str, port: u16, flags: &str) -> Instance {
        Instance(Vec::new())
            .with("name", name)
            .with("ip", &member.seat.address.host)
            .with("port", port)
            .with("runid", id_of(member))
            .with("flags", format_args!("{flags}{}", if member.is_in_reach { "" } else { ",disconnected" }))
            .with("link-pending-commands", 0)
            .with("link-refcount", 1)
            .with("last-ping-sent", 0)
            .with("last-ok-ping-reply", self.silence_of(member))
            .with("last-ping-reply", self.silence_of(member))
            .with("down-after-milliseconds", self.config.timeout.as_millis())
    }

    /// In milliseconds. For one that has not been heard lately, the least that it can be.
    fn silence_of(&self, member: &MemberOutlook) -> u128 {
        member.heard.map_or(self.config.timeout, |heard| self.now.since(heard.at)).as_millis()
    }
}
