//! Stats on cgroup v2.

use containerd_shim::protos::cgroups_v2::metrics::*;
use containerd_shim::protos::protobuf::MessageField;

use super::files::{Directory, field, from_keys, number, rdma, word};
use crate::task::message::some;

pub fn metrics(cgroup: &Directory) -> Metrics {
    let (current, limit) = (cgroup.number("pids.current"), cgroup.number("pids.max"));
    Metrics {
        pids: some(PidsStat {
            current,
            limit,
            ..Default::default()
        }),
        cpu: some(from_keys!(&cgroup.text("cpu.stat") => CPUStat {
            usage_usec, user_usec, system_usec, nr_periods, nr_throttled, throttled_usec,
            nr_bursts, burst_usec;
            psi: pressure(cgroup, "cpu.pressure"),
        })),
        memory: some(memory(cgroup)),
        memory_events: some(from_keys!(&cgroup.text("memory.events") => MemoryEvents {
            low, high, max, oom, oom_kill, oom_group_kill
        })),
        io: some(IOStat {
            usage: cgroup
                .text("io.stat")
                .lines()
                .filter_map(io_entry)
                .collect(),
            psi: pressure(cgroup, "io.pressure"),
            ..Default::default()
        }),
        rdma: some(rdma!(cgroup)),
        hugetlb: cgroup
            .huge_page_sizes("current")
            .into_iter()
            .map(|size| huge_pages(cgroup, size))
            .collect(),
        ..Default::default()
    }
}

fn memory(cgroup: &Directory) -> MemoryStat {
    from_keys!(&cgroup.text("memory.stat") => MemoryStat {
        anon, file, kernel_stack, slab, sock, shmem, file_mapped, file_dirty, file_writeback,
        anon_thp, inactive_anon, active_anon, inactive_file, active_file, unevictable,
        slab_reclaimable, slab_unreclaimable, pgfault, pgmajfault, workingset_refault,
        workingset_activate, workingset_nodereclaim, pgrefill, pgscan, pgsteal, pgactivate,
        pgdeactivate, pglazyfree, pglazyfreed, thp_fault_alloc, thp_collapse_alloc;
        usage: cgroup.number("memory.current"),
        usage_limit: cgroup.number("memory.max"),
        max_usage: cgroup.number("memory.peak"),
        swap_usage: cgroup.number("memory.swap.current"),
        swap_limit: cgroup.number("memory.swap.max"),
        swap_max_usage: cgroup.number("memory.swap.peak"),
        psi: pressure(cgroup, "memory.pressure"),
    })
}

fn io_entry(line: &str) -> Option<IOEntry> {
    let (major, minor) = line.split(' ').next()?.split_once(':')?;
    Some(from_keys!(line => IOEntry {
        rbytes, wbytes, rios, wios;
        major: number(major), minor: number(minor),
    }))
}

fn huge_pages(cgroup: &Directory, pagesize: String) -> HugeTlbStat {
    HugeTlbStat {
        current: cgroup.number(&format!("hugetlb.{pagesize}.current")),
        max: cgroup.number(&format!("hugetlb.{pagesize}.max")),
        failcnt: field(&cgroup.text(&format!("hugetlb.{pagesize}.events")), "max"),
        pagesize,
        ..Default::default()
    }
}

fn pressure(cgroup: &Directory, file: &str) -> MessageField<PSIStats> {
    let text = cgroup.text(file);
    let data = |kind: &str| {
        let line = text.lines().find(|line| line.starts_with(kind))?;
        let average = |key| {
            word(line, key)
                .and_then(|value| value.parse().ok())
                .unwrap_or(0.0)
        };
        Some(from_keys!(line => PSIData {
            total;
            avg10: average("avg10"), avg60: average("avg60"), avg300: average("avg300"),
        }))
    };
    let stats = PSIStats {
        some: data("some").into(),
        full: data("full").into(),
        ..Default::default()
    };
    (!text.is_empty()).then_some(stats).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_format() {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("cpu.stat", "usage_usec 12\nuser_usec 7\n"),
            (
                "cpu.pressure",
                "some avg10=1.50 avg60=0.00 avg300=0.00 total=9\n",
            ),
            ("memory.max", "max\n"),
            ("io.stat", "8:16 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=5\n"),
            ("rdma.max", "mlx5_0 hca_handle=2 hca_object=max\n"),
            ("hugetlb.2MB.current", "6\n"),
            ("hugetlb.2MB.rsvd.current", "7\n"),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let stats = metrics(&Directory::new(directory.path().into()));
        assert_eq!(
            (
                stats.cpu.usage_usec,
                stats.cpu.psi.some.avg10,
                stats.cpu.psi.some.total
            ),
            (12, 1.5, 9)
        );
        assert_eq!(
            (stats.memory.usage, stats.memory.usage_limit),
            (0, u64::MAX)
        );
        assert!(stats.memory.psi.is_none());
        assert_eq!((stats.io.usage[0].minor, stats.io.usage[0].wios), (16, 4));
        assert_eq!(
            (
                stats.rdma.limit[0].hca_handles,
                stats.rdma.limit[0].hca_objects
            ),
            (2, u32::MAX)
        );
        let huge: Vec<_> = stats
            .hugetlb
            .iter()
            .map(|pages| (&*pages.pagesize, pages.current))
            .collect();
        assert_eq!(huge, [("2MB", 6)]);
    }
}
