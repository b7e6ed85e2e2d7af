//! `--demo cluster`: three groups, which are rebalanced and lose a primary under writes.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use quorate::config::Config;

use super::site::{Site, Writer, write_for};

const WRITES_FOR: Duration = Duration::from_millis(500);
/// Those of `numbers:0` and up lie in all three thirds of the slots.
const KEYS: usize = 9;

pub fn play(site: &Site, _: &Config) -> io::Result<()> {
    let (mut out, etcd, mut members) = (io::stdout(), &site.etcd, Vec::new());
    for name in ["g1", "g2", "g3"] {
        let group = site.start_group(&["--group", name, "--cluster-enabled", "yes"])?;
        let mut client = site.client(&group);
        client.await_voters()?;
        members.extend(group);
        let listed = format!("cluster_known_nodes:{}\r", members.len());
        site.client(&members[..1])
            .insist("CLUSTER INFO", |info| info.contains("cluster_state:ok") && info.contains(&listed))?;
    }
    writeln!(
        out,
        "etcd is running on {etcd}, and groups g1, g2 and g3, each of three servers with a line like:\n"
    )?;
    writeln!(out, "    quorate --etcd {etcd} --group g1 --cluster-enabled yes\n")?;

    let mut writers: Vec<_> =
        (0..KEYS).map(|key| Writer::new(site.client(&members), format!("numbers:{key}"))).collect();
    let confirmed = |writers: &[Writer]| writers.iter().map(|writer| writer.confirmed).sum::<usize>();
    write_for(&mut writers, WRITES_FOR)?;
    writeln!(
        out,
        "g1 has every slot, and has confirmed {} writes. Sending CLUSTER REBALANCE...",
        confirmed(&writers)
    )?;
    let (began, mut primaries) = (Instant::now(), BTreeSet::new());
    site.client(&members).insist("CLUSTER REBALANCE", |_| true)?;
    while primaries.len() < 3 {
        primaries = writers.iter_mut().map(Writer::write).collect::<io::Result<_>>()?;
    }
    let old = writers[0].write()?;
    writeln!(
        out,
        "After {:.2} s all three groups take writes. Killing the primary {old} with SIGKILL...",
        began.elapsed().as_secs_f64()
    )?;

    let killed = Instant::now();
    members.iter_mut().find(|member| member.address == old).expect("it is one of them").kill()?;
    let new = writers[0].write()?;
    writeln!(out, "{new} took over its slots after {:.2} s.", killed.elapsed().as_secs_f64())?;
    write_for(&mut writers, WRITES_FOR)?;
    let lost = writers.iter_mut().map(Writer::count_lost).sum::<io::Result<usize>>()?;
    writeln!(out, "Of {} confirmed writes, {lost} were lost.", confirmed(&writers))?;
    if lost > 0 {
        return Err(io::Error::other("confirmed writes are missing"));
    }
    if out.is_terminal() {
        writeln!(
            out,
            "\nLook at the cluster:  redis-cli -c -p {} CLUSTER NODES\nPress Ctrl-C to stop it.",
            new.port()
        )?;
        let _ = site.interrupts.recv();
    }
    Ok(())
}
