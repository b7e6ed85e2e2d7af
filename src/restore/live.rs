//! Replaces a running primary's data by ordinary writes. They are confirmed like any others, so no failover undoes them.

use std::collections::{BTreeMap, BTreeSet};

use quorate::config::Config;
use quorate::disk::command_to_store;
use quorate::protocol::encode_request;
use quorate::store::{Entry, Slice, Table, slot_of};
use redis::Value;

use crate::client::{Client, Outcome, databases_in, parse_address};

/// No more than this is sent before the replies are read.
const PIPELINE_BYTES: usize = 256 * 1024;

/// Keeps a spare database known as one, and shows if it is flushed.
const SPARE_MARK: &str = "quorate:spare-for-restore";

struct Survey {
    /// The databases that have keys.
    taken: BTreeSet<usize>,
    evicted_keys: usize,
    used_memory: usize,
    evicts_at: Option<usize>,
}

impl Survey {
    /// With a margin, as the size is an estimate and the writes take memory on their way.
    fn require_room(&self, slice: &Slice, staying: usize) -> Outcome<()> {
        let needed = staying + slice.tables().map(|(_, table)| table.estimated_size()).sum::<usize>() * 3 / 2;
        match self.evicts_at.is_some_and(|limit| limit < needed) {
            true => Err(format!(
                "it would evict keys; raise maxmemory to {needed}, or set maxmemory-policy to noeviction"
            )),
            false => Ok(()),
        }
    }

    fn require_no_evictions_since(&self, before: &Survey) -> Outcome<()> {
        match self.evicted_keys == before.evicted_keys {
            true => Ok(()),
            false => Err("it has evicted keys meanwhile; raise maxmemory, and run this again".into()),
        }
    }
}

pub struct Target<'c> {
    config: &'c Config,
    client: Client,
    address: String,
    is_cluster: bool,
    unsent: Vec<u8>,
    unanswered: usize,
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

impl<'c> Target<'c> {
    /// To the primary, which any of its replicas names.
    pub fn connect(address: &str, config: &'c Config) -> Outcome<Target<'c>> {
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
        Ok(Target { config, client, address, is_cluster, unsent: Vec::new(), unanswered: 0 })
    }

    pub fn replace_data(mut self, slices: &[Option<Box<Slice>>]) -> Outcome<()> {
        let slice = slices[0].as_deref().expect("an offline load has one slice");
        let outcome = if self.is_cluster { self.overwrite(slice) } else { self.swap_in(slice) };
        outcome.map_err(|error| format!("cannot restore into {}: {error}", self.address))
    }

    /// Fills spare databases, and swaps them in with one transaction.
    fn swap_in(&mut self, slice: &Slice) -> Outcome<()> {
        let has_data = |table: &Table| !table.is_empty() && table.get(SPARE_MARK.as_bytes()).is_none();
        let used: BTreeSet<_> =
            slice.tables().filter(|(_, table)| has_data(table)).map(|(db, _)| db).collect();
        let (_, count): (String, usize) = self.client.ask(&["CONFIG", "GET", "databases"])??;
        self.empty_spares()?;
        let before = self.survey()?;
        let free = (0..count).rev().filter(|db| !used.contains(db) && !before.taken.contains(db));
        let spares: BTreeMap<_, _> = used.iter().copied().zip(free).collect();
        if spares.len() < used.len() || used.last().is_some_and(|&db| db >= count) {
            return Err(format!(
                "it needs each database of the archive, and {} empty ones; raise databases",
                used.len()
            ));
        }
        before.require_room(slice, before.used_memory)?;
        let outcome = self.fill(slice, &spares, &before).and_then(|taken| self.swap(slice, &spares, taken));
        // That connection may have failed, or be in a transaction.
        outcome.map_err(|error| {
            match Target::connect(&self.address, self.config).and_then(|mut again| again.empty_spares()) {
                Ok(()) => error,
                Err(_) => format!(
                    "{error}. The next restore empties databases {:?}, which it has used",
                    spares.values()
                ),
            }
        })
    }

    /// Gives the databases that have keys then.
    fn fill(
        &mut self,
        slice: &Slice,
        spares: &BTreeMap<usize, usize>,
        before: &Survey,
    ) -> Outcome<BTreeSet<usize>> {
        let filled = spares.iter().try_for_each(|(&db, &spare)| {
            self.select(spare)?;
            self.client.ask::<()>(&["SET", SPARE_MARK, ""])??;
            self.client.ask::<()>(&["WATCH", SPARE_MARK])??;
            self.store(slice, db, |_| true)
        });
        let after = filled
            .and_then(|()| self.survey())
            .map_err(|error| format!("{error}. Its data has not been replaced"))?;
        after.require_no_evictions_since(before).map(|()| after.taken)
    }

    fn swap(
        &mut self,
        slice: &Slice,
        spares: &BTreeMap<usize, usize>,
        taken: BTreeSet<usize>,
    ) -> Outcome<()> {
        let mut transaction = || {
            self.client.ask::<()>(&["MULTI"])??;
            for (db, spare) in spares {
                let [db, spare] = [db, spare].map(usize::to_string);
                for words in [&["SELECT", &spare][..], &["DEL", SPARE_MARK], &["SWAPDB", &db, &spare]] {
                    self.queue(words)?;
                }
            }
            for stale in taken.iter().filter(|db| !spares.contains_key(db)) {
                self.queue(&["SELECT", &stale.to_string()])
                    .and_then(|()| self.queue(&["FLUSHDB", "ASYNC"]))?;
            }
            self.load_functions(slice).and_then(|()| self.flush())?;
            self.client.ask::<Value>(&["EXEC"])?
        };
        match transaction() {
            Ok(Value::Nil) => {
                Err("a client has flushed the spare databases; stop it, and run this again".into())
            }
            Ok(_) => Ok(()),
            Err(error) => {
                Err(format!("{error}. It has either all of its old data or all of the new; run this again"))
            }
        }
    }

    /// Those of a restore that has failed.
    fn empty_spares(&mut self) -> Outcome<()> {
        for db in self.survey()?.taken {
            self.select(db)?;
            if self.client.ask(&["EXISTS", SPARE_MARK])?? {
                self.client.ask::<()>(&["FLUSHDB", "SYNC"])??;
            }
        }
        Ok(())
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
        let before = self.survey()?;
        before.require_room(slice, 0)?;
        self.client.ask::<()>(&["FLUSHALL", "SYNC"])??;
        let filled = self
            .load_functions(slice)
            .and_then(|()| self.store(slice, 0, |entry| holdings.owned.has(slot_of(entry.key()))));
        filled.map_err(|error| format!("{error}. It may have a part of the data; run this again"))?;
        self.survey()?.require_no_evictions_since(&before)
    }

    fn survey(&mut self) -> Outcome<Survey> {
        let info: String = self.client.ask(&["INFO", "keyspace", "stats", "memory"])??;
        let number = |name: &str| field(&info, name).and_then(|text| text.parse().ok()).unwrap_or(0);
        let evicts = field(&info, "maxmemory_policy") != Some("noeviction");
        Ok(Survey {
            taken: databases_in(&info).collect(),
            evicted_keys: number("evicted_keys"),
            used_memory: number("used_memory"),
            evicts_at: Some(number("maxmemory")).filter(|&limit| evicts && limit > 0),
        })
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

    /// Never in a pipeline, whose rest would run in another database if this were refused.
    fn select(&mut self, db: usize) -> Outcome<()> {
        self.client.ask(&["SELECT", &db.to_string()])?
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
