//! A private containerd node for end-to-end tests.
