//! Runs the commands of Redis's append-only files, before there is a server. There is nobody to ask for a result.

use std::io;
use std::sync::Arc;

use bytes::Buf;

use super::{Primary, explain};
use crate::access::Session;
use crate::base::time::{Moment, Now, UnixMs};
use crate::base::{ClientId, Offset};
use crate::commands::call::keyword;
use crate::commands::{Barrier, BatchContext, CommandScratch, Context, Outcome};
use crate::config::Config;
use crate::control::{Admission, ServerState};
use crate::net::{Address, Peer};
use crate::protocol::{Args, Words};
use crate::store::{Keyspace, ShardSet};

pub struct FileRunner<'a> {
    primary: Primary<'a>,
    server: Arc<ServerState>,
    scratch: CommandScratch,
    /// How many commands may have given another result than on Redis, and the name of the first.
    pub guesses: Option<(u64, String)>,
}

impl<'a> FileRunner<'a> {
    pub fn new(config: &'a Config) -> FileRunner<'a> {
        let nowhere = Address::Unix("");
        let session = Session::new(ClientId(0), Peer { remote: nowhere, local: nowhere, fd: -1 }, Moment(0));
        // Scripts write as on a primary.
        let mut own = config.clone();
        own.replicaof = None;
        FileRunner {
            primary: Primary { guesses: true, takes_scripts: true, ..Primary::new(session, config) },
            server: Arc::new(ServerState::new(own, Moment(0), &mut fastrand::Rng::new())),
            scratch: CommandScratch::new(0, |_, _, _, _| Err(io::ErrorKind::Unsupported.into())),
            guesses: None,
        }
    }

    /// Each file starts in the first database.
    pub fn begin_file(&mut self) {
        self.primary.client.session.db = 0;
    }

    /// The commands ahead of one that fails stay in effect.
    pub fn run<'w>(
        &mut self,
        mut keys: Keyspace,
        commands: impl Iterator<Item = Args<'w>>,
    ) -> Result<(), String> {
        keys.expiry_clock = UnixMs(i64::MIN);
        let batch_context = BatchContext {
            linked_shards: ShardSet::default(),
            shard: 0,
            now: Now::default(),
            admission: Admission::default(),
            offset_before: Offset(0),
            writes_at: Some(Offset(1)),
            tracks_reads: false,
            released: Offset(0),
        };
        let (server, scratch, barrier) = (&mut self.server, &mut self.scratch, &mut Barrier::default());
        let mut context = Context {
            keys,
            server,
            batch_context,
            depends_on: Offset(0),
            scratch,
            barrier,
            service_io: &mut || Moment(0),
        };
        for words in commands {
            context.run_words(words, &mut self.primary).map_err(|error| explain(words, &error))?;
            if std::mem::take(&mut self.primary.is_unsure) {
                let name = || words.at(0).to_ascii_uppercase().escape_ascii().to_string();
                self.guesses.get_or_insert_with(|| (0, name())).0 += 1;
            }
        }
        Ok(())
    }
}

impl Context<'_> {
    /// Redis 6 and earlier may log a script in place of its effects.
    pub(super) fn run_script(&mut self, words: Args, primary: &mut Primary) -> Outcome {
        let mut run = |words: &[&[u8]]| self.run_for(Words::from_iter(words).args(), primary);
        match (&keyword(words.at(0))[..], words.after(1).next()) {
            (b"script", Some(action)) if action.eq_ignore_ascii_case(b"flush") => return Ok(()),
            (b"script", _) => return self.run_for(words, primary),
            // Their cache forgets nothing.
            (b"eval", Some(source)) => run(&[b"script", b"load", source])?,
            _ => {}
        }
        // They give every script the same random numbers.
        run(&[b"eval", b"math.randomseed(0)", b"0"])?;
        // A script that failed after a write is logged too, but this one may have failed only here.
        primary.is_unsure |= match self.run_for(words, primary) {
            Err(error) if error.as_ref().starts_with(b"NOSCRIPT") => return Err(error),
            outcome => outcome.is_err() || primary.unheard.chunk().starts_with(b"-"),
        };
        Ok(())
    }
}
