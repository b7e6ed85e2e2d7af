//! Conditions on a string's value or its digest, and the commands that delete by them.

use xxhash_rust::xxh3::xxh3_64;

use crate::commands::call::keyword;
use crate::commands::{DataCall, Error, Outcome};
use crate::store::Entry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Test {
    wants_equal: bool,
    is_of_digest: bool,
}

#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    pub test: Test,
    pub operand: &'a [u8],
}

impl Test {
    /// `option` is in lower case.
    pub fn named(option: &[u8]) -> Option<Test> {
        matches!(option, b"ifeq" | b"ifne" | b"ifdeq" | b"ifdne")
            .then(|| Test { wants_equal: option.ends_with(b"eq"), is_of_digest: option.starts_with(b"ifd") })
    }
}

fn digest_of(entry: &Entry) -> String {
    format!("{:016x}", xxh3_64(entry.value()))
}

impl Comparison<'_> {
    /// A missing key equals nothing.
    pub fn holds_for(self, entry: Option<&Entry>) -> Outcome<bool> {
        let is_equal = match entry {
            None => false,
            Some(entry) if !self.test.is_of_digest => entry.value() == self.operand,
            Some(entry) if self.operand.len() == 16 => {
                digest_of(entry).as_bytes().eq_ignore_ascii_case(self.operand)
            }
            Some(_) => return Err(Error::new("must be exactly 16 hexadecimal characters")),
        };
        Ok(is_equal == self.test.wants_equal)
    }
}

pub fn digest(call: &mut DataCall) -> Outcome {
    call.reply.optional_bulk(call.keys.text(call.args.word())?.map(digest_of));
    Ok(())
}

pub fn delex(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    let is_allowed = match (call.args.len(), call.keys.read_for_write(key)) {
        (0, entry) => entry.is_some(),
        (2, None) => false,
        (2, Some(entry)) => {
            entry
                .as_text()
                .map_err(|_| Error::new("Key should be of string type if conditions are specified"))?;
            let test = Test::named(&keyword(call.args.word()));
            let test =
                test.ok_or_else(|| Error::new("Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE"))?;
            Comparison { test, operand: call.args.word() }.holds_for(Some(entry))?
        }
        _ => return Err(Error::arity(call.command.name)),
    };
    call.reply.integer((is_allowed && call.keys.remove(key)).into());
    Ok(())
}

pub fn delifeq(call: &mut DataCall) -> Outcome {
    let (key, value) = (call.args.word(), call.args.word());
    let is_equal = call.keys.text_for_write(key)?.is_some_and(|entry| entry.value() == value);
    call.reply.integer((is_equal && call.keys.remove(key)).into());
    Ok(())
}
