//! The parser's state and its tokens. It works on characters, since `4x8xf32` is no token anywhere else.

use std::ops::Range;

use rustc_hash::FxHashMap;
use seamweld_graph::{Error, ErrorKind, Result};

use super::{Attribute, MAX_DEPTH, MAX_ITEMS, Name, Source, Split};

pub struct Parser<'a> {
    pub source: &'a Source,
    /// Up to the end of the split.
    pub text: &'a str,
    pub position: usize,
    depth: usize,
    pub operations: usize,
    items: usize,
    /// By their names with the sigil.
    pub aliases: FxHashMap<&'a str, Attribute>,
    /// For each open region, the first value and the number of values behind each name.
    pub scopes: Vec<FxHashMap<&'a str, (Name, u32)>>,
    pub values: Name,
    pub split: Split,
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Parser<'a> {
    pub fn new(source: &'a Source, range: Range<usize>) -> Self {
        Self {
            source,
            text: &source.text[..range.end],
            position: range.start,
            depth: 0,
            operations: 0,
            items: 0,
            aliases: FxHashMap::default(),
            scopes: vec![FxHashMap::default()],
            values: 0,
            split: Split::default(),
        }
    }

    pub fn error_at(&self, offset: usize, message: &str) -> Error {
        self.source.error(ErrorKind::Invalid, offset, message)
    }

    pub fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = if self.peek().is_none() { ", but the text ends" } else { "" };
        Err(self.error_at(self.position, &format!("expected {what}{found}")))
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.too_deep());
        }
        self.count_item()?;
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub fn count_item(&mut self) -> Result<()> {
        self.items += 1;
        if self.items > MAX_ITEMS {
            let message =
                format!("the limit is {MAX_ITEMS} operands, types, attributes and listed numbers");
            return Err(self.past_limit(&message));
        }
        Ok(())
    }

    pub fn past_limit(&self, message: &str) -> Error {
        self.source.error(ErrorKind::Unsupported, self.position, message)
    }

    pub fn too_deep(&self) -> Error {
        self.past_limit(&format!("this nests deeper than the limit of {MAX_DEPTH}"))
    }

    /// What `look` finds ahead. Nothing is consumed.
    pub fn ahead<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.position;
        let found = look(self);
        self.position = start;
        found
    }

    /// The text from the next token on.
    pub fn rest(&mut self) -> &'a str {
        loop {
            let rest = self.text[self.position..].trim_start();
            self.position = self.text.len() - rest.len();
            if !rest.starts_with("//") {
                return rest;
            }
            self.position += rest.find('\n').unwrap_or(rest.len());
        }
    }

    pub fn peek(&mut self) -> Option<u8> {
        self.rest().bytes().next()
    }

    pub fn sees(&mut self, token: &str) -> bool {
        self.rest().starts_with(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_there = self.sees(token);
        self.position += if is_there { token.len() } else { 0 };
        is_there
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("'{token}'")) }
    }

    /// The next `skip` bytes, and all those after them that pass `test`.
    pub fn take(&mut self, skip: usize, test: impl Fn(u8) -> bool) -> &'a str {
        let rest = self.rest();
        let length = skip + rest.bytes().skip(skip).take_while(|byte| test(*byte)).count();
        self.position += length;
        &rest[..length]
    }

    pub fn word(&mut self) -> Option<&'a str> {
        let first = self.peek()?;
        (first.is_ascii_alphabetic() || first == b'_').then(|| self.take(0, is_word))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.ahead(Self::word) == Some(word) && self.eat(word)
    }

    /// A name that starts with `sigil`, which it includes.
    pub fn prefixed(&mut self, sigil: u8) -> Option<&'a str> {
        let has_dashes = matches!(sigil, b'%' | b'^');
        (self.peek() == Some(sigil))
            .then(|| self.take(1, |byte| is_word(byte) || has_dashes && byte == b'-'))
    }

    pub fn digits(&mut self) -> Result<i64> {
        let digits = self.take(0, |byte| byte.is_ascii_digit());
        digits.parse().or_else(|_| {
            self.position -= digits.len();
            self.expected("an integer of up to 63 bits")
        })
    }

    /// What is between quotes, with its escapes as they are written.
    pub fn string(&mut self) -> Result<&'a str> {
        self.expect("\"")?;
        let (start, bytes) = (self.position, self.text.as_bytes());
        let mut end = start;
        loop {
            match bytes.get(end) {
                Some(b'"') => break,
                Some(b'\\') => end += 2,
                Some(b'\n') | None => {
                    return Err(self.error_at(start - 1, "this string has no end"));
                }
                Some(_) => end += 1,
            }
        }
        self.position = end + 1;
        Ok(&self.text[start..end])
    }

    pub fn word_or_string(&mut self, what: &str) -> Result<&'a str> {
        match self.word() {
            Some(word) => Ok(word),
            None if self.sees("\"") => self.string(),
            None => self.expected(what),
        }
    }

    /// Skips from an opening bracket to its partner, and gives the range between them.
    pub fn balanced(&mut self) -> Result<Range<usize>> {
        self.rest();
        let (start, mut depth) = (self.position, 0_usize);
        loop {
            if self.eat("->") || depth > 1 && self.eat(">=") || self.eat("<=") {
                continue;
            }
            match self.rest().chars().next() {
                None => return Err(self.error_at(start, "this bracket is never closed")),
                Some('"') => drop(self.string()?),
                Some(character) => {
                    self.position += character.len_utf8();
                    depth += usize::from("<([{".contains(character));
                    depth = depth.saturating_sub(usize::from(">)]}".contains(character)));
                }
            }
            if depth == 0 {
                return Ok(start + 1..(self.position - 1).max(start + 1));
            }
        }
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.nested(&mut item)?);
            if !self.eat(",") && !self.sees(close) {
                return self.expected(&format!("',' or '{close}'"));
            }
        }
        Ok(items)
    }

    /// A trailing `loc(...)`, or an empty range.
    pub fn location(&mut self) -> Result<Range<usize>> {
        let is_there = self.ahead(|ahead| ahead.eat_word("loc") && ahead.sees("("));
        if is_there && self.eat("loc") { self.balanced() } else { Ok(0..0) }
    }
}
