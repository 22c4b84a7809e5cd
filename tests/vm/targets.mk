# The targets that run in a QEMU guest; docs/testing-in-a-guest.md describes them.

VM_TARGETS := test-vm-smoke test-vm-suite test-vm-devices test-vm-flow bench-vm
IN_GUEST := --config "target.$(HOST).runner=['$(CURDIR)/tests/setup/as-root.sh','$(CURDIR)/tests/vm/guest.sh']"
GUEST_TESTS := $(CARGO_TEST) $(IN_GUEST) --test guest --
GUEST_E2E := $(CARGO_TEST) $(IN_GUEST) --test e2e -- --skip ::stock
# The tests that CI runs on cgroup v2. Emulation makes each of them slow.
GUEST_SMOKE := smoke::device_filter:: sandbox::likeness sandbox::fallback::either task::oom::other

.PHONY: test-vm setup-vm lint-vm $(VM_TARGETS)

$(VM_TARGETS): build setup-vm
$(VM_TARGETS): export CDI_SHIM_SLOW ?= 5
$(VM_TARGETS): export CDI_SHIM_VM_OUT = target/vm/$@

setup-vm: setup
	@tests/vm/setup.sh

# --all-targets leaves out tests that do not run by default.
lint: lint-vm
lint-vm: setup
	cargo clippy --locked --workspace --test guest -- -D warnings

test-vm: test-vm-devices test-vm-flow test-vm-suite

test-vm-smoke:
	$(GUEST_E2E) $(GUEST_SMOKE)

test-vm-suite: export CDI_SHIM_VM_TIMEOUT ?= 14400
test-vm-suite:
	$(GUEST_E2E) $(ONLY)

test-vm-devices:
	$(GUEST_E2E) smoke::device_filter::
	tar -xOf $(CDI_SHIM_CACHE)/guest/system.tar ./usr/sbin/runc | install -D /dev/stdin target/vm/runc
	CDI_SHIM_RUNC=target/vm/runc $(GUEST_E2E) smoke::device_filter::under_the_default

test-vm-flow: export CDI_SHIM_DEVICE_PLUGIN ?= $(TARGET_DIR)/debug/device-plugin
test-vm-flow:
	[ -n "$$CDI_SHIM_KUBELET" ] || $(WITH_TOOLS) tests/setup/tool.sh kubelet kubernetes-node=1.34
	CDI_SHIM_KUBELET=$${CDI_SHIM_KUBELET:-$$($(WITH_TOOLS) sh -c 'command -v kubelet')} \
		$(GUEST_TESTS) --nocapture flow::before_the_reboot --reboot --nocapture flow::after_the_reboot

bench-vm: ARGS ?= --rows task,start,start-no-gpu,sandbox,exec,remove --samples 10
bench-vm:
	$(STATIC) cargo run --locked --release --target $(HOST) $(IN_GUEST) --bin cdi-shim-bench -- \
		--also no-shortcuts --out /out $(ARGS)
