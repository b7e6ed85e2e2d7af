//! `--demo group`: three members, and the primary killed under writes.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use quorate::config::Config;

use super::site::{Site, Writer, write_for};

const WRITES_FOR: Duration = Duration::from_secs(1);

pub fn play(site: &Site, config: &Config) -> io::Result<()> {
    let (mut members, mut out, etcd) = (site.start_group(&["--group", "demo"])?, io::stdout(), &site.etcd);
    writeln!(out, "etcd is running on {etcd}, and three members, each with the same line:\n")?;
    writeln!(out, "    quorate --etcd {etcd} --group demo\n")?;

    let mut writer = Writer::new(site.client(&members), "numbers".into());
    let old = writer.client.await_voters()?;
    write_for(std::slice::from_mut(&mut writer), WRITES_FOR)?;
    writeln!(out, "The primary {old} has confirmed {} writes. Killing it with SIGKILL...", writer.confirmed)?;
    let victim = members.iter_mut().find(|member| member.address == old).expect("it is one of them");
    let killed = Instant::now();
    victim.kill()?;
    let new = writer.write()?;
    let (took, timeout) = (killed.elapsed().as_secs_f64(), config.group.timeout.as_secs_f64());
    writeln!(
        out,
        "{new} took over. Writes were back after {took:.2} s, of which {timeout} s is group-timeout."
    )?;
    victim.restart()?;
    write_for(std::slice::from_mut(&mut writer), WRITES_FOR)?;
    writer.client.await_voters()?;
    let lost = writer.count_lost()?;
    writeln!(out, "{old} is back as a replica. Of {} confirmed writes, {lost} were lost.", writer.confirmed)?;
    if lost > 0 {
        return Err(io::Error::other("confirmed writes are missing"));
    }
    if out.is_terminal() {
        writeln!(
            out,
            "\nLook at the group:  redis-cli -p {} GROUP STATUS\nPress Ctrl-C to stop it.",
            new.port()
        )?;
        let _ = site.interrupts.recv();
    }
    Ok(())
}
