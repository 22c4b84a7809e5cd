//! The end-to-end tests: one binary, with a module for each subject.

/// Makes two tests of each named `fn(Shim) -> Result`, so that the stock shim vouches for it.
macro_rules! on_both_shims {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn ours() -> testnode::Result {
                super::$test(testnode::Shim::Ours)
            }

            #[test]
            fn stock() -> testnode::Result {
                super::$test(testnode::Shim::Stock)
            }
        }
    )+};
}

/// The same for each `fn(&Node) -> Result`, which gets a default node and must leave it clean.
macro_rules! on_both_nodes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            fn run(shim: testnode::Shim) -> testnode::Result {
                let node = testnode::Node::builder().shim(shim).start();
                super::$test(&node)?;
                node.assert_clean();
                Ok(())
            }

            #[test]
            fn ours() -> testnode::Result {
                run(testnode::Shim::Ours)
            }

            #[test]
            fn stock() -> testnode::Result {
                run(testnode::Shim::Stock)
            }
        }
    )+};
}

mod faults;
mod gpu;
mod hooks;
mod node;
mod operator;
mod requests;
mod sandbox;
mod shortcuts;
mod smoke;
mod task;
