//! Seeded tests of the parsers: what is printed is read back, and damaged text causes no panic.

use fastrand::Rng;

use super::gpus::Inventory;
use super::kernel::{self, Card, Kernel};
use super::options::parse_environment;
use super::smi::{self, Listed, ListedSlice};
use crate::spec::name::is_device_name;

const MODELS: [&str; 4] = [
    "NVIDIA H100 80GB HBM3",
    "Tesla T4",
    "GRID A100D-4C (vGPU)",
    "Odd, Inc: X",
];

fn for_each_seed(mut check: impl FnMut(&mut Rng, u64)) {
    (0..300).for_each(|seed| check(&mut Rng::with_seed(seed), seed));
}

fn uuid(rng: &mut Rng, prefix: &str) -> String {
    format!("{prefix}-{:08x}-{:04x}", rng.u32(..), rng.u16(..))
}

fn padding(rng: &mut Rng) -> &'static str {
    [" ", "  ", " \t ", "\t\t "][rng.usize(..4)]
}

fn gpus(rng: &mut Rng) -> Vec<Listed> {
    let mut minors = Vec::from_iter(0..16);
    rng.shuffle(&mut minors);
    let gpu = |index: u32| {
        let mig_mode = rng.bool();
        let mut slices = Vec::new();
        // Deleted slices leave gaps.
        for index in (0..7).filter(|_| mig_mode) {
            let slice = ListedSlice {
                index,
                uuid: Some(uuid(rng, "MIG")),
                has_graphics: rng.bool(),
                ids: Some([rng.u32(..15), rng.u32(..8)]),
            };
            slices.extend(rng.bool().then_some(slice));
        }
        Listed {
            index,
            uuid: uuid(rng, "GPU"),
            model: MODELS[rng.usize(..4)].into(),
            address: Some(format!(
                "{:04x}:{:02x}:00.0",
                rng.u32(..0x20000),
                rng.u8(..)
            )),
            minor: Some(minors[index as usize]),
            mig_mode,
            slices,
        }
    };
    (0..1 + minors[0]).map(gpu).collect()
}

fn nvml_address(gpu: &Listed) -> String {
    format!("{:0>16}", gpu.address.as_ref().unwrap()).to_uppercase()
}

fn mig_mode(gpu: &Listed) -> &'static str {
    if gpu.mig_mode { "Enabled" } else { "[N/A]" }
}

fn table(gpus: &[Listed]) -> String {
    let row = |it: &Listed| {
        let (address, mode) = (nvml_address(it), mig_mode(it));
        format!(
            "{}, {}, {address}, {mode}, {}\n",
            it.index, it.uuid, it.model
        )
    };
    gpus.iter().map(row).collect()
}

fn list(gpus: &[Listed], rng: &mut Rng) -> String {
    let mut text = String::new();
    for gpu in gpus {
        text += &format!("GPU {}: {} (UUID: {})\n", gpu.index, gpu.model, gpu.uuid);
        for slice in &gpu.slices {
            let (uuid, gap) = (slice.uuid.as_ref().unwrap(), padding(rng));
            let profile = if slice.has_graphics {
                "1g.24gb+gfx"
            } else {
                "1c.3g.40gb"
            };
            text += &format!(
                "  MIG {profile}{gap}Device{gap}{}: (UUID: {uuid})\n",
                slice.index
            );
        }
    }
    text
}

fn report(gpus: &[Listed]) -> String {
    let slice = |it: &ListedSlice| {
        let (index, [outer, inner]) = (it.index, it.ids.unwrap());
        format!(
            "<mig_device><index>{index}</index><gpu_instance_id>{outer}</gpu_instance_id>\
             <compute_instance_id>{inner}</compute_instance_id></mig_device>"
        )
    };
    let gpu = |it: &Listed| {
        let (address, mode, uuid, minor) =
            (nvml_address(it), mig_mode(it), &it.uuid, it.minor.unwrap());
        let slices = String::from_iter(it.slices.iter().rev().map(slice));
        format!(
            "<gpu id=\"{address}\">\n<mig_mode><current_mig>{mode}</current_mig>\
             <pending_mig>Enabled</pending_mig></mig_mode><mig_devices>{slices}</mig_devices>\
             <uuid>{uuid}</uuid><minor_number>{minor}</minor_number></gpu>\n"
        )
    };
    let gpus = String::from_iter(gpus.iter().rev().map(gpu));
    format!("<?xml version=\"1.0\" ?>\n<!DOCTYPE log SYSTEM \"v12.dtd\">\n<log>{gpus}</log>\n")
}

