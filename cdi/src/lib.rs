//! Resolves a container's device request against CDI specs and edits its OCI config.
