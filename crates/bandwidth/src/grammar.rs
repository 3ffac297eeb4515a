//! One line of a config, with its wildcards expanded.

#![forbid(unsafe_code)]

use crate::error::{bail, ensure};
use crate::{Error, ExecutorKind, Machine, Memory, MemoryKind, Result, Transfer};

/// The most Transfers in one Test.
pub(crate) const MOST_TRANSFERS: usize = 1 << 16;
const LARGEST_INDEX: usize = (1 << 16) - 1;
const MOST_ENDS: usize = 128;

/// The Transfers of one line, such as `2 4 (C0->G0->G0) (G*->D0->C0)`. Those that name no size get `bytes`.
/// `machines` gives the wildcards their meaning; other devices are not checked.
pub fn parse_line(line: &str, bytes: usize, machines: &[Machine]) -> Result<Vec<Transfer>> {
    let (mut transfers, _) = parse(line, machines)?;
    transfers.iter_mut().filter(|one| one.bytes == 0).for_each(|one| one.bytes = bytes);
    Ok(transfers)
}

/// Also returns the words after the last counted Transfer.
pub(crate) fn parse<'a>(
    line: &'a str,
    machines: &[Machine],
) -> Result<(Vec<Transfer>, Vec<&'a str>)> {
    let line = line.trim();
    let (is_advanced, mut words) = (line.starts_with('-'), words(line));
    let mut next = |what: &str| {
        words.next().ok_or_else(|| Error::new(format_args!("the line ends before {what}")))
    };
    let count = number(next("the number of Transfers")?, "the number of Transfers")?;
    let sub_executors = |word| number(word, "a number of sub-executors");
    let has_shared = !is_advanced && count > 0;
    let shared = if has_shared { sub_executors(next("the number of sub-executors")?)? } else { 0 };
    let mut transfers = Vec::new();
    for position in 1..=count {
        let mut next = |what| next(&format!("{what} of Transfer {position} of {count}"));
        let triple = [next("the source")?, next("the executor")?, next("the destination")?];
        let mut tuple = Tuple::parse(triple)?;
        tuple.sub_executors = shared;
        if is_advanced {
            tuple.sub_executors = sub_executors(next("the sub-executors")?)?;
            tuple.bytes = exact_size(next("the size")?)?;
        }
        let subject = format_args!("'{}'", triple.join("->"));
        tuple.expand(machines, &mut transfers).map_err(|error| error.about(subject))?;
    }
    Ok((transfers, words.collect()))
}

pub(crate) fn words(line: &str) -> impl Iterator<Item = &str> {
    let parts = line.split(|letter: char| letter.is_whitespace() || "()->:".contains(letter));
    parts.filter(|word| !word.is_empty())
}

/// Whether three of `words` in a row spell a Transfer.
pub(crate) fn has_transfer(words: &[&str]) -> bool {
    words.windows(3).any(|three| Tuple::parse([three[0], three[1], three[2]]).is_ok())
}

fn number(word: &str, what: &str) -> Result<usize> {
    word.parse().map_err(|_| Error::new(format_args!("'{word}' is not {what}")))
}

/// A size as TransferBench reads it: the leading digits, scaled by the last letter. Also says if that was all of it.
pub(crate) fn size(word: &str) -> Result<(usize, bool)> {
    let unsigned = word.trim().trim_start_matches('+');
    let rest = unsigned.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let digits = &unsigned[..unsigned.len() - rest.len()];
    let last = rest.chars().last().map(|letter| letter.to_ascii_uppercase());
    let power = last.and_then(|letter| "KMG".find(letter)).map_or(0, |position| position + 1);
    let leading = if digits.is_empty() { Some(0) } else { digits.parse::<usize>().ok() };
    let bytes = leading.and_then(|leading| leading.checked_mul(1 << (10 * power)));
    match bytes.filter(|&bytes| bytes < 1 << 56) {
        Some(bytes) => Ok((bytes, !digits.is_empty() && rest.len() == power.min(1))),
        None => bail!("'{word}' does not fit in any memory"),
    }
}

pub(crate) fn exact_size(word: &str) -> Result<usize> {
    let (bytes, is_exact) = size(word)?;
    ensure!(is_exact, "'{word}' is not a size, which is digits and perhaps K, M or G");
    Ok(bytes)
}

/// `None` is `*`.
type Range = Option<Vec<usize>>;

struct Device<Kind> {
    /// `None` if it is not written.
    ranks: Option<Range>,
    kind: Kind,
    indices: Range,
}

