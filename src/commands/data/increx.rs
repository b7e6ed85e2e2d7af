//! `INCREX`: a counter with bounds and a lifetime, as a rate limiter needs.

use rustc_apfloat::Float;

use super::expiry::TimeForm;
use super::extended_float::{self, Extended};
use super::strings::number_at;
use crate::commands::call::{integer, keyword};
use crate::commands::{DataCall, Error, Outcome};
use crate::protocol::{Args, parse_integer};
use crate::store::EventClass;

#[derive(Clone, Copy, Default)]
struct Options<'a> {
    by: Option<&'a [u8]>,
    is_float: bool,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    /// `Some(None)` is `PERSIST`.
    lifetime: Option<Option<(TimeForm, &'a [u8])>>,
    /// Whether a key that has a deadline keeps it.
    keeps_deadline: bool,
}

impl<'a> Options<'a> {
    fn parse(mut args: Args<'a>) -> Outcome<Options<'a>> {
        let mut options = Options::default();
        while let Some(option) = args.next() {
            let (name, mut value) = (keyword(option), || args.next().ok_or(Error::SYNTAX));
            match (&name[..], TimeForm::from_option(&name)) {
                (b"byint" | b"byfloat", _) if options.by.is_none() => {
                    (options.by, options.is_float) = (Some(value()?), &name[..] == b"byfloat");
                    Step::of(&Options { lower: None, upper: None, ..options })?;
                }
                (b"lbound", _) if options.lower.is_none() => options.lower = Some(value()?),
                (b"ubound", _) if options.upper.is_none() => options.upper = Some(value()?),
                (b"saturate", _) if !options.saturates => options.saturates = true,
                (b"enx", _) if !options.keeps_deadline && options.lifetime != Some(None) => {
                    options.keeps_deadline = true
                }
                (b"persist", _) if options.lifetime.is_none() && !options.keeps_deadline => {
                    options.lifetime = Some(None)
                }
                (_, Some(form)) if options.lifetime.is_none() => {
                    options.lifetime = Some(Some((form, value()?)))
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    /// The increment and the two bounds.
    fn numbers<T: PartialOrd>(
        &self,
        parse: impl Fn(&[u8]) -> Option<T>,
        defaults: [T; 3],
        what: &str,
    ) -> Outcome<[T; 3]> {
        let read = |word: Option<&[u8]>, default, name| {
            word.map_or(Some(default), &parse).ok_or_else(|| Error::new(format_args!("{name} is not {what}")))
        };
        let [by, lower, upper] = defaults;
        let numbers = [
            read(self.by, by, "Increment")?,
            read(self.lower, lower, "LBOUND")?,
            read(self.upper, upper, "UBOUND")?,
        ];
        if numbers[1] > numbers[2] {
            Err(Error::new("LBOUND can't be greater than UBOUND"))
        } else {
            Ok(numbers)
        }
    }
}

enum Step {
    Integer([i64; 3]),
    Float([Extended; 3]),
}

const OVERFLOW: Error = Error::coded("ERR applied increment would overflow");

impl Step {
    fn of(options: &Options) -> Outcome<Step> {
        if !options.is_float {
            return options
                .numbers(parse_integer, [1, i64::MIN, i64::MAX], "an integer or out of range")
                .map(Step::Integer);
        }
        let defaults = [Extended::ZERO, -Extended::largest(), Extended::largest()];
        match options.numbers(extended_float::parse, defaults, "a valid float")? {
            [by, ..] if by.is_infinite() => Err(Error::new("BYFLOAT increment cannot be Infinity")),
            numbers => Ok(Step::Float(numbers)),
        }
    }

    /// The value to reply with, and what has been added to it, unless the step is out of bounds.
    fn from(&self, old: &[u8], saturates: bool) -> Outcome<(String, Option<String>)> {
        match *self {
            Step::Integer([by, lower, upper]) => {
                let old = integer(old)?;
                let new = old.saturating_add(by).clamp(lower, upper);
                if Some(new) != old.checked_add(by) && !saturates {
                    return Ok((old.to_string(), None));
                }
                Ok((new.to_string(), Some(new.checked_sub(old).ok_or(OVERFLOW)?.to_string())))
            }
            Step::Float([by, lower, upper]) => {
                let old = extended_float::parse(old).ok_or(Error::NOT_A_FLOAT)?;
                if old.is_infinite() {
                    return Err(Error::new("value cannot be Infinity"));
                }
                let sum = (old + by).value;
                let new = sum.max(lower.max(-Extended::largest())).min(upper.min(Extended::largest()));
                if new != sum && !saturates {
                    return Ok((extended_float::format(old), None));
                }
                let added = Some((new - old).value).filter(|added| added.is_finite()).ok_or(OVERFLOW)?;
                Ok((extended_float::format(new), Some(extended_float::format(added))))
            }
        }
    }
}

pub fn increx(call: &mut DataCall) -> Outcome {
    let (key, options) = (call.args.word(), Options::parse(call.args)?);
    let step = Step::of(&options)?;
    if options.keeps_deadline && options.lifetime.is_none() {
        return Err(Error::new("ENX flag requires an expiration"));
    }
    let asked =
        options.lifetime.flatten().map(|(form, amount)| form.positive_deadline(amount, call)).transpose()?;
    let (old, old_deadline) = number_at(call, key)?;
    let (value, added) = step.from(old, options.saturates)?;
    call.reply.array(2);
    for number in [&value, added.as_deref().unwrap_or("0")] {
        if options.is_float {
            call.reply.spelled_double(number)
        } else {
            call.reply.integer(integer(number.as_bytes())?)
        }
    }
    let is_kept = options.lifetime.is_none() || options.keeps_deadline && old_deadline.is_some();
    if added.is_none() {
        return Ok(());
    } else if !is_kept && asked.is_some_and(|deadline| deadline <= call.keys.expiry_clock) {
        call.keys.remove(key);
        return Ok(());
    }
    call.keys.put(key, value.as_bytes(), if is_kept { old_deadline } else { asked });
    call.keys.notify(EventClass::STRING, if options.is_float { "incrbyfloat" } else { "incrby" }, key);
    if !is_kept && asked.or(old_deadline).is_some() {
        call.keys.notify(EventClass::GENERIC, asked.map_or("persist", |_| "expire"), key);
    }
    Ok(())
}
