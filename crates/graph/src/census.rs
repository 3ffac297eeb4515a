//! Counts the fields of a protocol buffer before it is decoded, since two bytes of a file can become hundreds in memory.

use crate::{Error, Result};

/// The most fields in one file: its nodes, names, attributes and so on. A packed list of numbers is one.
pub const MAX_FIELDS: usize = 8_000_000;
/// The decoder refuses messages that lie deeper.
const DEEPEST: usize = 100;

/// The numbers of a message's fields that are decoded as messages, and the same of those.
pub struct Nesting(pub &'static [(usize, &'static Nesting)]);

impl Nesting {
    /// A message with no other in it.
    pub const FLAT: Self = Self(&[]);

    /// Refuses a message with over [`MAX_FIELDS`]. Any damage is left for the decoder to name.
    pub fn check(&self, message: &[u8]) -> Result<()> {
        let mut count = 0;
        if message.len() / 2 > MAX_FIELDS {
            self.count(message, 0, &mut count);
        }
        if count > MAX_FIELDS {
            return Err(Error::unsupported(format!(
                "the model has over {MAX_FIELDS} fields, which is the limit"
            )));
        }
        Ok(())
    }

    fn count(&self, mut rest: &[u8], depth: usize, count: &mut usize) -> Option<()> {
        let number = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).ok();
        while depth <= DEEPEST && *count <= MAX_FIELDS {
            let key = number(&mut rest).filter(|key| *key >= 8)?;
            let length = match key % 8 {
                0 => number(&mut rest).map(|_| 0)?,
                1 => 8,
                2 => number(&mut rest)?,
                5 => 4,
                3 | 4 => 0,
                _ => return None,
            };
            let body = rest.split_off(..length)?;
            *count += 1;
            if let Some((_, inner)) = self.0.iter().find(|(field, _)| *field == key / 8) {
                inner.count(body, depth + 1, count);
            }
        }
        None
    }
}
