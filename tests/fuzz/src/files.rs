//! Dumps, logs and Redis's append-only files.

use std::fs;

use bytes::Buf;
use quorate::base::time::UnixMs;
use quorate::base::{History, Id};
use quorate::config::Config;
use quorate::control::{DiskEvent, Loading};
use quorate::disk::archive::{self, Point};
use quorate::disk::{self, DiskWorker, LOG_DIRECTORY, Loader, Shards};
use quorate::log::format::{self, BlockHeader, BlockKind, Identity};
use quorate::protocol::encode_request;
use quorate::replication::wire::Header;
use quorate::store::ShardId;
use tempfile::TempDir;

use crate::values::{are_modest, check_dumps, hasher};

thread_local!(static EMPTY_LOG: (Config, TempDir) = empty_log());

struct Nobody;

impl Shards for Nobody {
    fn tell(&self, _: DiskEvent) {}
    fn wake(&self, _: ShardId) {}
    fn finish(&self) {}
}

fn loader(config: &Config) -> Loader {
    Loader::new(config.shards, &hasher(), config.rules.thresholds, UnixMs(1000))
}

fn empty_log() -> (Config, TempDir) {
    let (mut config, dir) = (Config::new(), TempDir::new().unwrap());
    (config.dir, config.shards) = (dir.path().into(), 2);
    let disk_worker = DiskWorker::new(&config, Box::new(Nobody));
    disk_worker.recover(&config, loader(&config), History::new(Id::NONE), &Loading::default()).unwrap();
    (config, dir)
}

pub fn rdb_file(input: &[u8]) {
    let mut loader = EMPTY_LOG.with(|(config, _)| loader(config));
    // As after a fault, when `--salvage` writes what came before it.
    let _ = loader.read_rdb(input);
    loader.into_slices().iter().flatten().for_each(|slice| check_dumps(slice));
}

/// The input is an increment, a base, a dump and a manifest, with `|||` between them. Those at the end may be left out.
pub fn append_only(input: &[u8]) {
    // A few bytes of these may take any time or memory.
    let lowered = input.to_ascii_lowercase();
    let has = |name: &str| lowered.windows(name.len()).any(|window| window == name.as_bytes());
    if ["eval", "setrange", "setbit", "bitfield"].into_iter().any(has) {
        return;
    }
    let (mut config, dir, mut rest) = (Config::new(), TempDir::new().unwrap(), Some(input));
    config.dir = dir.path().into();
    let files = dir.path().join("appendonlydir");
    fs::create_dir(&files).unwrap();
    let listing = &b"file b seq 1 type b\nfile i seq 1 type i\n"[..];
    for (name, default) in
        [("i", None), ("b", Some(&[][..])), ("../dump.rdb", None), ("appendonly.aof.manifest", Some(listing))]
    {
        let end = rest.and_then(|rest| rest.windows(3).position(|window| window == b"|||"));
        let bytes = rest.map(|rest| &rest[..end.unwrap_or(rest.len())]).or(default);
        bytes.inspect(|bytes| fs::write(files.join(name), bytes).unwrap());
        rest = rest.zip(end).map(|(rest, end)| &rest[end + 3..]);
    }
    // An error says that there is nothing to read.
    let _ = disk::inspect(&config);
}

fn has_modest_frames(mut frames: &[u8]) -> bool {
    while let Some(header) =
        frames.split_off(..Header::LEN).and_then(|bytes| Header::decode(bytes.try_into().ok()?))
    {
        if !frames.split_off(..header.len).is_none_or(are_modest) {
            return false;
        }
    }
    true
}

/// The input is pieces of two files, each after a byte that says what it is and one that gives its length.
/// Checksums are filled in, so that the reader looks further.
fn two_logs(mut input: &[u8]) -> [Vec<u8>; 2] {
    let mut files = [0, 1].map(|shard| format::encode_head(Identity { generation: 1, shard, shards: 2 }));
    while let (Ok(lead), Ok(len)) = (input.try_get_u8(), input.try_get_u8()) {
        let file = &mut files[usize::from(lead % 2)];
        let (piece, end) = (input.split_off(..input.len().min(len.into())).unwrap(), file.len() as u64);
        let block = |kind| [BlockHeader::new(kind, end, piece).bytes(), piece].concat();
        match lead / 2 % 8 {
            0..4 if has_modest_frames(piece) => file.extend(block(BlockKind::Frames)),
            4 => file.extend(block(BlockKind::Note)),
            5 => {
                let (at, mark) = format::encode_mark(0, end + u64::from(len));
                file[at as usize..][..mark.len()].copy_from_slice(&mark);
            }
            6 => file[..piece.len()].copy_from_slice(piece),
            _ => file.extend(piece),
        }
    }
    files
}

pub fn log_files(input: &[u8]) {
    EMPTY_LOG.with(|(config, _)| {
        for (shard, bytes) in two_logs(input).iter().enumerate() {
            fs::write(config.dir.join(LOG_DIRECTORY).join(format!("1-{shard}.log")), bytes).unwrap();
        }
        disk::inspect(config).unwrap();
    });
}

/// The input is the JSON of an index, the times of two volumes and their logs, with `|` between them. Checksums are filled in.
pub fn archive(input: &[u8]) {
    let [index, first, second, logs] = input.splitn(4, |&byte| byte == b'|').collect::<Vec<_>>()[..] else {
        return;
    };
    let Ok(mut index @ serde_json::Value::Object(_)) = serde_json::from_slice(index) else { return };
    let (mut config, dir) = (Config::new(), TempDir::new().unwrap());
    config.persistence.archive_dir = dir.path().into();
    for (number, times) in [first, second].into_iter().enumerate() {
        let volume = dir.path().join(format!("{number:013}-00000000"));
        fs::create_dir(&volume).unwrap();
        (index["lengths"], index["times_checksum"]) =
            (serde_json::json!({ "times": times.len(), "1-0.log": 9999 }), crc32fast::hash(times).into());
        let sealed =
            format!("quorate-archive 1 {:08x}\n{index}", crc32fast::hash(index.to_string().as_bytes()));
        let [one, other] = two_logs(logs);
        for (name, bytes) in
            [("index", sealed.as_bytes()), ("times", times), ("1-0.log", &one), ("1-1.log", &other)]
        {
            fs::write(volume.join(name), bytes).unwrap();
        }
    }
    let _ = archive::search(&config, Some("*"), &mut std::io::sink());
    let _ = ["latest", "2", "1970-01-01T00:00:00.005Z"]
        .map(|point| archive::restore(&config, &point.parse::<Point>().unwrap()));
}

/// The input is a pattern or format, a line break, and data for the decoders that scripts have.
pub fn lua_data(input: &[u8]) {
    const SCRIPT: &str = "local form, data = ARGV[1], ARGV[2]
        for _, codec in ipairs{{cjson.decode, cjson.encode}, {cmsgpack.unpack, cmsgpack.pack}} do
            local is_read, value = pcall(codec[1], data)
            if is_read then pcall(codec[2], value) end
        end
        pcall(struct.unpack, form, data)
        pcall(string.gsub, data:sub(1, 12), form:sub(1, 16), form)";
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let (form, data) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let (mut config, dir) = (Config::new(), TempDir::new().unwrap());
    config.dir = dir.path().into();
    fs::write(
        dir.path().join("appendonly.aof"),
        encode_request(&[b"EVAL", SCRIPT.as_bytes(), b"0", form, data]),
    )
    .unwrap();
    let (report, _) = disk::inspect(&config).unwrap();
    assert!(!report.contains("Fault"), "{report}");
}
