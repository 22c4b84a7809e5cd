fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=plugin/api.proto");
    tonic_prost_build::compile_protos("plugin/api.proto")
}
