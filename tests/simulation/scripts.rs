//! The one script that clients send, and its model. Its arguments are its program, whatever keys it declares.
//!
//! Each step is a command and ends with `;`. A `$` stands for the last string that a step replied with, which
//! carries data from one shard to another. `SPIN n` only takes time.

use bytes::Bytes;
use quorate::store::{Placement, ShardSet};

use crate::model::Command;

pub const SOURCE: &str = "
local replies, words, last = {}, {}, 'none'
for _, word in ipairs(ARGV) do
  if word ~= ';' then
    words[#words + 1] = word == '$' and last or word
  elseif words[1] == 'SPIN' then
    for _ = 1, tonumber(words[2]) do redis.call('ECHO', 'spin') end
    words = {}
  else
    local reply = redis.pcall(unpack(words))
    if type(reply) == 'string' then last = reply end
    replies[#replies + 1] = reply
    words = {}
  end
end
return replies";

/// A script that spins this often at its start is killed long before its next step.
pub const UNTIL_KILLED: i64 = 2000;

/// `name` is `EVAL` or `EVAL_RO`. The source is filled in when it is sent.
pub fn line(name: &str, keys: &[String], steps: &[String]) -> String {
    let words =
        [&[name.into(), "script".into(), keys.len().to_string()], keys, &[steps.join(" ; "), ";".into()]]
            .concat();
    words.join(" ")
}

fn steps(script: &Command) -> impl Iterator<Item = Command> {
    let steps = script.0[3 + script.number(2) as usize..].split(|word| word == ";");
    steps.filter(|words| !words.is_empty()).map(|words| Command(words.to_vec()))
}

/// Whether it is sure to be undone if it runs on `shards`. It may be for other reasons too.
pub fn must_stray(script: &Command, shards: ShardSet, placement: Placement) -> bool {
    let strays = |step: Command| match step.name() {
        "SPIN" => step.number(1) > 100,
        "FLUSHALL" => true,
        _ => step.keys().any(|key| !shards.contains(placement.shard_of(key))),
    };
    shards != placement.all() && steps(script).any(strays)
}

pub fn is_to_be_killed(script: &Command) -> bool {
    steps(script).next().is_some_and(|first| first.name() == "SPIN" && first.number(1) == UNTIL_KILLED)
}

/// Returns the script's reply, given those of its steps.
pub fn run(script: &Command, mut run_step: impl FnMut(Command) -> Vec<u8>) -> Vec<u8> {
    let (mut replies, mut last) = (Vec::new(), Bytes::from("none"));
    for Command(words) in steps(script).filter(|step| step.name() != "SPIN") {
        let words = words.iter().map(|word| if word == "$" { &last } else { word });
        let reply = run_step(Command(words.cloned().collect()));
        if reply[0] == b'$' && reply[1] != b'-' {
            let start = memchr::memchr(b'\n', &reply).expect("a length comes first") + 1;
            last = Bytes::copy_from_slice(&reply[start..reply.len() - 2]);
        }
        replies.push(reply);
    }
    [format!("*{}\r\n", replies.len()).into_bytes(), replies.concat()].concat()
}
