//! The holder's seccomp filter: a fixed list, which is stricter than the pod's profile and takes no
//! time to compile. Nothing on it opens a file, makes a socket, forks or signals.

use anyhow::{Result, anyhow, ensure};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::config::Seccomp;

macro_rules! calls {
    ($($(#[$only:meta])* $call:ident),* $(,)?) => {
        &[$($(#[$only])* (stringify!($call), libc::$call)),*]
    };
}

/// What a static C program needs to start, and what `pause.c` needs to wait, reap and say why it ends.
const ALLOWED: &[(&str, libc::c_long)] = calls![
    SYS_execve,
    #[cfg(target_arch = "x86_64")]
    SYS_arch_prctl,
    SYS_brk,
    SYS_mmap,
    SYS_mprotect,
    SYS_munmap,
    SYS_set_tid_address,
    SYS_uname,
    SYS_getpid,
    SYS_rt_sigaction,
    SYS_rt_sigprocmask,
    SYS_rt_sigreturn,
    #[cfg(target_arch = "x86_64")]
    SYS_pause,
    SYS_ppoll,
    SYS_restart_syscall,
    SYS_wait4,
    SYS_write,
    SYS_writev,
    SYS_exit,
    SYS_exit_group,
];

/// Fails if the pod's `profile` would forbid something that the list allows.
pub fn compile(profile: Option<&Seccomp>) -> Result<BpfProgram> {
    for (constant, _) in ALLOWED {
        let call = constant.trim_start_matches("SYS_");
        let is_allowed = profile.is_none_or(|profile| plainly_allows(profile, call));
        ensure!(
            is_allowed,
            "its seccomp profile does not plainly allow {call}"
        );
    }
    let rules = ALLOWED.iter().map(|&(_, number)| (number, Vec::new()));
    let refuse = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules.collect(), refuse, SeccompAction::Allow, architecture)?;
    filter
        .try_into()
        .map_err(|error| anyhow!("compile the seccomp filter: {error}"))
}

fn plainly_allows(profile: &Seccomp, call: &str) -> bool {
    const ALLOW: &str = "SCMP_ACT_ALLOW";
    let rules = || {
        profile
            .syscalls
            .iter()
            .filter(|rule| rule.names.contains(&call))
    };
    rules().all(|rule| rule.action == ALLOW)
        && (profile.default_action == ALLOW || rules().any(|rule| rule.args.is_empty()))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_unconditional_allowance_is_plain() {
        let allows = |default: &str, rules| {
            let profile =
                json!({"defaultAction": format!("SCMP_ACT_{default}"), "syscalls": rules});
            plainly_allows(&Seccomp::deserialize(&profile).unwrap(), "write")
        };
        let rule = |action: &str, args| json!({"names": ["write"], "action": format!("SCMP_ACT_{action}"), "args": args});
        assert!(allows("ALLOW", json!([])));
        assert!(allows("ERRNO", json!([rule("ALLOW", json!([]))])));
        assert!(!allows("ERRNO", json!([])));
        assert!(!allows("LOG", json!([])));
        assert!(!allows(
            "ERRNO",
            json!([rule("ALLOW", json!([{"index": 0}]))])
        ));
        assert!(!allows(
            "ALLOW",
            json!([rule("ERRNO", json!([{"index": 0}]))])
        ));
    }
}
