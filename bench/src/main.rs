//! Side-by-side timings on a private node.

fn main() {}
