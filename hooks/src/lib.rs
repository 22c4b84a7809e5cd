//! Prepares a container's root for the NVIDIA driver in one pass.
