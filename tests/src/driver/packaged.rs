//! Debian's real driver files, with Mokka's NVML in place of the real one. The real `nvidia-smi` and
//! the real toolkit both work on it, and report eight GPUs.

use std::env::consts::ARCH;
use std::path::Path;

use super::bare::BareDriver;
use crate::{Host, settings};

/// Links the files as Debian's alternatives do, and makes the nodes as udev and `nvidia-modprobe` do.
const INSTALL: &str = r#"
cp -a "$files/usr/." /usr/
cp -a "$files/etc/." /etc/
cp --remove-destination "$nvml" "$lib"/nvidia/current/libnvidia-ml.so.*.*
ln -s /usr/lib/nvidia/current/nvidia-smi /usr/bin/
ln -s "$lib"/nvidia/current/lib*.so.[0-9] "$lib"/
mkdir -p /usr/lib/xorg/modules/drivers /usr/lib/xorg/modules/extensions /dev/dri/by-path
ln -s /usr/lib/nvidia/current/nvidia_drv.so /usr/lib/xorg/modules/drivers/
ln -s /usr/lib/nvidia/current/libglxserver_nvidia.so* /usr/lib/xorg/modules/extensions/
ldconfig
mknod -m 666 /dev/nvidiactl c 195 255
mknod -m 666 /dev/nvidia-modeset c 195 254
mknod -m 666 /dev/nvidia-uvm c 510 0
mknod -m 666 /dev/nvidia-uvm-tools c 510 1
for n in 0 1 2 3 4 5 6 7; do mknod -m 666 /dev/nvidia$n c 195 $n; done

mount -t tmpfs tmpfs /sys/bus/pci/devices
nvidia-smi --query-gpu=index,uuid,pci.bus_id --format=csv,noheader | tr -d , | while read -r n uuid bus; do
    address=$(echo "${bus#0000}" | tr A-F a-f)
    mkdir -p /proc/driver/nvidia/gpus/$address /proc/driver/nvidia/capabilities/gpu$n/mig
    printf 'GPU UUID: \t %s\nBus Location: \t %s\nDevice Minor: \t %s\n' $uuid $address $n \
        >/proc/driver/nvidia/gpus/$address/information
    mkdir -p /sys/bus/pci/devices/$address/drm/card$n /sys/bus/pci/devices/$address/drm/renderD$((128 + n))
    mknod -m 660 /dev/dri/card$n c 226 $n
    mknod -m 666 /dev/dri/renderD$((128 + n)) c 226 $((128 + n))
    chgrp 44 /dev/dri/card$n
    ln -s ../card$n /dev/dri/by-path/pci-$address-card
    ln -s ../renderD$((128 + n)) /dev/dri/by-path/pci-$address-render
done
"#;

impl Host {
    /// Installs the driver that [`settings::packaged_driver`] names. It writes no spec.
    pub(crate) fn load_packaged_driver(&self) {
        let (files, nvml) = settings::packaged_driver()
            .expect("set CDI_SHIM_DRIVER_FILES and CDI_SHIM_MOCK_NVML; see CONTRIBUTING.md");
        self.cover_procfs();
        // The stand-in has the version that Mokka's NVML reports.
        self.inside(|| BareDriver::new(0).write_procfs(Path::new("/proc")));
        let variables = [
            format!("files={}", files.display()),
            format!("nvml={}", nvml.display()),
            format!("lib=/usr/lib/{ARCH}-linux-gnu"),
        ];
        let [files, nvml, lib] = variables.each_ref().map(String::as_str);
        self.run(&["env", files, nvml, lib, "sh", "-ec", INSTALL])
            .success();
    }
}
