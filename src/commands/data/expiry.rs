//! Commands that set and show deadlines.

use crate::base::time::UnixMs;
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::store::Entry;

/// The four ways to state a deadline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeForm {
    pub fn from_option(option: &[u8]) -> Option<TimeForm> {
        match option {
            b"ex" => Some(TimeForm::Seconds),
            b"px" => Some(TimeForm::Millis),
            b"exat" => Some(TimeForm::UnixSeconds),
            b"pxat" => Some(TimeForm::UnixMillis),
            _ => None,
        }
    }

    /// Milliseconds to a unit, and the time that counts as zero.
    pub fn scale(self, now: UnixMs) -> (i64, i64) {
        match self {
            TimeForm::Seconds => (1000, now.0),
            TimeForm::Millis => (1, now.0),
            TimeForm::UnixSeconds => (1000, 0),
            TimeForm::UnixMillis => (1, 0),
        }
    }

    pub fn deadline(self, amount: Option<i64>, call: &DataCall) -> Outcome<UnixMs> {
        let (unit, origin) = self.scale(call.keys.now);
        let deadline = amount.and_then(|amount| amount.checked_mul(unit)?.checked_add(origin)).map(UnixMs);
        deadline
            .ok_or_else(|| Error::new(format_args!("invalid expire time in '{}' command", call.command.name)))
    }

    pub fn positive_deadline(self, amount: &[u8], call: &DataCall) -> Outcome<UnixMs> {
        self.deadline(Some(integer(amount)?).filter(|&amount| amount > 0), call)
    }
}

/// `NX`, `XX`, `GT` and `LT`.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    if_none: bool,
    if_any: bool,
    if_later: bool,
    if_sooner: bool,
}

impl Conditions {
    /// Returns whether the option, in lower case, is one of them.
    pub fn accept(&mut self, option: &[u8]) -> bool {
        *match option {
            b"nx" => &mut self.if_none,
            b"xx" => &mut self.if_any,
            b"gt" => &mut self.if_later,
            b"lt" => &mut self.if_sooner,
            _ => return false,
        } = true;
        true
    }

    pub fn count(self) -> usize {
        [self.if_none, self.if_any, self.if_later, self.if_sooner].into_iter().map(usize::from).sum()
    }

    pub fn allow(self, old: Option<UnixMs>, new: UnixMs) -> bool {
        match old {
            None => !self.if_any && !self.if_later,
            Some(old) => !self.if_none && (!self.if_later || new > old) && (!self.if_sooner || new < old),
        }
    }
}

pub fn expire(call: &mut DataCall) -> Outcome {
    set_deadline(call, TimeForm::Seconds)
}

pub fn pexpire(call: &mut DataCall) -> Outcome {
    set_deadline(call, TimeForm::Millis)
}

pub fn expireat(call: &mut DataCall) -> Outcome {
    set_deadline(call, TimeForm::UnixSeconds)
}

pub fn pexpireat(call: &mut DataCall) -> Outcome {
    set_deadline(call, TimeForm::UnixMillis)
}

fn set_deadline(call: &mut DataCall, form: TimeForm) -> Outcome {
    let (key, amount) = (call.args.word(), call.args.word());
    let mut conditions = Conditions::default();
    if let Some(option) = call.args.find(|option| !conditions.accept(&keyword(option))) {
        return Err(Error::quoting("Unsupported option ", option, ""));
    }
    if conditions.if_none && conditions.count() > 1 {
        return Err(Error::new("NX and XX, GT or LT options at the same time are not compatible"));
    }
    if conditions.if_later && conditions.if_sooner {
        return Err(Error::new("GT and LT options at the same time are not compatible"));
    }
    let new = form.deadline(Some(integer(amount)?), call)?;
    let allowed = call.keys.read_for_write(key).is_some_and(|entry| conditions.allow(entry.deadline(), new));
    if allowed {
        call.keys.set_deadline(key, Some(new));
    }
    call.reply.integer(allowed.into());
    Ok(())
}

pub fn persist(call: &mut DataCall) -> Outcome {
    let key = call.args.word();
    let was_volatile = call.keys.read_for_write(key).is_some_and(Entry::is_volatile);
    if was_volatile {
        call.keys.set_deadline(key, None);
    }
    call.reply.integer(was_volatile.into());
    Ok(())
}

pub fn ttl(call: &mut DataCall) -> Outcome {
    show_deadline(call, TimeForm::Seconds)
}

pub fn pttl(call: &mut DataCall) -> Outcome {
    show_deadline(call, TimeForm::Millis)
}

pub fn expiretime(call: &mut DataCall) -> Outcome {
    show_deadline(call, TimeForm::UnixSeconds)
}

pub fn pexpiretime(call: &mut DataCall) -> Outcome {
    show_deadline(call, TimeForm::UnixMillis)
}

fn show_deadline(call: &mut DataCall, form: TimeForm) -> Outcome {
    let (unit, origin) = form.scale(call.keys.now);
    call.reply.integer(match call.keys.inspect(call.args.word()).map(Entry::deadline) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => (deadline.0 - origin).saturating_add(unit / 2) / unit,
    });
    Ok(())
}
