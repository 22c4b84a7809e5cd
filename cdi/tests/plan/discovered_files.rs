//! Discovery finds the driver's files in each layout.

use std::env::consts::ARCH;

use crate::fixture::assert_mentions;
use crate::machine::bare::{BareDriver, NATIVE_MACHINE, library};
use crate::machine::{Machine, hooks};

const V: &str = "550.163.01";
const REFRESH: &str = "etc/nvidia-container-toolkit/nvidia-cdi-refresh.env";

/// The mounts of `nvidia-smi` and of the stand-in's libraries, for a driver under `root`.
fn usual_mounts(root: &str, smi: &str, folder: &str) -> Vec<String> {
    let libraries = ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler"];
    let paths = libraries.map(|name| format!("{folder}/{name}.so.{V}"));
    let mut mounts = Vec::from(paths.map(|path| match root {
        "" => path,
        root => format!("{path}<{root}{path}"),
    }));
    mounts.push(smi.into());
    mounts.sort();
    mounts
}

#[test]
fn each_platform_s_place_needs_no_setting() {
    let ubuntu = format!("/usr/lib/{ARCH}-linux-gnu");
    let debian = format!("{ubuntu}/nvidia/current");
    for (root, folder, programs) in [
        ("", &*ubuntu, "/usr/bin"),
        ("", &debian, "/usr/bin"),
        ("", "/usr/lib64", "/usr/sbin"),
        ("", "/usr/local/lib", "/usr/local/bin"),
        ("", "/usr/local/glibc/usr/lib", "/usr/local/bin"),
        ("/run/nvidia/driver", &ubuntu, "/usr/bin"),
        ("/home/kubernetes/bin/nvidia", "/lib64", "/bin"),
        ("/usr/local/nvidia", "/lib64", "/bin"),
    ] {
        let [libraries, bin] = [folder, programs].map(|it| format!(".{root}{it}"));
        let machine = Machine::laid_out(BareDriver::new(1), &libraries, &bin);
        machine.before_smi(&format!(
            "case $LD_PRELOAD in */libnvidia-ml.so.{V}) ;; *) exit 12; esac"
        ));
        let found = machine.discover();
        let smi = match root {
            "" => format!("{programs}/nvidia-smi"),
            root => format!("{programs}/nvidia-smi<{root}{programs}/nvidia-smi"),
        };
        assert_eq!(
            machine.mounts(&found.spec),
            usual_mounts(root, &smi, folder)
        );
        assert_eq!(Vec::from_iter(found.remarks()), [""; 0], "{root}{folder}");
        assert!(
            hooks(&found.spec.container_edits)
                .contains(&format!("update-ldcache --folder {folder}"))
        );
    }
}

#[test]
fn a_driver_container_s_links_and_nodes_are_its_own() {
    let machine = Machine::laid_out(
        BareDriver::new(1),
        "run/nvidia/driver/opt/lib",
        "run/nvidia/driver/opt/tools",
    );
    machine.link("run/nvidia/driver/usr/lib64", "/opt/lib");
    machine.link(
        "run/nvidia/driver/usr/bin/nvidia-smi",
        "/opt/tools/nvidia-smi",
    );
    machine.write("run/nvidia/driver/run/nvidia-persistenced/socket", "");
    for node in [
        "nvidiactl",
        "nvidia0",
        "nvidia-uvm",
        "nvidia-uvm-tools",
        "nvidia-caps/nvidia-cap1",
        "nvidia-caps/nvidia-cap2",
    ] {
        machine.node(&format!("run/nvidia/driver/dev/{node}"));
    }
    let spec = machine.discover().spec;
    let smi = "/usr/bin/nvidia-smi</run/nvidia/driver/opt/tools/nvidia-smi";
    let mut expected = usual_mounts("/run/nvidia/driver", smi, "/opt/lib");
    expected.push(
        "/run/nvidia-persistenced/socket</run/nvidia/driver/run/nvidia-persistenced/socket".into(),
    );
    assert_eq!(machine.mounts(&spec), expected);
    let node = &spec.devices[0].container_edits.device_nodes[0];
    assert_eq!(
        machine.path("run/nvidia/driver/dev/nvidia0").to_str(),
        Some(node.source())
    );
}

