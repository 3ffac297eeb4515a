//! A file's text, and errors that point into it.

use std::ops::Range;
use std::sync::OnceLock;

use seamweld_graph::{Error, ErrorKind, Result};

use super::MAX_BYTES;

/// How many characters of a long line are shown on each side of the caret.
const CONTEXT: usize = 80;

/// The bytes between two places whose line and column are remembered. A kernel asks for those of every access.
const STRETCH: usize = 512;

#[derive(Debug)]
pub struct Source {
    name: String,
    pub text: String,
    marks: OnceLock<Vec<(u32, u32)>>,
}

/// The line and the column after `bytes`.
fn advance(place: (u32, u32), bytes: &[u8]) -> (u32, u32) {
    bytes.iter().fold(place, |(line, column), byte| match byte {
        b'\n' => (line + 1, 1),
        0x80..0xc0 => (line, column),
        _ => (line, column + 1),
    })
}

impl Source {
    pub fn new(name: &str, bytes: Vec<u8>) -> Result<Self> {
        Self::check_length(name, bytes.len())?;
        if bytes.starts_with(b"ML\xefR") {
            return Err(Error::unsupported(format!(
                "{name} is MLIR bytecode: print it as text first"
            )));
        }
        let mut text = String::from_utf8(bytes)
            .map_err(|cause| Error::invalid(format!("{name} is not UTF-8 text: {cause}")))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        // Otherwise the first comment would swallow a file whose lines end in carriage returns.
        if !text.contains('\n') {
            text = text.replace('\r', "\n");
        }
        Ok(Self { name: name.to_owned(), text, marks: OnceLock::new() })
    }

    pub fn check_length(name: &str, bytes: usize) -> Result<()> {
        if bytes > MAX_BYTES {
            let message = format!("{name} has {bytes} bytes, and the limit is {MAX_BYTES}");
            return Err(Error::unsupported(message));
        }
        Ok(())
    }

    /// The ranges between `// -----` lines.
    pub fn splits(&self) -> Vec<Range<usize>> {
        let (mut ranges, mut start, mut position) = (Vec::new(), 0, 0);
        for line in self.text.split_inclusive('\n') {
            if line.trim() == "// -----" {
                ranges.push(start..position);
                start = position;
            }
            position += line.len();
        }
        ranges.push(start..position);
        ranges
    }

    /// `message` with the place of `offset`, and then its line with a caret.
    pub fn point(&self, offset: usize, message: &str) -> String {
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        let (line, column) = self.place(before.len());
        let shown = before.chars().rev().take(CONTEXT.min(column as usize - 1));
        let left = &before[before.len() - shown.map(char::len_utf8).sum::<usize>()..];
        let right = after.chars().take_while(|own| !matches!(own, '\r' | '\n')).take(CONTEXT);
        let indent = left.chars().map(|own| if own == '\t' { own } else { ' ' });
        let (right, indent) = (String::from_iter(right), String::from_iter(indent));
        format!("{}:{line}:{column}: {message}\n{left}{right}\n{indent}^", self.name)
    }

    fn place(&self, offset: usize) -> (u32, u32) {
        let bytes = self.text.as_bytes();
        let marks = self.marks.get_or_init(|| {
            let mut marks = vec![(1, 1)];
            bytes
                .chunks(STRETCH)
                .for_each(|stretch| marks.push(advance(marks[marks.len() - 1], stretch)));
            marks
        });
        advance(marks[offset / STRETCH], &bytes[offset / STRETCH * STRETCH..offset])
    }

    pub fn error(&self, kind: ErrorKind, offset: usize, message: &str) -> Error {
        Error::new(kind, self.point(offset, message))
    }
}
