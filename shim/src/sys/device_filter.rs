//! On cgroup v2, device rules are an eBPF program.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const BPF_PROG_LOAD: libc::c_int = 5;
const BPF_PROG_ATTACH: libc::c_int = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
const BPF_F_ALLOW_MULTI: u32 = 2;
/// `r0 = 0` and `exit`.
const REFUSE: [[u8; 8]; 2] = [[0xb7, 0, 0, 0, 0, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]];

/// The first fields of `bpf_attr` for a load. The kernel takes the rest as zero.
#[repr(C)]
struct Load {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    licence: u64,
}

pub fn deny_all_devices(cgroup: BorrowedFd) -> io::Result<()> {
    let load = Load {
        kind: BPF_PROG_TYPE_CGROUP_DEVICE,
        instruction_count: REFUSE.len() as u32,
        instructions: REFUSE.as_ptr() as u64,
        licence: c"Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: a load returns a new descriptor, which nothing else owns.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load)?) };
    let [cgroup, descriptor] = [cgroup.as_raw_fd(), program.as_raw_fd()].map(i32::cast_unsigned);
    bpf(
        BPF_PROG_ATTACH,
        &[cgroup, descriptor, BPF_CGROUP_DEVICE, BPF_F_ALLOW_MULTI],
    )
    .map(drop)
}

fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    let (pointer, size) = (std::ptr::from_ref(attributes), size_of::<T>());
    // SAFETY: for both commands the kernel only reads `attributes` and the constants that they name.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, pointer, size) };
    Ok(nix::errno::Errno::result(result)? as i32)
}