#[test]
fn bottlerocket_s_system_root_stays_out_of_containers() {
    let machine = Machine::laid_out(
        BareDriver::new(1),
        "x/sys-root/usr/lib",
        "x/sys-root/usr/bin",
    );
    machine.link("usr", "x/sys-root/usr");
    let smi = "/usr/bin/nvidia-smi</x/sys-root/usr/bin/nvidia-smi";
    let expected = usual_mounts("/x/sys-root", smi, "/usr/lib");
    assert_eq!(machine.mounts(&machine.discover().spec), expected);
}

#[test]
fn the_setting_names_the_root_and_mokka_s_tree_is_no_driver() {
    let tree = "var/lib/nvml-mock/driver";
    let mut machine = Machine::laid_out(
        BareDriver::new(1),
        &format!("{tree}/usr/lib64"),
        &format!("{tree}/usr/bin"),
    );
    machine.link("run/nvidia/driver", machine.path(tree).to_str().unwrap());
    assert_mentions(
        &machine.failure(),
        &[&format!("no libnvidia-ml.so.{V}"), "driver-root"],
    );
    machine.driver.write_libraries(&machine.path("usr/lib64"));
    machine.settings.driver_root = Some(format!("/{tree}").into());
    assert!(
        machine
            .mounts(&machine.discover().spec)
            .iter()
            .all(|it| it.contains(tree))
    );
}

#[test]
fn every_kind_of_file_is_mounted_and_linked() {
    let machine = Machine::new(1);
    for (file, soname) in [
        (format!("libGLX_nvidia.so.{V}"), "libGLX_nvidia.so.0"),
        (
            format!("libnvidia-allocator.so.{V}"),
            "libnvidia-allocator.so.1",
        ),
        (
            format!("vdpau/libvdpau_nvidia.so.{V}"),
            "libvdpau_nvidia.so.1",
        ),
        (
            "libnvidia-egl-gbm.so.1.1.2".into(),
            "libnvidia-egl-gbm.so.1",
        ),
        ("libcuda.so.535.1.1".into(), "libcuda.so.1"),
        ("libEGL.so".into(), "libEGL.so.1"),
    ] {
        machine.write(
            &format!("usr/lib64/{file}"),
            library(soname, NATIVE_MACHINE),
        );
    }
    let foreign = library("libnvcuvid.so.1", 62 + 183 - NATIVE_MACHINE);
    machine.write(&format!("usr/lib64/libnvcuvid.so.{V}"), foreign);
    machine.link("usr/lib64/libnvidia-ml.so", "libnvidia-ml.so.1");
    machine.write(
        "sys/module/firmware_class/parameters/path",
        "/opt/firmware\n",
    );
    let plain = [
        &format!("/lib/firmware/nvidia/{V}/gsp_ga10x.bin"),
        &format!("/opt/firmware/nvidia/{V}/gsp_tu10x.bin"),
        &format!("/usr/lib/xorg/modules/extensions/libglxserver_nvidia.so.{V}"),
        "/usr/share/glvnd/egl_vendor.d/10_nvidia.json",
        "/etc/OpenCL/vendors/nvidia.icd",
        "/var/run/nvidia-fabricmanager/socket",
    ];
    for path in plain.iter().chain(&[
        "/usr/share/vulkan/icd.d/nvidia_icd.json",
        "/tmp/nvidia-mps/log",
    ]) {
        machine.write(&path[1..], "");
    }
    machine.script("usr/bin/nvidia-imex", "");
    machine.write("usr/bin/nvidia-debugdump", "not executable");

    let spec = machine.discover().spec;
    let mut expected = usual_mounts("", "/usr/bin/nvidia-smi", "/usr/lib64");
    expected.extend(plain.map(String::from));
    expected.extend([
        "/etc/vulkan/icd.d/nvidia_icd.json</usr/share/vulkan/icd.d/nvidia_icd.json".into(),
        "/usr/bin/nvidia-imex".into(),
        "/usr/lib64/libnvidia-egl-gbm.so.1.1.2".into(),
        format!("/usr/lib64/libGLX_nvidia.so.{V}"),
        format!("/usr/lib64/libnvidia-allocator.so.{V}"),
        format!("/usr/lib64/vdpau/libvdpau_nvidia.so.{V}"),
    ]);
    let mut mounts = machine.mounts(&spec);
    mounts.sort();
    expected.sort();
    assert_eq!(mounts, expected);
    let socket = spec.container_edits.mounts.last().unwrap();
    assert_eq!(
        socket.options,
        ["noexec", "nosuid", "nodev", "rbind", "rprivate"]
    );
    let hooks = hooks(&spec.container_edits).join("\n").replace(V, "V");
    assert_eq!(
        hooks.replace("/usr/lib64/", "").replace(" --link", ""),
        "create-symlinks ../libnvidia-allocator.so.1::gbm/nvidia-drm_gbm.so \
         libglxserver_nvidia.so.V::/usr/lib/xorg/modules/extensions/libglxserver_nvidia.so\n\
         create-symlinks libGLX_nvidia.so.V::libGLX_indirect.so.0 libcuda.so.1::libcuda.so \
         libcuda.so.V::libcuda.so.1 libnvidia-ml.so.V::libnvidia-ml.so.1 \
         libnvidia-ml.so.1::libnvidia-ml.so \
         libnvidia-ptxjitcompiler.so.V::libnvidia-ptxjitcompiler.so.1\n\
         enable-cuda-compat --host-driver-version=V\n\
         update-ldcache --folder /usr/lib64 --folder vdpau\n\
         disable-device-node-modification\n\
         update-application-profile"
    );
}

