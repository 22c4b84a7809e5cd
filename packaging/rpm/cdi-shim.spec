# The binaries are stripped already, and may be for another architecture.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}
# CentOS 7 cannot unpack zstd.
%global _binary_payload w9.gzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: cdi-shim
Version: @VERSION@
Release: 1
Summary: containerd shim that gives containers their GPUs from CDI specs
License: Apache-2.0
AutoReqProv: no

%description
Replaces nvidia-container-runtime and its hooks. The package changes nothing
by itself: run "cdi-shim install" to make the shim containerd's default.

%install
cp -a "%{staged}/." "%{buildroot}/"

%files
/usr/bin/cdi-shim
/usr/libexec/cdi-shim
/usr/share/bash-completion/completions/cdi-shim
/usr/share/fish/vendor_completions.d/cdi-shim.fish
%license /usr/share/doc/cdi-shim
