//! What a process holds.

use crate::Host;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub anonymous_kb: u64,
    pub descriptors: usize,
    pub threads: usize,
}

impl Usage {
    /// Our shim's, once its pool threads have ended.
    pub const IDLE_THREADS: usize = 2;
}

impl Host {
    #[track_caller]
    pub fn usage(&self, pid: u32) -> Usage {
        let status = self.read(format!("/proc/{pid}/status"));
        let anonymous_kb = status.lines().find_map(|line| {
            let size = line.strip_prefix("RssAnon:")?.strip_suffix(" kB")?;
            size.trim().parse().ok()
        });
        Usage {
            anonymous_kb: anonymous_kb.expect("the process is alive"),
            threads: self.list(format!("/proc/{pid}/task")).len(),
            descriptors: self.list(format!("/proc/{pid}/fd")).len(),
        }
    }
}
