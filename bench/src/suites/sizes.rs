//! The bytes that a key takes in a snapshot and in a full sync.

use anyhow::Result;

use super::Suite;
use crate::report::{Metric, Report};
use crate::servers::{Contender, Server};
use crate::setup::Setup;

const BYTES: Metric = Metric::cost("Bytes per key");

pub struct Sizes;

impl Suite for Sizes {
    fn run(self, setup: &Setup, contenders: &[Contender], report: &mut Report) -> Result<()> {
        for (column, contender) in contenders.iter().enumerate() {
            let primary = Server::filled(contender, 0..setup.keys)?;
            primary.call::<()>(&["SAVE"])?;
            report.add(BYTES, "snapshot", column, primary.bytes_on_disk() as f64 / setup.keys as f64);
            let replica = primary.start_replica()?;
            primary.await_replicas(1)?;
            let received: f64 = replica.info()?.get("total_net_repl_input_bytes")?;
            report.add(BYTES, "full sync", column, received / setup.keys as f64);
        }
        Ok(())
    }
}
