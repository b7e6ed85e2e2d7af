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
    fn scale(self, now: UnixMs) -> (i64, i64) {
        match self {
            TimeForm::Seconds => (1000, now.0),
            TimeForm::Millis => (1, now.0),
            TimeForm::UnixSeconds => (1000, 0),
            TimeForm::UnixMillis => (1, 0),
        }
    }

    fn deadline(self, amount: Option<i64>, call: &DataCall) -> Outcome<UnixMs> {
        let (unit, origin) = self.scale(call.keys.now);
        let deadline = amount.and_then(|amount| amount.checked_mul(unit)?.checked_add(origin)).map(UnixMs);
        deadline
            .ok_or_else(|| Error::new(format_args!("invalid expire time in '{}' command", call.command.name)))
    }

    pub fn positive_deadline(self, amount: &[u8], call: &DataCall) -> Outcome<UnixMs> {
        self.deadline(Some(integer(amount)?).filter(|&amount| amount > 0), call)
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
    let (mut if_none, mut if_any, mut if_later, mut if_sooner) = (false, false, false, false);
    for option in call.args {
        match &keyword(option)[..] {
            b"nx" => if_none = true,
            b"xx" => if_any = true,
            b"gt" => if_later = true,
            b"lt" => if_sooner = true,
            _ => return Err(Error::quoting("Unsupported option ", option, "")),
        }
    }
    if if_none && (if_any || if_later || if_sooner) {
        return Err(Error::new("NX and XX, GT or LT options at the same time are not compatible"));
    }
    if if_later && if_sooner {
        return Err(Error::new("GT and LT options at the same time are not compatible"));
    }
    let new = form.deadline(Some(integer(amount)?), call)?;
    let allowed = call.keys.read_for_write(key).is_some_and(|entry| match entry.deadline() {
        None => !if_any && !if_later,
        Some(old) => !if_none && (!if_later || new > old) && (!if_sooner || new < old),
    });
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
