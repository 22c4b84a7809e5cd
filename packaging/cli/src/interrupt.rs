//! SIGINT, SIGTERM and SIGHUP only take effect between the steps of a change.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn watch() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&SIGNALLED))?;
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        !SIGNALLED.load(Ordering::Relaxed),
        "interrupted by a signal"
    );
    Ok(())
}

/// Returns at once if one came during the change.
pub fn wait_for_signal() {
    while check().is_ok() {
        std::thread::sleep(Duration::from_millis(500));
    }
}
