//! Runs one GPU container on a private node that has no NVIDIA toolkit.

use std::process::ExitCode;
use std::time::Instant;

use testnode::{Driver, Image, Node, Shim, settings};

fn main() -> ExitCode {
    let node = Node::builder().driver(Driver::Mokka).start();
    let image = Image::debian();
    node.import(&image);
    let (major, minor) = node.version();
    let driver = if settings::mokka().is_some() {
        "Mokka"
    } else {
        "stand-in"
    };
    println!(
        "A private node: systemd, containerd {major}.{minor}, four {driver} GPUs, no NVIDIA toolkit.\n"
    );

    let request = format!("NVIDIA_VISIBLE_DEVICES={}", Driver::Mokka.uuid(2));
    let flags = ["--runtime", Shim::Ours.runtime_type(), "--env", &request];
    println!(
        "$ ctr run --rm {} {} t nvidia-smi -L",
        flags.join(" "),
        image.reference()
    );
    let start = Instant::now();
    let output = node.ctr_run(&flags, &image, &["nvidia-smi", "-L"]);
    let took = start.elapsed();
    print!("{}", output.stdout);
    eprint!("{}", output.stderr);
    if output.stdout != Driver::Mokka.listing(&[2]) {
        eprintln!("demo: the container did not see exactly its one GPU");
        return ExitCode::FAILURE;
    }
    println!("\nThe whole command, from starting ctr to removing the container, took {took:.0?}.");
    if cfg!(debug_assertions) {
        println!("This shim is unoptimised: `make build` makes the one to install.");
    }
    node.assert_clean();
    ExitCode::SUCCESS
}