/// A Transfer as it is written.
struct Tuple {
    sources: Vec<Device<MemoryKind>>,
    executor: Device<ExecutorKind>,
    /// The executor is a bare `N`, so the memory picks both NICs.
    picks_nics: bool,
    far_indices: Option<Range>,
    slots: [Range; 2],
    destinations: Vec<Device<MemoryKind>>,
    sub_executors: usize,
    bytes: usize,
}

/// What is left of a word in upper case.
struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn letter(&mut self) -> Result<char> {
        let Some(letter) = self.0.chars().next() else { bail!("it ends before a device's letter") };
        self.0 = &self.0[letter.len_utf8()..];
        Ok(letter)
    }

    fn index(&mut self) -> Result<usize> {
        let rest = self.0.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let digits = &self.0[..self.0.len() - rest.len()];
        ensure!(!digits.is_empty(), "an index is missing");
        self.0 = rest;
        match digits.parse() {
            Ok(index @ ..=LARGEST_INDEX) => Ok(index),
            _ => bail!("{digits} is above the largest index, {LARGEST_INDEX}"),
        }
    }

    fn slot(&mut self) -> Result<usize> {
        match self.letter()? {
            letter @ 'A'..='Z' => Ok(letter as usize - 'A' as usize),
            other => bail!("'{other}' is out of place"),
        }
    }

    fn range(&mut self, item: fn(&mut Self) -> Result<usize>) -> Result<Range> {
        if self.take("*") {
            return Ok(None);
        }
        if !self.take("[") {
            return Ok(Some(vec![item(self)?]));
        }
        let mut items = Vec::new();
        loop {
            let first = item(self)?;
            let last = if self.take("..") { Some(item(self)?) } else { None };
            ensure!(last.is_none_or(|last| last > first), "a range must end above its start");
            items.extend(first..=last.unwrap_or(first));
            ensure!(items.len() <= MOST_TRANSFERS, "a list has over {MOST_TRANSFERS} items");
            if self.take("]") {
                items.sort_unstable();
                items.dedup();
                return Ok(Some(items));
            }
            ensure!(self.take(","), "a list is like [0,2,4..7], without spaces");
        }
    }

    fn ranks(&mut self) -> Result<Option<Range>> {
        self.take("R").then(|| self.range(Self::index)).transpose()
    }

    fn slots(&mut self, kind: ExecutorKind) -> Result<Range> {
        let is_absent =
            kind != ExecutorKind::NearestNic || matches!(self.0.as_bytes(), [] | [b'.', ..]);
        if is_absent { Ok(Some(vec![0])) } else { self.range(Self::slot) }
    }
}

fn memories(word: &str) -> Result<Vec<Device<MemoryKind>>> {
    let word = word.to_ascii_uppercase();
    let (mut cursor, mut all) = (Cursor(&word), Vec::new());
    while !cursor.0.is_empty() {
        ensure!(all.len() < MOST_ENDS, "it names over {MOST_ENDS} memories");
        let (ranks, letter) = (cursor.ranks()?, cursor.letter()?);
        match MemoryKind::from_letter(letter) {
            Some(kind) => all.push(Device { ranks, kind, indices: cursor.range(Cursor::index)? }),
            None if letter == 'N' => break,
            None => bail!("'{letter}' is none of the memory letters {}N", MemoryKind::LETTERS),
        }
    }
    Ok(all)
}

impl Tuple {
    fn parse([sources, executor, destinations]: [&str; 3]) -> Result<Self> {
        let side = |word, role| memories(word).map_err(|it| it.about(format!("{role} '{word}'")));
        let sources = side(sources, "source")?;
        let tuple = Self::of_executor(&executor.to_ascii_uppercase())
            .map_err(|error| error.about(format_args!("executor '{executor}'")))?;
        Ok(Self { sources, destinations: side(destinations, "destination")?, ..tuple })
    }

    fn of_executor(word: &str) -> Result<Self> {
        let mut cursor = Cursor(word);
        let (ranks, letter) = (cursor.ranks()?, cursor.letter()?);
        ensure!(letter != 'T', "the tensor mover is AMD's alone");
        let Some(kind) = ExecutorKind::from_letter(letter) else {
            bail!("'{letter}' is none of the executor letters {}", ExecutorKind::LETTERS)
        };
        let picks_nics = kind == ExecutorKind::NearestNic && cursor.0.is_empty();
        let indices = if picks_nics { Some(vec![0]) } else { cursor.range(Cursor::index)? };
        let slot = cursor.slots(kind)?;
        let far_indices = cursor.take(".").then(|| cursor.range(Cursor::index)).transpose()?;
        let slots = [slot, cursor.slots(kind)?];
        ensure!(cursor.0.is_empty(), "'{}' is out of place", cursor.0);
        let (executor, sources, destinations) = (Device { ranks, kind, indices }, vec![], vec![]);
        let (sub_executors, bytes) = (0, 0);
        Ok(Self {
            sources,
            executor,
            picks_nics,
            far_indices,
            slots,
            destinations,
            sub_executors,
            bytes,
        })
    }

