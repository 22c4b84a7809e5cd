# Packages, and the checks that need more than the test node. Included by the Makefile.

ARCH := $(if $(findstring aarch64,$(HOST)),arm64,amd64)
ARM64 := aarch64-unknown-linux-gnu
WITH_TOOLS := PATH='$(CDI_SHIM_CACHE)/tools/bin':"$$PATH"

.PHONY: package package-arm64 deny test-chart test-cargo-install

package: build
	packaging/package.sh $(ARCH) target/dist target/packages

# Needs `rustup target add aarch64-unknown-linux-gnu`.
package-arm64: build
	$(SETUP) gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	$(STATIC) CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
		cargo build --locked --release --target $(ARM64) $(addprefix --bin ,$(BINARIES))
	packaging/package.sh arm64 $(or $(CARGO_TARGET_DIR),target)/$(ARM64)/release target/packages target/dist/cdi-shim

deny:
	$(WITH_TOOLS) tests/setup/tool.sh cargo-deny cargo-deny
	$(WITH_TOOLS) cargo-deny --locked check licenses bans sources

test-chart: build
	$(WITH_TOOLS) tests/setup/tool.sh helm kubernetes-helm
	$(WITH_TOOLS) $(E2E) --ignored operator::platforms::chart::

# Installs the last commit, as the README tells users to.
test-cargo-install: build
	cargo install --locked --force --root target/installed --git 'file://$(CURDIR)' --rev $$(git rev-parse HEAD) $(BINARIES)
	CDI_SHIM_CARGO_ROOT='$(CURDIR)/target/installed' $(E2E) --ignored operator::packages::cargo_install

test-full: deny test-chart test-cargo-install
