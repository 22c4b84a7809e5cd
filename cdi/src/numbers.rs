//! Keeps the spelling of JSON numbers that do not fit a 64-bit integer.
//!
//! serde_json's `arbitrary_precision` would do this, but as a Cargo feature it would also change
//! how every other crate in the binary reads and writes numbers.

use std::collections::{HashMap, VecDeque};
use std::io;

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Number, Serializer, Value};

/// The source text of each number that was read as a float, by its bits, in document order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spellings(HashMap<u64, VecDeque<Vec<u8>>>);

impl Spellings {
    /// `source` is the valid JSON from which `tree` was parsed.
    pub fn of(tree: &Value, source: &[u8]) -> Self {
        let mut spellings = Self::default();
        if !has_float(tree) {
            return spellings;
        }
        let outside_strings = blank_strings(source);
        for token in outside_strings.split(|byte| b"{}[]:, \t\r\n".contains(byte)) {
            let number = serde_json::from_slice(token).ok().filter(Number::is_f64);
            if let Some(float) = number.and_then(|number| number.as_f64()) {
                let known = spellings.0.entry(float.to_bits()).or_default();
                known.push_back(token.to_vec());
            }
        }
        spellings
    }

    pub fn write(&self, tree: &Value) -> serde_json::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(16 << 10);
        tree.serialize(&mut Serializer::with_formatter(&mut bytes, self.clone()))?;
        Ok(bytes)
    }
}

impl Formatter for Spellings {
    fn write_f64<W: io::Write + ?Sized>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        let known = self.0.get_mut(&value.to_bits());
        match known.and_then(VecDeque::pop_front) {
            Some(spelling) => writer.write_all(&spelling),
            None => write!(writer, "{value:?}"),
        }
    }
}

fn has_float(tree: &Value) -> bool {
    match tree {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(fields) => fields.values().any(has_float),
        leaf => leaf.is_f64(),
    }
}

fn blank_strings(source: &[u8]) -> Vec<u8> {
    let (mut inside, mut escaped) = (false, false);
    let blank = |&byte: &u8| {
        let quote = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        inside ^= quote;
        if inside || quote { b' ' } else { byte }
    };
    source.iter().map(blank).collect()
}
