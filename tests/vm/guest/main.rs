//! Tests that need a kubelet. They change the machine, so they run only in the guest.

mod flow;

fn assert_in_guest() {
    assert!(
        std::env::var_os("GUEST_BOOT").is_some(),
        "this test changes the machine that it runs on: use `make test-vm`"
    );
}