#[test]
fn libraries_of_another_version_than_the_module_s_name_both() {
    let mut machine = Machine::new(1);
    machine.driver.version = "535.54";
    machine.load();
    assert_mentions(
        &machine.failure(),
        &["module has version 535.54", V, "reboot"],
    );
    assert_eq!(machine.smi_runs().len(), 0);
}

#[test]
fn the_refresh_service_s_file_is_honoured_as_people_save_it() {
    let clean = "# NVIDIA_CTK_DRIVER_ROOT=/wrong\nNVIDIA_CTK_DRIVER_ROOT=/opt/driver\n\
                 NVIDIA_CTK_CDI_GENERATE_LIBRARY_SEARCH_PATHS=/opt/driver/odd\n\
                 NVIDIA_CTK_CDI_GENERATE_DISABLED_HOOKS=create-symlinks,enable-cuda-compat\n\
                 NVIDIA_CTK_CDI_GENERATE_DEVICE_NAME_STRATEGIES=type-index\n\
                 NVIDIA_CTK_CDI_GENERATE_DEVICE_IDS=1\n";
    let machine = Machine::laid_out(BareDriver::new(2), "opt/driver/odd", "opt/driver/bin");
    machine.write(REFRESH, clean);
    let spec = machine.discover().spec;
    let names = Vec::from_iter(spec.devices.iter().map(|it| &*it.name));
    assert_eq!(names, ["1", &machine.driver.gpus[1].uuid(), "gpu1", "all"]);
    assert_eq!(
        hooks(&spec.container_edits)[0],
        "update-ldcache --folder /odd"
    );
    assert_eq!(spec.container_edits.hooks.len(), 3);
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('=', " = \"").replace('\n', "\" \n"),
        clean
            .replace('=', "='")
            .replace('\n', "'\n")
            .replace('#', ";"),
        clean.replace(',', ", \\\n  "),
    ] {
        machine.write(REFRESH, &saved);
        assert_eq!(machine.discover().spec, spec, "{saved:?}");
    }
    machine.write(REFRESH, "NVIDIA_CTK_DEV_ROOT=dev");
    assert_mentions(
        &machine.failure(),
        &[REFRESH, "NVIDIA_CTK_DEV_ROOT", "absolute"],
    );
}
