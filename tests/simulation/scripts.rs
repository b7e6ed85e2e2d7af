//! The one script that clients send, and its model. Its arguments are its program, so it declares no keys.
//!
//! Each step is a command and ends with `;`. A `$` stands for the last string that a step replied with, which
//! carries data from one shard to another. `SPIN n` only takes time.

use bytes::Bytes;

use crate::model::Command;

pub const SOURCE: &str = "
local replies, words, last = {}, {}, 'none'
for _, word in ipairs(ARGV) do
  if word ~= ';' then
    words[#words + 1] = word == '$' and last or word
  elseif words[1] == 'SPIN' then
    for _ = 1, tonumber(words[2]) do redis.call('EXISTS', 'spin') end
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
pub fn line(name: &str, steps: &[String]) -> String {
    format!("{name} script 0 {} ;", steps.join(" ; "))
}

pub fn is_to_be_killed(script: &Command) -> bool {
    script.0[3] == "SPIN" && script.number(4) == UNTIL_KILLED
}

/// Returns the script's reply, given those of its steps.
pub fn run(script: &Command, mut run_step: impl FnMut(Command) -> Vec<u8>) -> Vec<u8> {
    let (mut replies, mut last) = (Vec::new(), Bytes::from("none"));
    let steps = script.0[3..].split(|word| word == ";");
    for words in steps.filter(|words| words.first().is_some_and(|name| name != "SPIN")) {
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
