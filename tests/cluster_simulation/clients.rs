//! Clients that append to lists and read them at any server, and what their replies prove.
//!
//! Each item is unique, and each reply is the whole list. So a key is linearizable if every reply continues all those that
//! were given before its request was made, and the final list continues every reply.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use quorate::cluster::Durability;
use quorate::store::types::list::{End, List, ListEdit};
use quorate::store::{Effect, Keyspace, slot_of};

use crate::network::{Agent, await_durability};
use crate::tasks::MS;
use crate::world::{MEMBERS, World};

pub const LISTS: usize = 12;
/// These are written once, and make a copy take several steps.
pub const BALLAST: usize = 400;

type Items = Vec<u64>;

/// By list, the longest reply so far.
pub struct Histories(RefCell<[Items; LISTS]>);

pub fn key_of(list: usize) -> Vec<u8> {
    format!("{{{list}}}list").into()
}

fn items_of(keys: &Keyspace, key: &[u8]) -> Items {
    let list = keys.get::<List>(key).unwrap();
    list.into_iter()
        .flat_map(|list| list.inwards(End::Front))
        .map(|item| u64::from_le_bytes(item.try_into().unwrap()))
        .collect()
}

pub fn write_ballast(keys: &mut Keyspace) {
    (0..BALLAST).for_each(|number| keys.put(number.to_string().as_bytes(), &[7; 200], None));
}

impl Histories {
    pub fn new() -> Rc<Histories> {
        Rc::new(Histories(RefCell::default()))
    }

    pub async fn run_client(self: Rc<Self>, world: Rc<World>) {
        loop {
            world.sleep(0..12 * MS).await;
            let (list, item) = (world.random(0..LISTS as u64) as usize, world.random(0..u64::MAX));
            let (key, known) = (key_of(list), self.0.borrow()[list].len());
            let places = world.groups().flat_map(|group| (0..MEMBERS).map(move |member| (group, member)));
            let Some(place) = places
                .into_iter()
                .find(|&place| world.server(place).serves_slot(slot_of(&key), world.planted))
            else {
                continue;
            };
            let (kind, agent) = (world.random(0..8), Agent::new(world.clone(), place));
            let items = world.server(place).write(world.planted, |keys| {
                match kind {
                    // There and back, as by two `RENAME`s.
                    0 => {
                        let aside = &[&key[..], b"aside"].concat()[..];
                        for (key, to_key) in [(&key[..], aside), (aside, &key[..])] {
                            keys.write(Effect::Copy { db: 0, key, to_db: 0, to_key });
                            keys.delete(key);
                        }
                    }
                    1..4 => {}
                    _ => {
                        _ = keys
                            .edit::<List>(&key, "")
                            .unwrap()
                            .apply(ListEdit::Push(End::Back, &item.to_le_bytes()))
                    }
                }
                items_of(keys, &key)
            });
            // As under `appendfsync always`, so that a loss of power excuses nothing.
            if await_durability(&agent, Durability::Synced).await {
                self.note(&world, list, known, items);
            }
        }
    }

    /// `known` is how long the list had been seen to be before the request.
    fn note(&self, world: &World, list: usize, known: usize, items: Items) {
        let longest = &mut self.0.borrow_mut()[list];
        world.require(
            items.len() >= known && items.iter().zip(&*longest).all(|(one, other)| one == other),
            || format!("list {list} has {} items that do not continue the {known} seen before", items.len()),
        );
        if items.len() > longest.len() {
            *longest = items;
        }
    }

    /// For the group that owns the list at the end.
    pub fn check_final(&self, world: &World, list: usize, keys: &Keyspace) {
        let (items, known) = (items_of(keys, &key_of(list)), self.0.borrow()[list].len());
        world.require(BTreeSet::from_iter(&items).len() == items.len(), || {
            format!("list {list} has an item twice")
        });
        self.note(world, list, known, items);
    }
}
