//! What the server records about its own work.

use std::net::{IpAddr, Ipv4Addr};

use super::{Setting, row};
use crate::config::Config;
use crate::config::values::{self, NOT_AN_INTEGER, Parsed};

const MAX_PERCENTILES: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Monitoring {
    /// Negative turns the slow log off.
    slow_micros: i64,
    /// How many slow commands, large requests and large replies are kept.
    pub log_lens: [usize; 3],
    /// The most bytes that are not logged.
    pub large_request: usize,
    pub large_reply: usize,
    /// Zero turns the record of spikes off.
    pub spike_millis: u64,
    /// The lower of those two thresholds, in nanoseconds.
    pub notable_nanos: u64,
    pub tracks_latency: bool,
    pub percentiles: Vec<f64>,
    /// Zero is no endpoint.
    pub metrics_port: u16,
    metrics_ip: Option<IpAddr>,
}

impl Monitoring {
    pub fn slow_nanos(&self) -> u64 {
        u64::try_from(self.slow_micros).map_or(u64::MAX, |micros| micros.saturating_mul(1000))
    }

    pub fn spike_nanos(&self) -> u64 {
        if self.spike_millis == 0 { u64::MAX } else { self.spike_millis.saturating_mul(1_000_000) }
    }

    pub fn metrics_ip(&self) -> IpAddr {
        self.metrics_ip.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    fn set_thresholds(&mut self, slow_micros: i64, spike_millis: u64) {
        (self.slow_micros, self.spike_millis) = (slow_micros, spike_millis);
        self.notable_nanos = self.slow_nanos().min(self.spike_nanos());
    }
}

#[rustfmt::skip]
pub const ROWS: &[Setting] = &[
    row("slowlog-log-slower-than", "MICROSECONDS", "10000", "How long a command must take to enter SLOWLOG. -1 turns it off.").alias("commandlog-execution-slower-than")
        .field(|config| config.monitoring.slow_micros.to_string(), set_slow),
    row("slowlog-max-len", "N", "128", "How many commands SLOWLOG keeps.").alias("commandlog-slow-execution-max-len").field(
        |config| config.monitoring.log_lens[0].to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|len| config.monitoring.log_lens[0] = len),
    ),
    row("commandlog-request-larger-than", "BYTES", "1048576", "How large a request must be to enter COMMANDLOG. -1 turns it off.").field(
        |config| (config.monitoring.large_request as isize).to_string(),
        |config, text| size_or_off(text).map(|bytes| config.monitoring.large_request = bytes),
    ),
    row("commandlog-reply-larger-than", "BYTES", "1048576", "The same for a reply.").field(
        |config| (config.monitoring.large_reply as isize).to_string(),
        |config, text| size_or_off(text).map(|bytes| config.monitoring.large_reply = bytes),
    ),
    row("commandlog-large-request-max-len", "N", "128", "How many large requests COMMANDLOG keeps.").field(
        |config| config.monitoring.log_lens[1].to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|len| config.monitoring.log_lens[1] = len),
    ),
    row("commandlog-large-reply-max-len", "N", "128", "How many large replies it keeps.").field(
        |config| config.monitoring.log_lens[2].to_string(),
        |config, text| values::integer(text, 0..=isize::MAX as usize).map(|len| config.monitoring.log_lens[2] = len),
    ),
    row("latency-monitor-threshold", "MILLISECONDS", "0", "How long a command must take to be a spike in LATENCY LATEST. 0 turns it off.").field(
        |config| config.monitoring.spike_millis.to_string(),
        |Config { monitoring, .. }, text| values::integer(text, 0..=isize::MAX as usize).map(|millis| monitoring.set_thresholds(monitoring.slow_micros, millis as u64)),
    ),
    row("latency-tracking", "yes|no", "yes", "Whether to keep a histogram of each command's times.").field(
        |config| values::show_switch(config.monitoring.tracks_latency),
        |config, text| values::switch(text).map(|on| config.monitoring.tracks_latency = on),
    ),
    row("latency-tracking-info-percentiles", "PERCENTILE...", "50 99 99.9", "The percentiles that INFO latencystats gives.").field(
        |config| config.monitoring.percentiles.iter().map(f64::to_string).collect::<Vec<_>>().join(" "),
        set_percentiles,
    ),
    row("metrics-port", "PORT", "0", "The port for /metrics, /primary, /replica and /health. 0 serves nothing.").at_start().field(
        |config| config.monitoring.metrics_port.to_string(),
        |config, text| values::integer(text, 0..=65535).map(|port| config.monitoring.metrics_port = port as u16),
    ),
    row("metrics-bind", "ADDRESS", "127.0.0.1", "The address on which those are served. They ask for no password.").at_start().field(
        |config| config.monitoring.metrics_ip().to_string(),
        |config, text| text.parse().map(|ip| config.monitoring.metrics_ip = Some(ip)).map_err(|_| format!("{text:?} is not an IP address")),
    ),
];

fn size_or_off(text: &str) -> Parsed<usize> {
    if text == "-1" { Ok(usize::MAX) } else { values::size(text, 0..=isize::MAX as usize) }
}

fn set_slow(Config { monitoring, .. }: &mut Config, text: &str) -> Parsed<()> {
    match text.parse().map_err(|_| NOT_AN_INTEGER)? {
        ..-1 => return Err(format!("argument must be between -1 and {} inclusive", i64::MAX)),
        micros => monitoring.set_thresholds(micros, monitoring.spike_millis),
    }
    Ok(())
}

fn set_percentiles(config: &mut Config, text: &str) -> Parsed<()> {
    let parse = |word: &str| match word.parse::<f64>() {
        Ok(percentile) if (0.0..=100.0).contains(&percentile) => Ok(percentile),
        Ok(_) => Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]"),
        Err(_) => Err("Invalid latency-tracking-info-percentiles parameters"),
    };
    if text.split_whitespace().count() > MAX_PERCENTILES {
        return Err(format!("give at most {MAX_PERCENTILES} percentiles"));
    }
    config.monitoring.percentiles = text.split_whitespace().map(parse).collect::<Result<_, _>>()?;
    Ok(())
}
