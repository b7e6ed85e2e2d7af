//! The host's settings that bear on latency, read from /proc and /sys.

use std::fs;
use std::path::Path;

use super::Finding::{self, Fine, Unknown, Warning};

const APPLY: &str = "run quorate-host apply";
const WANTED_BACKLOG: u32 = 4096;

pub fn examine(root: &Path, shards: usize) -> Vec<(&'static str, Finding)> {
    let host = Host(root);
    [
        ("CPUs", host.cpus(shards)),
        ("CPU quota", host.quota()),
        ("CPU governor", host.governor()),
        ("clock", host.clock()),
        ("swap", host.swap()),
        ("accept queue", host.accept_queue()),
        ("idle links", host.idle_links()),
    ]
    .map(|(topic, finding)| (topic, finding.unwrap_or(Unknown)))
    .into()
}

fn judge(is_fine: bool, state: String, harm_and_cure: &str) -> Option<Finding> {
    Some(if is_fine { Fine(state) } else { Warning(format!("{state}, {harm_and_cure}")) })
}

/// From a list such as `0,2-7`.
fn cpus_in(list: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}

struct Host<'a>(&'a Path);

impl Host<'_> {
    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.0.join(path)).ok().map(|text| text.trim().into())
    }

    /// The rest of the file's line that starts with `label`.
    fn field(&self, path: &str, label: &str) -> Option<String> {
        self.read(path)?.lines().find_map(|line| Some(line.strip_prefix(label)?.trim().into()))
    }

    fn cpus(&self, shards: usize) -> Option<Finding> {
        let usable = cpus_in(&self.field("proc/self/status", "Cpus_allowed_list:")?);
        let isolated = cpus_in(&self.read("sys/devices/system/cpu/isolated").unwrap_or_default());
        let state = format!("shards: {shards}, usable CPUs: {}", usable.len());
        if usable.len() > 1 && usable.iter().any(|cpu| isolated.contains(cpu)) {
            let fault = "but the kernel does not spread threads over those in isolcpus; use quorate-host --server-cpus instead";
            return judge(false, state, fault);
        }
        judge(shards <= usable.len(), state, "so shards wait for each other's turn; lower shards")
    }

    fn quota(&self) -> Option<Finding> {
        let group = Path::new("sys/fs/cgroup").join(self.field("proc/self/cgroup", "0::/")?);
        let limits: Vec<_> = group.ancestors().filter_map(|group| self.read(group.join("cpu.max"))).collect();
        match limits.iter().find(|limit| !limit.starts_with("max")) {
            Some(limit) => judge(
                false,
                format!("cpu.max is {limit}"),
                "so every thread stops whenever that is spent; give whole CPUs instead (AllowedCPUs, --cpuset-cpus)",
            ),
            None => limits.first().map(|_| Fine("none".into())),
        }
    }

    fn governor(&self) -> Option<Finding> {
        let policies = fs::read_dir(self.0.join("sys/devices/system/cpu/cpufreq")).ok()?.flatten();
        let governors = policies.filter_map(|policy| self.read(policy.path().join("scaling_governor")));
        let worst = governors.min_by_key(|governor| governor == "performance")?;
        judge(worst == "performance", worst, &format!("so a CPU is slow after a pause; {APPLY}"))
    }

    fn clock(&self) -> Option<Finding> {
        let source = self.read("sys/devices/system/clocksource/clocksource0/current_clocksource")?;
        let is_slow = ["hpet", "acpi_pm", "xen", "jiffies"].contains(&source.as_str());
        judge(
            !is_slow,
            source,
            "which is slow to read; boot with clocksource=tsc if the CPU has a stable one",
        )
    }

    fn swap(&self) -> Option<Finding> {
        if self.field("proc/meminfo", "SwapTotal:")?.starts_with("0 ") {
            return Some(Fine("none".into()));
        }
        let swappiness: u32 = self.read("proc/sys/vm/swappiness")?.parse().ok()?;
        let fault = format!("so keys can be paged out; {APPLY}");
        judge(swappiness <= 1, format!("vm.swappiness is {swappiness}"), &fault)
    }

    fn accept_queue(&self) -> Option<Finding> {
        let limit: u32 = self.read("proc/sys/net/core/somaxconn")?.parse().ok()?;
        let fault = format!("so a burst of connections waits for retries; {APPLY}");
        judge(limit >= WANTED_BACKLOG, format!("net.core.somaxconn is {limit}"), &fault)
    }

    fn idle_links(&self) -> Option<Finding> {
        let value = self.read("proc/sys/net/ipv4/tcp_slow_start_after_idle")?;
        let fault = format!("so a large write after a pause takes extra round trips; {APPLY}");
        judge(value == "0", format!("net.ipv4.tcp_slow_start_after_idle is {value}"), &fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The topic, a file, and a good and a bad content for it.
    const FILES: &[(&str, &str, &str, &str)] = &[
        ("CPUs", "proc/self/status", "Name:\tq\nCpus_allowed_list:\t0,2-4", "Cpus_allowed_list:\t0,2-3"),
        ("CPUs", "sys/devices/system/cpu/isolated", "1", "4-7"),
        ("CPU quota", "proc/self/cgroup", "1:cpu:/\n0::/a/b", "0::/tight/b"),
        ("CPU quota", "sys/fs/cgroup/a/cpu.max", "max 100000", "50000 100000"),
        (
            "CPU governor",
            "sys/devices/system/cpu/cpufreq/policy0/scaling_governor",
            "performance",
            "ondemand",
        ),
        (
            "CPU governor",
            "sys/devices/system/cpu/cpufreq/policy1/scaling_governor",
            "performance",
            "powersave",
        ),
        ("clock", "sys/devices/system/clocksource/clocksource0/current_clocksource", "tsc", "hpet"),
        ("swap", "proc/sys/vm/swappiness", "1", "60"),
        ("accept queue", "proc/sys/net/core/somaxconn", "65535", "128"),
        ("idle links", "proc/sys/net/ipv4/tcp_slow_start_after_idle", "0", "1"),
    ];

    #[test]
    fn each_bad_setting_gives_one_warning_and_an_unseen_one_is_not_called_fine() {
        let root = tempfile::tempdir().unwrap();
        assert!(examine(root.path(), 4).iter().all(|(_, finding)| *finding == Unknown));
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("proc/meminfo", "SwapTotal:   1024 kB");
        write("sys/fs/cgroup/tight/cpu.max", "1000 100000");

        FILES.iter().for_each(|(_, path, good, _)| write(path, good));
        for &(topic, path, good, bad) in FILES {
            write(path, bad);
            let mut faults = examine(root.path(), 4);
            faults.retain(|(_, finding)| !matches!(finding, Fine(_)));
            assert!(matches!(faults[..], [(name, Warning(_))] if name == topic), "{path}: {faults:?}");
            write(path, good);
        }
    }
}
