//! The Group section of `INFO`, and the same in words for `GROUP STATUS`.

use super::Fields;
use crate::base::time::Moment;
use crate::commands::admin::group::outlook_of;
use crate::commands::{Outcome, ServerCall, SessionCall};
use crate::group::{MemberOutlook, Obstacle, Outlook};

pub(super) fn fill(fields: &mut Fields, call: &ServerCall) {
    fields.add("group_enabled", u8::from(call.server.config.group.is_on()));
    let Ok(outlook) = outlook_of(call.server) else { return };
    fields.add("group_name", &call.server.config.group.name);
    fields.add("group_epoch", outlook.epoch);
    fields.add("group_role", outlook.own().map_or("none", MemberOutlook::role));
    fields.add(
        "group_primary",
        outlook.primary().map(|primary| primary.seat.address.to_string()).unwrap_or_default(),
    );
    fields.add("group_primary_up", u8::from(outlook.is_primary_up));
    fields.add("group_writable", u8::from(outlook.is_writable()));
    fields.add("group_need", outlook.need);
    fields.add("group_voters", outlook.voters().count());
    fields.add("group_members", outlook.members.len());
    for (index, member) in outlook.members.iter().enumerate() {
        let (seat, heard) = (&member.seat, member.heard);
        fields.add(
            format_args!("group_member{index}"),
            format_args!(
                "id={},ip={},port={},role={},reachable={},in_step={},offset={},amnesia={}",
                seat.member,
                seat.address.host,
                seat.address.port,
                member.role(),
                u8::from(member.is_in_reach),
                u8::from(member.is_in_step || member.is_primary && outlook.is_primary_up),
                heard.map_or(-1, |heard| heard.offset.0 as i64),
                u8::from(heard.is_some_and(|heard| heard.has_amnesia)),
            ),
        );
    }
    fields.add("group_etcd_up", u8::from(outlook.etcd_fault.is_none()));
    for (topic, obstacle) in outlook.obstacles() {
        fields.add(format_args!("group_{topic}"), &obstacle.kind);
        fields.add(format_args!("group_{topic}_cause"), &obstacle.cause);
        fields.add(format_args!("group_{topic}_cure"), &obstacle.cure);
    }
}

pub fn status(call: &mut SessionCall) -> Outcome {
    let (outlook, name) = (outlook_of(call.server)?, &call.server.config.group.name);
    let mut lines = vec![match outlook.primary() {
        None => format!("Group {name} has no primary that this server knows of."),
        Some(primary) => {
            let verb = if outlook.is_primary_up { "is" } else { "was" };
            format!(
                "Group {name} is in epoch {}. The primary {verb} {}.",
                outlook.epoch, primary.seat.address
            )
        }
    }];
    lines.push(match (&outlook.stoppage, outlook.need) {
        (Some(Obstacle { cause, cure, .. }), _) => format!("Writes are stopped: {cause}.\nCure: {cure}."),
        (None, _) if !outlook.is_primary_up => "This server is starting.".into(),
        (None, 0) => "Writes are taken, by the primary alone. No other member may take over.".into(),
        (None, need) => {
            format!("Writes are taken. Each is confirmed by {need} of {} voters.", outlook.voters().count())
        }
    });
    let others =
        [("This server is left out", &outlook.exclusion), ("No failover can be made", &outlook.etcd_fault)];
    for (heading, obstacle) in others.into_iter().filter(|(_, obstacle)| **obstacle != outlook.stoppage) {
        lines.extend(
            obstacle
                .as_ref()
                .map(|Obstacle { cause, cure, .. }| format!("{heading}: {cause}.\nCure: {cure}.")),
        );
    }
    lines.extend(outlook.members.iter().map(|member| describe(member, &outlook, call.now.moment)));
    call.reply.verbatim(&(lines.join("\n") + "\n"));
    Ok(())
}

fn describe(member: &MemberOutlook, outlook: &Outlook, now: Moment) -> String {
    let mut facts =
        vec![if member.is_primary || member.is_voter { member.role() } else { "not a voter" }.to_string()];
    facts.extend(member.is_self.then(|| "this server".into()));
    facts.extend(member.heard.map(|heard| format!("at offset {}", heard.offset)));
    if !member.is_in_reach {
        let silence = member.heard.map(|heard| format!(" for {:.1} s", now.since(heard.at).as_secs_f64()));
        let why = member.failure.as_ref().map(|why| format!(" ({why})"));
        facts.push(format!("out of reach{}{}", silence.unwrap_or_default(), why.unwrap_or_default()));
    } else if outlook.is_primary_up && !member.is_primary && !member.is_in_step {
        facts.push("catching up".into());
    }
    facts.extend(
        member.heard.filter(|heard| heard.has_amnesia).map(|_| "may have lost writes in a restart".into()),
    );
    format!("- {} (id {}): {}", member.seat.address, member.seat.member, facts.join(", "))
}
