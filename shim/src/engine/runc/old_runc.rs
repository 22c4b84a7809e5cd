//! Before 1.1.7, runc tells systemd only of the devices that `/dev/char` lists, and a container
//! loses the others at the next `daemon-reload`. Debian 12 has such a runc.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};
use cdi::OciConfig;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::version::version_line;

const LISTING: &str = "/dev/char";

pub fn keep_devices_on_reload(program: &str, config: &OciConfig) -> Result<()> {
    let mut devices = config.allowed_character_devices().peekable();
    if devices.peek().is_none() || !is_old(&version_line(program)?) {
        return Ok(());
    }
    fs::create_dir_all(LISTING).context(LISTING)?;
    for (major, minor) in devices {
        let path = format!("{LISTING}/{major}:{minor}");
        // runc only looks whether it exists, so nobody needs to open it.
        let made = mknod(&*path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor));
        match made.map_err(std::io::Error::from) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made.with_context(|| {
                format!(
                    "make {path}, which keeps the device through a reload; use runc 1.1.7 or later"
                )
            })?,
        }
    }
    Ok(())
}

fn is_old(version_line: &str) -> bool {
    (version_line.strip_prefix("runc version 1.1."))
        .and_then(|rest| {
            rest.split(|it: char| !it.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        })
        .is_some_and(|patch: u32| patch < 7)
}

#[test]
fn only_releases_before_the_fix_are_old() {
    let old = ["1.1.0-rc.1", "1.1.5+ds1", "1.1.7", "1.1.12", "1.3.6"]
        .map(|version| is_old(&format!("runc version {version}")));
    assert_eq!(old, [true, true, false, false, false]);
}
