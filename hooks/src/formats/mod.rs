//! Readers for the files that a dynamic loader uses. They take any bytes without a panic.

pub mod elf;
pub mod ldcache;

/// The ABI of this machine's own libraries, as the linker cache writes it.
pub const NATIVE_FLAGS: u32 = if cfg!(target_arch = "aarch64") {
    0x0a03
} else {
    0x0303
};
