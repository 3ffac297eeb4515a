//! The environment. Reading a variable also lists it, so each is named, given a default and explained in one place.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::error::{bail, ensure};
use crate::grammar::exact_size;
use crate::{Error, Result};

/// The variables of a run. An empty one counts as unset.
#[derive(Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    pub(crate) listing: Vec<Listed>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Listed {
    Heading(String),
    Variable { name: &'static str, value: String, meaning: &'static str },
}

impl<Name: Into<String>, Value: Into<String>> FromIterator<(Name, Value)> for Variables {
    fn from_iter<Pairs: IntoIterator<Item = (Name, Value)>>(pairs: Pairs) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { values: pairs.collect(), ..Self::default() }
    }
}

impl Variables {
    /// This process's.
    pub fn from_environment() -> Self {
        let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
    }

    /// Without listing it.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// Whether it is set to other than 0, without listing it.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| leading_integer(value) != 0)
    }

    /// Gives a preset's default to a variable that the user has not set.
    pub(crate) fn prefer(&mut self, name: &str, value: &str) {
        if self.get(name).is_none() {
            self.values.insert(name.into(), value.into());
        }
    }

    pub(crate) fn heading(&mut self, title: &str) {
        self.listing.push(Listed::Heading(title.into()));
    }

    pub(crate) fn text(
        &mut self,
        name: &'static str,
        default: &str,
        meaning: &'static str,
    ) -> String {
        let value = self.get(name).unwrap_or(default).to_owned();
        self.listing.push(Listed::Variable { name, value: value.clone(), meaning });
        value
    }

    /// Read as `atoi` does.
    pub(crate) fn integer(
        &mut self,
        name: &'static str,
        default: i64,
        meaning: &'static str,
    ) -> i64 {
        let value = self.get(name).map_or(default, leading_integer);
        if let Some(text) = self.get(name).filter(|text| text.parse::<i64>().is_err()) {
            self.warnings.push(format!("{name} is '{text}', which is read as {value}"));
        }
        self.listing.push(Listed::Variable { name, value: value.to_string(), meaning });
        value
    }

    pub(crate) fn flag(
        &mut self,
        name: &'static str,
        default: bool,
        meaning: &'static str,
    ) -> bool {
        self.integer(name, default.into(), meaning) != 0
    }

    pub(crate) fn number(
        &mut self,
        name: &'static str,
        default: usize,
        allowed: RangeInclusive<usize>,
        meaning: &'static str,
    ) -> Result<usize> {
        let value = self.integer(name, default as i64, meaning);
        let (least, most) = (allowed.start(), allowed.end());
        match usize::try_from(value) {
            Ok(value) if allowed.contains(&value) => Ok(value),
            _ if *most == usize::MAX => bail!("{name} is {value}, but must be at least {least}"),
            _ => bail!("{name} is {value}, but must be from {least} to {most}"),
        }
    }

    /// A number of at least 1.
    pub(crate) fn count(
        &mut self,
        name: &'static str,
        default: usize,
        meaning: &'static str,
    ) -> Result<usize> {
        self.number(name, default, 1..=usize::MAX, meaning)
    }

    /// Numbers with commas between, each perhaps with K, M or G, or a range such as `1-7`.
    pub(crate) fn list(
        &mut self,
        name: &'static str,
        default: &str,
        meaning: &'static str,
    ) -> Result<Vec<usize>> {
        numbers(&self.text(name, default, meaning)).map_err(|error: Error| error.about(name))
    }
}

pub(crate) fn numbers(list: &str) -> Result<Vec<usize>> {
    const MOST: usize = 4096;
    let mut all = Vec::new();
    for item in list.split(',').filter(|_| !list.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (exact_size(first)?, exact_size(last)?);
        ensure!(first <= last, "the range '{item}' is empty");
        ensure!(all.len() + (last - first) < MOST, "a list may have {MOST} items");
        all.extend(first..=last);
    }
    Ok(all)
}

fn leading_integer(text: &str) -> i64 {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits = unsigned.chars().map_while(|letter| letter.to_digit(10));
    let size =
        digits.fold(0_i64, |size, digit| size.saturating_mul(10).saturating_add(digit.into()));
    if text.starts_with('-') { -size } else { size }
}
