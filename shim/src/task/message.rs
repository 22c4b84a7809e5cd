//! Protobuf `Any` values as containerd writes them.
//!
//! Type names are spelled out here because the generated code's own come from its reflection
//! tables, which stay on the heap once built.

use anyhow::{Context, Result};
pub use containerd_shim::protos::protobuf::well_known_types::any::Any;
use containerd_shim::protos::protobuf::{Message, MessageField};

pub const RUNC_PACKAGE: &str = "containerd.runc.v1";

pub fn pack<M: Message>(package: &str, message: &M) -> Any {
    // Encoding fails only for a missing required field, and proto3 has none.
    let value = message.write_to_bytes().unwrap_or_default();
    Any {
        type_url: format!("{package}.{}", M::NAME),
        value,
        ..Any::default()
    }
}

/// The type's full name, without the host that some encoders put before it.
pub fn type_name(any: &Any) -> &str {
    any.type_url.rsplit('/').next().unwrap_or_default()
}

/// `None` if `any` holds another type.
pub fn unpack<M: Message>(package: &str, any: &Any) -> Result<Option<M>> {
    if type_name(any).rsplit_once('.') != Some((package, M::NAME)) {
        return Ok(None);
    }
    let message = M::parse_from_bytes(&any.value);
    message
        .map(Some)
        .with_context(|| format!("decode {:?}", any.type_url))
}

pub fn some<M>(message: impl Into<M>) -> MessageField<M> {
    MessageField::some(message.into())
}
