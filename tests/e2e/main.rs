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

mod node;