    fn expand(&self, machines: &[Machine], transfers: &mut Vec<Transfer>) -> Result<()> {
        let ends = || self.sources.iter().chain(&self.destinations);
        ensure!(ends().next().is_some(), "the source and the destination are both null");
        let is_on_every_rank = ends().any(|end| end.ranks.is_none())
            || (self.executor.ranks.is_none() && !self.picks_nics);
        for rank in 0..if is_on_every_rank { machines.len() } else { 1 } {
            let mut choices = Vec::new();
            let mut product = 1_usize;
            for end in ends() {
                let count = |machine: &Machine| machine.memories(end.kind);
                let places = end.places(rank, machines, count)?;
                product = product.saturating_mul(places.len());
                ensure_room(transfers.len().saturating_add(product))?;
                choices.push(Vec::from_iter(places.iter().map(|at| end.kind.at(at.0, at.1))));
            }
            for number in 0..product {
                self.expand_executor(&nth_choice(&choices, number), rank, machines, transfers)?;
            }
        }
        Ok(())
    }

    fn expand_executor(
        &self,
        ends: &[Memory],
        rank: usize,
        machines: &[Machine],
        transfers: &mut Vec<Transfer>,
    ) -> Result<()> {
        let (kind, (sources, destinations)) =
            (self.executor.kind, ends.split_at(self.sources.len()));
        let rank = if self.picks_nics { ends[0].rank } else { rank };
        let count = |machine: &Machine| machine.executors(kind);
        for (rank, index) in self.executor.places(rank, machines, count)? {
            let (from, to) = (sources.to_vec(), destinations.to_vec());
            let mut plain =
                Transfer::new(from, kind.at(rank, index), to, self.sub_executors, self.bytes);
            if self.picks_nics {
                plain.pick_nics(machines)?;
            }
            let far_machine = machines.get(plain.far_end().map_or(rank, |end| end.rank));
            let far_indices = match &self.far_indices {
                None => vec![plain.far_index],
                Some(range) => {
                    list(range, far_machine.map_or(0, count))?.into_iter().map(Some).collect()
                }
            };
            let near = |machine: Option<&Machine>, gpu: usize| {
                machine
                    .and_then(|machine| machine.gpus.get(gpu))
                    .map_or(1, |gpu| gpu.nics.len().min(26))
            };
            for slot in list(&self.slots[0], near(machines.get(rank), index))? {
                for &far_index in &far_indices {
                    let far_slots = far_index.map_or(1, |gpu| near(far_machine, gpu));
                    for far_slot in list(&self.slots[1], far_slots)? {
                        ensure_room(transfers.len() + 1)?;
                        transfers.push(Transfer {
                            far_index,
                            slots: [slot, far_slot],
                            ..plain.clone()
                        });
                    }
                }
            }
        }
        Ok(())
    }
}

impl<Kind> Device<Kind> {
    /// Its pairs of rank and index.
    fn places(
        &self,
        own_rank: usize,
        machines: &[Machine],
        count: impl Fn(&Machine) -> usize,
    ) -> Result<Vec<(usize, usize)>> {
        let ranks =
            self.ranks.as_ref().map_or(Ok(vec![own_rank]), |all| list(all, machines.len()))?;
        let mut places = Vec::new();
        for rank in ranks {
            let indices = list(&self.indices, machines.get(rank).map_or(0, &count))?;
            places.extend(indices.into_iter().map(|index| (rank, index)));
            ensure_room(places.len())?;
        }
        Ok(places)
    }
}

fn list(range: &Range, count: usize) -> Result<Vec<usize>> {
    ensure!(range.is_some() || count > 0, "there is no device for its '*' to stand for");
    Ok(range.clone().unwrap_or_else(|| (0..count).collect()))
}

fn ensure_room(count: usize) -> Result<()> {
    ensure!(count <= MOST_TRANSFERS, "the line expands to over {MOST_TRANSFERS} Transfers");
    Ok(())
}

/// One item of each list, with the last list changing fastest.
fn nth_choice(lists: &[Vec<Memory>], mut number: usize) -> Vec<Memory> {
    let pick = |list: &Vec<Memory>| {
        let item = list[number % list.len()];
        number /= list.len();
        item
    };
    let mut chosen: Vec<_> = lists.iter().rev().map(pick).collect();
    chosen.reverse();
    chosen
}
