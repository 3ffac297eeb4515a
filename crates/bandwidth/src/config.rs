//! A whole config, read before any of it runs.

#![forbid(unsafe_code)]

use crate::error::ensure;
use crate::grammar::{self, has_transfer};
use crate::{Machine, Result, Transfer};

const MOST_TRANSFERS: usize = 1 << 20;

pub(crate) enum Entry {
    /// A line that starts with `##`.
    Echo(String),
    Test {
        place: String,
        transfers: Vec<Transfer>,
    },
}

#[derive(Default)]
pub(crate) struct Config {
    pub entries: Vec<Entry>,
    /// Of what TransferBench would skip in silence.
    pub warnings: Vec<String>,
}

impl Config {
    /// `name` is what messages call the text.
    pub fn parse(name: &str, text: &str, machines: &[Machine]) -> Result<Self> {
        ensure!(
            !text.contains('\0'),
            "{name} is not text in UTF-8: it has null bytes, as UTF-16 does"
        );
        let (mut config, mut total) = (Self::default(), 0);
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (index, line) in lines.enumerate() {
            let place = format!("{name}, line {}", index + 1);
            let line = line.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
            total += config.add(place, line, machines)?;
            ensure!(total <= MOST_TRANSFERS, "{name} expands to over {MOST_TRANSFERS} Transfers");
        }
        Ok(config)
    }

    /// Says how many Transfers the line has.
    fn add(&mut self, place: String, line: &str, machines: &[Machine]) -> Result<usize> {
        if line.starts_with("##") {
            self.entries.push(Entry::Echo(line.into()));
        }
        let code = line.split('#').next().unwrap_or_default();
        let unsigned = code.strip_prefix(['-', '+']).unwrap_or(code);
        if !unsigned.starts_with(|letter: char| letter.is_ascii_digit()) {
            if code.contains("->") || has_transfer(&Vec::from_iter(grammar::words(code))) {
                let first = code.split_whitespace().next().unwrap_or_default();
                self.warnings.push(format!(
                    "{place} looks like a Transfer, but is skipped: it begins with '{first}', not with the number of Transfers"
                ));
            }
            return Ok(0);
        }
        let (transfers, rest) = grammar::parse(code, machines).map_err(|it| it.about(&place))?;
        if !rest.is_empty() {
            let count = code.split_whitespace().next().unwrap_or_default();
            let rest = rest.join(" ");
            self.warnings
                .push(format!("{place}: '{rest}' is ignored, since the line's count is {count}"));
        }
        let count = transfers.len();
        self.entries.extend((count > 0).then_some(Entry::Test { place, transfers }));
        Ok(count)
    }

    pub fn tests(&self) -> impl Iterator<Item = (&str, &[Transfer])> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Echo(_) => None,
            Entry::Test { place, transfers } => Some((place.as_str(), transfers.as_slice())),
        })
    }
}
