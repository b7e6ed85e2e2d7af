//! Replaces a running primary's data by ordinary writes. They are confirmed like any others, so no failover undoes them.

use std::collections::{BTreeMap, BTreeSet};

use quorate::config::Config;
use quorate::disk::command_to_store;
use quorate::protocol::encode_request;
use quorate::store::{Entry, Slice, slot_of};
use redis::Value;

use crate::client::{Client, Outcome, databases_in, parse_address};

/// No more than this is sent before the replies are read.
const PIPELINE_BYTES: usize = 256 * 1024;

pub struct Target {
    client: Client,
    address: String,
    is_cluster: bool,
    unsent: Vec<u8>,
    unanswered: usize,
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

impl Target {
    /// To the primary, which any of its replicas names.
    pub fn connect(address: &str, config: &Config) -> Outcome<Target> {
        let open = |address: &str| {
            let (host, port) = parse_address(address).ok_or("give it as HOST:PORT")?;
            let mut client = Client::connect(host, port, config)?;
            let info = client
                .ask::<String>(&["INFO"])?
                .map_err(|error| format!("{error}; give --masterauth if it needs a password"))?;
            Outcome::Ok((client, info))
        };
        let open =
            |address: &str| open(address).map_err(|error| format!("cannot restore into {address}: {error}"));
        let (mut address, (mut client, mut info)) = (address.to_owned(), open(address)?);
        if let Some((host, port)) = field(&info, "master_host").zip(field(&info, "master_port")) {
            address = format!("{host}:{port}");
            (client, info) = open(&address)?;
        }
        let is_cluster = field(&info, "cluster_enabled") == Some("1");
        Ok(Target { client, address, is_cluster, unsent: Vec::new(), unanswered: 0 })
    }

    pub fn replace_data(mut self, slices: &[Option<Box<Slice>>]) -> Outcome<()> {
        let slice = slices[0].as_deref().expect("an offline load has one slice");
        let outcome = if self.is_cluster { self.overwrite(slice) } else { self.swap_in(slice) };
        outcome.map_err(|error| format!("cannot restore into {}: {error}", self.address))
    }

    /// Fills spare databases, and swaps them in with one transaction.
    fn swap_in(&mut self, slice: &Slice) -> Outcome<()> {
        let used: BTreeSet<_> =
            slice.tables().filter(|(_, table)| !table.is_empty()).map(|(db, _)| db).collect();
        let (_, count): (String, usize) = self.client.ask(&["CONFIG", "GET", "databases"])??;
        let (taken, evictions) = self.survey()?;
        let free = (0..count).rev().filter(|db| !used.contains(db) && !taken.contains(db));
        let spares: BTreeMap<_, _> = used.iter().copied().zip(free).collect();
        if spares.len() < used.len() || used.last().is_some_and(|&db| db >= count) {
            return Err(format!(
                "it needs each database of the archive, and {} empty ones; raise databases",
                used.len()
            ));
        }
        if let Err(error) = self.fill(slice, &spares, &evictions) {
            (self.unsent, self.unanswered) = (Vec::new(), 0);
            for spare in spares.values() {
                let _ = self
                    .select(*spare)
                    .and_then(|()| self.queue(&["FLUSHDB", "ASYNC"]))
                    .and_then(|()| self.flush());
            }
            return Err(format!("{error}. Its data is as it was"));
        }

        let stale: BTreeSet<_> = self.survey()?.0.into_iter().chain(spares.values().copied()).collect();
        self.queue(&["MULTI"])?;
        for (db, spare) in &spares {
            self.queue(&["SWAPDB", &db.to_string(), &spare.to_string()])?;
        }
        for &db in stale.difference(&used) {
            self.select(db).and_then(|()| self.queue(&["FLUSHDB", "ASYNC"]))?;
        }
        let ending =
            self.load_functions(slice).and_then(|()| self.queue(&["EXEC"])).and_then(|()| self.flush());
        ending.map_err(|error| {
            format!("{error}. It has either all of its old data or all of the new; run this again")
        })
    }

    fn fill(&mut self, slice: &Slice, spares: &BTreeMap<usize, usize>, evictions: &str) -> Outcome<()> {
        for (&db, &spare) in spares {
            self.select(spare).and_then(|()| self.store(slice, db, |_| true))?;
        }
        if self.survey()?.1 == evictions {
            Ok(())
        } else {
            Err("it has evicted keys meanwhile; raise maxmemory".into())
        }
    }

    /// A cluster has no spare database.
    fn overwrite(&mut self, slice: &Slice) -> Outcome<()> {
        let holdings = slice.slots.holdings().ok_or("the archive is not that of a cluster's group")?;
        let shards: Vec<Vec<Value>> = self.client.ask(&["CLUSTER", "SLOTS"])??;
        let own_id = Value::BulkString(self.client.ask(&["CLUSTER", "MYID"])??);
        let own = shards.iter().filter_map(|range| match &range[..] {
            [Value::Int(first), Value::Int(last), Value::Array(primary), ..] if primary.contains(&own_id) => {
                Some(*first as u16..=*last as u16)
            }
            _ => None,
        });
        if holdings.owned != own.flatten().collect() {
            return Err(format!(
                "its group had slots {} at that point; move slots until it has just those",
                holdings.owned
            ));
        }
        self.queue(&["FLUSHALL", "ASYNC"])?;
        let filled = self
            .load_functions(slice)
            .and_then(|()| self.store(slice, 0, |entry| holdings.owned.has(slot_of(entry.key()))));
        filled.map_err(|error| format!("{error}. It may have a part of the data; run this again"))
    }

    /// The databases that have keys, and the count of evictions.
    fn survey(&mut self) -> Outcome<(BTreeSet<usize>, String)> {
        let info: String = self.client.ask(&["INFO", "keyspace", "stats"])??;
        Ok((databases_in(&info).collect(), field(&info, "evicted_keys").unwrap_or_default().into()))
    }

    fn store(&mut self, slice: &Slice, db: usize, is_wanted: impl Fn(&Entry) -> bool) -> Outcome<()> {
        let mut outcome = Ok(());
        for (_, table) in slice.tables().filter(|(number, _)| *number == db) {
            table.walk(0, usize::MAX, |entry| {
                if outcome.is_ok() && is_wanted(entry) {
                    outcome = self.queue_encoded(&command_to_store(entry));
                }
            });
        }
        outcome.and_then(|()| self.flush())
    }

    fn load_functions(&mut self, slice: &Slice) -> Outcome<()> {
        self.queue(&["FUNCTION", "FLUSH"])?;
        slice.libraries().values().try_for_each(|code| self.queue(&[&b"FUNCTION"[..], b"LOAD", code]))
    }

    fn select(&mut self, db: usize) -> Outcome<()> {
        self.queue(&["SELECT", &db.to_string()])
    }

    fn queue(&mut self, words: &[impl AsRef<[u8]>]) -> Outcome<()> {
        self.queue_encoded(&encode_request(words))
    }

    fn queue_encoded(&mut self, request: &[u8]) -> Outcome<()> {
        self.unsent.extend_from_slice(request);
        self.unanswered += 1;
        if self.unsent.len() < PIPELINE_BYTES { Ok(()) } else { self.flush() }
    }

    /// It reads every reply, and gives the first error among them.
    fn flush(&mut self) -> Outcome<()> {
        self.client.send_encoded(&std::mem::take(&mut self.unsent))?;
        (0..std::mem::take(&mut self.unanswered)).try_fold(Ok(()), |outcome: Outcome<()>, _| {
            Outcome::Ok(outcome.and(self.client.receive::<()>()?))
        })?
    }
}
