//! Reads a JSON tree leniently: what is malformed is left for the runtime to refuse.

use serde_json::Value;

/// The items of an array. Anything else has none.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn strings(list: &Value) -> impl DoubleEndedIterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

pub(super) fn given(text: &Value) -> Option<&str> {
    text.as_str().filter(|text| !text.is_empty())
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
