//! Works out keyspace events from effects, for frames that the primary sent without any.
//!
//! That happens in the moment before it hears that they are wanted, in frames from its backlog, and under a
//! release that cannot be asked. Where several commands have one effect, the plainest gives its name.

use super::Keyspace;
use crate::store::types::hash::{Hash, HashEdit};
use crate::store::types::list::{End, List, ListEdit};
use crate::store::types::set::{Set, SetEdit};
use crate::store::types::stream::{Stream, StreamEdit};
use crate::store::types::zset::{Zset, ZsetEdit};
use crate::store::{Collection, Effect, Effects, EventClass, Kind, decode_edits};

impl Keyspace<'_> {
    #[cold]
    pub(super) fn replay_inferring(&mut self, effects: &[u8]) {
        let (mut effects, mut previous) = (Effects(effects).peekable(), None);
        while let Some(effect) = effects.next() {
            if let Some((db, key)) = effect.target() {
                self.infer(db, key, [previous, effects.peek().copied()], effect);
            }
            self.apply(&effect);
            self.space.stats.changes += u64::from(!effect.is_message());
            self.publish_events();
            previous = Some(effect);
        }
    }

    fn infer(&self, db: usize, key: &[u8], [previous, next]: [Option<Effect>; 2], effect: Effect) {
        let (old, notify) = (self.stored(db, key), |class, name| self.notify_in(db, class, name, key));
        if old.is_none() && !matches!(effect, Effect::Delete { .. }) {
            notify(EventClass::NEW, "new");
        }
        match effect {
            Effect::Put { deadline, .. } => {
                notify(EventClass::STRING, "set");
                if deadline.is_some() && deadline != old.and_then(|old| old.deadline()) {
                    notify(EventClass::GENERIC, "expire");
                }
            }
            Effect::Splice { at, .. } if at == old.map_or(0, |old| old.value().len()) => {
                notify(EventClass::STRING, "append")
            }
            Effect::Splice { .. } => notify(EventClass::STRING, "setrange"),
            Effect::SetDeadline { deadline, .. } => {
                notify(EventClass::GENERIC, deadline.map_or("persist", |_| "expire"))
            }
            Effect::Delete { .. } => match previous {
                Some(Effect::Copy { db: from_db, key: from, to_db, to_key })
                    if (from_db, from) == (db, key) =>
                {
                    let names =
                        if db == to_db { ["rename_from", "rename_to"] } else { ["move_from", "move_to"] };
                    notify(EventClass::GENERIC, names[0]);
                    self.notify_in(to_db, EventClass::GENERIC, names[1], to_key);
                }
                _ if old.is_some() => notify(EventClass::GENERIC, "del"),
                _ => {}
            },
            Effect::Copy { db, key, .. } if next != Some(Effect::Delete { db, key }) => {
                notify(EventClass::GENERIC, "copy_to")
            }
            Effect::Edit { kind, edits, .. } => match kind {
                Kind::Hash => each_name::<Hash>(edits, hash_event, notify),
                Kind::List => each_name::<List>(edits, list_event, notify),
                Kind::Set => each_name::<Set>(edits, set_event, notify),
                Kind::Zset => each_name::<Zset>(edits, zset_event, notify),
                Kind::Stream => each_name::<Stream>(edits, stream_event, notify),
            },
            _ => {}
        }
    }
}

/// A run of like edits is one event.
fn each_name<T: Collection>(
    edits: &[u8],
    name_of: fn(T::Edit<'_>) -> &'static str,
    notify: impl Fn(EventClass, &'static str),
) {
    let mut last = "";
    for name in decode_edits::<T>(edits).flatten().map(name_of).filter(|name| !name.is_empty()) {
        if std::mem::replace(&mut last, name) != name {
            notify(T::EVENT_CLASS, name);
        }
    }
}

fn hash_event(edit: HashEdit) -> &'static str {
    match edit {
        HashEdit::Set { .. } | HashEdit::SetExpiring { .. } => "hset",
        HashEdit::SetDeadline { deadline, .. } => deadline.map_or("hpersist", |_| "hexpire"),
        HashEdit::Remove(_) => "hdel",
    }
}

fn list_event(edit: ListEdit) -> &'static str {
    match edit {
        ListEdit::Push(End::Front, _) => "lpush",
        ListEdit::Push(End::Back, _) => "rpush",
        ListEdit::Trim(End::Front, 1) => "lpop",
        ListEdit::Trim(End::Back, 1) => "rpop",
        ListEdit::Trim(..) => "ltrim",
        ListEdit::Set { .. } => "lset",
        ListEdit::Remove { .. } => "lrem",
        ListEdit::InsertBeside { .. } => "linsert",
    }
}

fn set_event(edit: SetEdit) -> &'static str {
    match edit {
        SetEdit::Add(_) => "sadd",
        SetEdit::Remove(_) => "srem",
    }
}

fn zset_event(edit: ZsetEdit) -> &'static str {
    match edit {
        ZsetEdit::Set { .. } => "zadd",
        ZsetEdit::Remove(_) => "zrem",
        ZsetEdit::RemoveRanks { .. } => "zremrangebyrank",
    }
}

fn stream_event(edit: StreamEdit) -> &'static str {
    match edit {
        StreamEdit::Add { .. } => "xadd",
        StreamEdit::Remove(_) => "xdel",
        StreamEdit::KeepNewest(_) | StreamEdit::Discard(_) => "xtrim",
        StreamEdit::SetCounters { .. } => "xsetid",
        StreamEdit::AddGroup { .. } => "xgroup-create",
        StreamEdit::SetGroup { .. } => "xgroup-setid",
        StreamEdit::RemoveGroup(_) => "xgroup-destroy",
        StreamEdit::RemoveConsumer { .. } => "xgroup-delconsumer",
        _ => "",
    }
}