fn information(card: &Card, rng: &mut Rng) -> String {
    let unknown = rng
        .bool()
        .then_some("GPU-????????-????-????-????-????????????");
    let minor = card.minor.map(|it| it.to_string());
    let mut fields = [
        ("Model", Some("NVIDIA A100: Device Minor: 7")),
        ("GPU UUID", card.uuid.as_deref().or(unknown)),
        ("Bus Location", Some(&card.address)),
        ("Device Minor", minor.as_deref()),
        (
            "GPU Excluded",
            Some(if card.excluded { "Yes" } else { "No" }),
        ),
    ];
    rng.shuffle(&mut fields);
    let line =
        |(key, value): (&str, Option<&str>)| Some(format!("{key}:{}{}\n", padding(rng), value?));
    fields.into_iter().filter_map(line).collect()
}

fn card(gpu: &Listed, rng: &mut Rng) -> Card {
    Card {
        address: gpu.address.clone().unwrap(),
        minor: gpu.minor,
        uuid: rng.bool().then(|| gpu.uuid.clone()),
        excluded: rng.bool(),
        drm: Vec::new(),
    }
}

fn damaged(text: &str, rng: &mut Rng) -> String {
    let mut characters = Vec::from_iter(text.chars());
    for _ in 0..rng.usize(1..6) {
        let at = rng.usize(..=characters.len());
        let end = characters.len().min(at + rng.usize(..12));
        let filler = [
            "",
            "\n",
            ":",
            "(",
            ")",
            "<",
            ",",
            "\\",
            "'",
            "é",
            "\0",
            "99999999999",
        ];
        characters.splice(at..end, filler[rng.usize(..filler.len())].chars());
    }
    characters.into_iter().collect()
}

#[test]
fn what_nvidia_smi_prints_is_read_back() {
    for_each_seed(|rng, seed| {
        let mut gpus = gpus(rng);
        let mut listing = smi::parse_list(&list(&gpus, rng));
        smi::add_report(&mut listing.gpus, &report(&gpus)).unwrap();
        assert_eq!(
            (&listing.gpus, listing.remarks.len()),
            (&gpus, 0),
            "seed {seed}"
        );
        for gpu in &mut gpus {
            (gpu.minor, gpu.slices) = (None, Vec::new());
        }
        assert_eq!(smi::parse_table(&table(&gpus)), Some(gpus), "seed {seed}");
    });
}

#[test]
fn what_procfs_prints_is_read_back() {
    for_each_seed(|rng, seed| {
        let card = card(&gpus(rng)[0], rng);
        let read = kernel::parse_card(card.address.clone(), &information(&card, rng));
        assert_eq!(read, card, "seed {seed}");

        let patch = if rng.bool() {
            format!(".{:02}", rng.u8(..))
        } else {
            String::new()
        };
        let version = format!("{}.{:02}{patch}", rng.u32(390..700), rng.u8(..));
        for flavour in ["x86_64 Kernel Module", "Open Kernel Module for aarch64"] {
            let banner =
                format!("NVRM version: NVIDIA UNIX {flavour}  {version}  Tue 1.2\nGCC 12.2.0\n");
            assert_eq!(
                kernel::parse_version(&banner).as_ref(),
                Some(&version),
                "seed {seed}"
            );
        }

        let major = rng.u32(1..512);
        let devices = format!(
            "Character devices:\n  7 nvidia-uvm-x\n{major:3} nvidia-uvm\n\nBlock devices:\n  9 nvidia-caps\n"
        );
        let found = ["nvidia-uvm", "nvidia-caps"].map(|it| kernel::parse_major(&devices, it));
        assert_eq!(found, [Some(major), None], "seed {seed}");
    });
}

#[test]
fn damaged_text_gives_no_panic_and_no_invalid_name() {
    for_each_seed(|rng, seed| {
        let gpus = gpus(rng);
        let mut kernel = Kernel::default();
        for gpu in &gpus {
            let text = damaged(&information(&card(gpu, rng), rng), rng);
            kernel
                .cards
                .push(kernel::parse_card(gpu.address.clone().unwrap(), &text));
            kernel::parse_version(&text);
            kernel::parse_major(&text, "nvidia-uvm");
            kernel::parse_address(&damaged(&nvml_address(gpu), rng));
            parse_environment(&damaged("A='b'\nC=\"d\\\ne\"\n", rng));
        }
        let mut listing = smi::parse_list(&damaged(&list(&gpus, rng), rng));
        let _ = smi::add_report(&mut listing.gpus, &damaged(&report(&gpus), rng));
        listing
            .gpus
            .extend(smi::parse_table(&damaged(&table(&gpus), rng)).unwrap_or_default());
        listing.failure = rng.bool().then(|| "it failed".into());
        for name in Inventory::of(&kernel, &listing)
            .gpus
            .iter()
            .flat_map(|gpu| gpu.names())
        {
            assert!(is_device_name(&name), "seed {seed}: {name:?}");
        }
    });
}
