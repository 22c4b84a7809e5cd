//! Stats on cgroup v1.

use containerd_shim::protos::cgroups::metrics::*;

use super::files::{Directory, field, from_keys, number, rdma};
use crate::task::message::some;

/// `cpuacct.stat` counts in hundredths of a second on every architecture.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

pub fn metrics<'a>(controller: impl Fn(&str) -> Option<&'a Directory>) -> Metrics {
    let throttling = controller("cpu").map(|cpu| {
        from_keys!(&cpu.text("cpu.stat") => Throttle {
            periods = "nr_periods", throttled_periods = "nr_throttled", throttled_time
        })
    });
    let oom_control = controller("memory").map(|memory| {
        from_keys!(&memory.text("memory.oom_control") => MemoryOomControl {
            oom_kill_disable, under_oom, oom_kill
        })
    });
    Metrics {
        pids: controller("pids").map(pids).into(),
        cpu: some(CPUStat {
            usage: controller("cpuacct").map(cpu_usage).into(),
            throttling: throttling.into(),
            ..Default::default()
        }),
        memory: controller("memory").map(memory).into(),
        memory_oom_control: oom_control.into(),
        blkio: controller("blkio").map(block_io).into(),
        rdma: controller("rdma").map(|directory| rdma!(directory)).into(),
        hugetlb: controller("hugetlb").map(huge_pages).unwrap_or_default(),
        ..Default::default()
    }
}

fn pids(cgroup: &Directory) -> PidsStat {
    // Here no limit is zero.
    let limit = Some(cgroup.number("pids.max"))
        .filter(|&limit| limit != u64::MAX)
        .unwrap_or(0);
    PidsStat {
        current: cgroup.number("pids.current"),
        limit,
        ..Default::default()
    }
}

fn cpu_usage(cgroup: &Directory) -> CPUUsage {
    let ticks = cgroup.text("cpuacct.stat");
    CPUUsage {
        total: cgroup.number("cpuacct.usage"),
        user: field(&ticks, "user").saturating_mul(NANOSECONDS_PER_TICK),
        kernel: field(&ticks, "system").saturating_mul(NANOSECONDS_PER_TICK),
        per_cpu: cgroup
            .text("cpuacct.usage_percpu")
            .split_whitespace()
            .map(number)
            .collect(),
        ..Default::default()
    }
}

fn memory(cgroup: &Directory) -> MemoryStat {
    let entry = |prefix: &str| {
        let read = |name| cgroup.number(&format!("{prefix}.{name}"));
        some(MemoryEntry {
            usage: read("usage_in_bytes"),
            max: read("max_usage_in_bytes"),
            limit: read("limit_in_bytes"),
            failcnt: read("failcnt"),
            ..Default::default()
        })
    };
    from_keys!(&cgroup.text("memory.stat") => MemoryStat {
        cache, rss, rss_huge, mapped_file, dirty, writeback, inactive_anon, active_anon,
        inactive_file, active_file, unevictable, hierarchical_memory_limit,
        hierarchical_swap_limit = "hierarchical_memsw_limit",
        pg_pg_in = "pgpgin", pg_pg_out = "pgpgout", pg_fault = "pgfault", pg_maj_fault = "pgmajfault",
        total_cache, total_rss, total_rss_huge, total_mapped_file, total_dirty, total_writeback,
        total_inactive_anon, total_active_anon, total_inactive_file, total_active_file,
        total_unevictable, total_pg_pg_in = "total_pgpgin", total_pg_pg_out = "total_pgpgout",
        total_pg_fault = "total_pgfault", total_pg_maj_fault = "total_pgmajfault";
        usage: entry("memory"),
        swap: entry("memory.memsw"),
        kernel: entry("memory.kmem"),
        kernel_tcp: entry("memory.kmem.tcp"),
    })
}

fn block_io(cgroup: &Directory) -> BlkIOStat {
    let disks = std::fs::read_to_string("/proc/diskstats").unwrap_or_default();
    let read = |name: &str| -> Vec<_> {
        let text = cgroup.text(&format!("blkio.{name}"));
        text.lines()
            .filter_map(|line| block_entry(line, &disks))
            .collect()
    };
    // The first set of files comes only with the CFQ scheduler, and is empty unless it is in use.
    let either = |name: &str| {
        let scheduled = read(&format!("{name}_recursive"));
        if scheduled.is_empty() {
            read(&format!("throttle.{name}"))
        } else {
            scheduled
        }
    };
    BlkIOStat {
        io_service_bytes_recursive: either("io_service_bytes"),
        io_serviced_recursive: either("io_serviced"),
        io_queued_recursive: read("io_queued_recursive"),
        io_service_time_recursive: read("io_service_time_recursive"),
        io_wait_time_recursive: read("io_wait_time_recursive"),
        io_merged_recursive: read("io_merged_recursive"),
        io_time_recursive: read("time_recursive"),
        sectors_recursive: read("sectors_recursive"),
        ..Default::default()
    }
}

/// Reads `major:minor [operation] value`.
fn block_entry(line: &str, disks: &str) -> Option<BlkIOEntry> {
    let (device, rest) = line.split_once(' ')?;
    let (major, minor) = device.split_once(':')?;
    let (op, value) = rest.split_once(' ').unwrap_or(("", rest));
    let name = disks.lines().find_map(|disk| {
        let mut words = disk.split_whitespace();
        ((words.next()?, words.next()?) == (major, minor)).then(|| words.next())?
    });
    Some(BlkIOEntry {
        op: op.into(),
        device: name.map(|name| format!("/dev/{name}")).unwrap_or_default(),
        major: number(major),
        minor: number(minor),
        value: number(value),
        ..Default::default()
    })
}

fn huge_pages(cgroup: &Directory) -> Vec<HugetlbStat> {
    let stat = |pagesize: String| {
        let read = |name| cgroup.number(&format!("hugetlb.{pagesize}.{name}"));
        let (usage, max, failcnt) = (
            read("usage_in_bytes"),
            read("max_usage_in_bytes"),
            read("failcnt"),
        );
        HugetlbStat {
            usage,
            max,
            failcnt,
            pagesize,
            ..Default::default()
        }
    };
    cgroup
        .huge_page_sizes("usage_in_bytes")
        .into_iter()
        .map(stat)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_entries_name_their_device_and_skip_the_total() {
        let disks = "   8       0 sda 1 2\n   8      16 sdb 3 4\n";
        let entry = block_entry("8:16 Read 42", disks).unwrap();
        assert_eq!(
            (&*entry.device, &*entry.op, entry.value),
            ("/dev/sdb", "Read", 42)
        );
        assert_eq!(block_entry("8:0 7", disks).unwrap().value, 7);
        assert!(block_entry("Total 49", disks).is_none());
    }
}
