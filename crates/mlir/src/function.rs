//! A parsed file, and the function in it that is to run.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use seamweld_graph::{Axis, DType, Declaration, Error, ErrorKind, Graph, Oracle, Result, ensure};
use seamweld_triton::Program;

use crate::import::entry;
use crate::syntax::{self, Attribute, Operation, Source, Split, Type};

/// The length that open axes are tried at, to learn which must be equal. Most numbers divide it.
const TRIAL_LENGTH: usize = 5040;

/// Which function of a file to take. The default is the first that is marked as an entry or that no other calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// Its name.
    pub name: Option<String>,
    /// The only part between `// -----` lines to read, counted from 0.
    pub split: Option<usize>,
}

/// What a function is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// linalg, HFusion and their like, on tensors.
    Tensors,
    /// The Torch dialect.
    Torch,
    /// A Triton kernel: TTIR, or what the Ascend adapter makes of it.
    Triton,
    /// Another kernel on memrefs, usually in HIVM.
    Hivm,
}

/// The choices that change what a function on tensors accepts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strictness {
    /// An open axis of length 1 is not broadcast by `aten.broadcast_to`.
    pub refuses_implicit_broadcast: bool,
    /// Open axes that must be equal keep symbols of their own, and guards compare them.
    pub keeps_symbols_apart: bool,
}

/// A function with the text around it.
#[derive(Debug)]
pub struct Function {
    pub(crate) source: Source,
    pub(crate) split: Split,
    /// The functions and globals of the split.
    symbols: Vec<Operation>,
    /// The position of the first of each name.
    named: FxHashMap<String, usize>,
    position: usize,
    /// Where the split is in the source.
    range: std::ops::Range<usize>,
    pub(crate) inputs: Vec<Type>,
    pub(crate) outputs: Vec<Type>,
    kind: Kind,
    others: Vec<String>,
}

/// Moves everything that has a name out of its modules.
fn gather(operations: Vec<Operation>, symbols: &mut Vec<Operation>) {
    for mut op in operations {
        if op.name.ends_with("module") {
            let blocks = std::mem::take(&mut op.regions).into_iter().flatten();
            blocks.for_each(|block| gather(block.operations, symbols));
        } else {
            symbols.push(op);
        }
    }
}

fn name_of(op: &Operation) -> Option<&str> {
    op.word("sym_name").or_else(|| {
        op.attributes
            .iter()
            .rev()
            .filter(|(key, _)| key.is_empty() || key == "value")
            .find_map(|(_, own)| own.word())
    })
}

fn is_defined(op: &Operation) -> bool {
    op.name.ends_with(".func") && op.regions.first().is_some_and(|region| !region.is_empty())
}

/// The functions that could be the entry, the likeliest first.
fn candidates(symbols: &[Operation]) -> Vec<usize> {
    let mut called = FxHashSet::default();
    symbols.iter().for_each(|op| op.walk(&mut |inner| called.extend(inner.word("callee"))));
    let is_root =
        |op: &Operation| is_defined(op) && name_of(op).is_none_or(|name| !called.contains(name));
    let mut found = Vec::from_iter((0..symbols.len()).filter(|index| is_root(&symbols[*index])));
    found.sort_by_key(|&index| {
        let op = &symbols[index];
        let is_helper = op.word("hacc.host_func_type").is_some_and(|role| role != "host_entry");
        (is_helper, op.word("sym_visibility") == Some("private"), !op.flag("hacc.entry"))
    });
    found
}

impl Function {
    /// Reads the file at `path`.
    pub fn open(path: &Path, entry: &Entry) -> Result<Self> {
        let (name, unreadable) =
            (path.display().to_string(), |cause| Error::unreadable(path, &cause));
        Source::check_length(&name, path.metadata().map_err(unreadable)?.len() as usize)?;
        Self::parse(&name, std::fs::read(path).map_err(unreadable)?, entry)
    }

    /// Reads `text`, which errors call `name`.
    pub fn parse(name: &str, text: Vec<u8>, entry: &Entry) -> Result<Self> {
        let source = Source::new(name, text)?;
        let mut ranges = source.splits();
        if let Some(split) = entry.split {
            let missing = || {
                Error::invalid(format!(
                    "{name} has {} splits, so none is number {split}",
                    ranges.len()
                ))
            };
            ranges = vec![ranges.get(split).ok_or_else(missing)?.clone()];
        }
        let (mut chosen, mut names) = (None, Vec::new());
        for range in ranges {
            let (mut split, mut symbols) = (syntax::parse(&source, range.clone())?, Vec::new());
            gather(std::mem::take(&mut split.operations), &mut symbols);
            let roots = candidates(&symbols);
            names.extend(
                roots.iter().filter_map(|index| name_of(&symbols[*index])).map(str::to_owned),
            );
            let position = match &entry.name {
                Some(wanted) => {
                    symbols.iter().position(|op| is_defined(op) && name_of(op) == Some(wanted))
                }
                None => roots.first().copied().or_else(|| symbols.iter().position(is_defined)),
            };
            chosen = chosen.or(position.map(|position| (split, range, symbols, position)));
        }
        let Some((split, range, symbols, position)) = chosen else {
            return Err(Error::invalid(match &entry.name {
                Some(wanted) => format!(
                    "{name} has no function '{wanted}'; its entries are: {}",
                    names.join(", ")
                ),
                None => format!("{name} defines no function"),
            }));
        };
        let op = &symbols[position];
        let Some(Attribute::Type(Type::Function(sides))) = op.attribute("function_type") else {
            return Err(source.error(ErrorKind::Invalid, op.offset, "the function has no type"));
        };
        let [inputs, outputs] = (**sides).clone();
        names.retain(|own| entry.name.is_none() && Some(own.as_str()) != name_of(op));
        let kind = kind_of(op, &inputs);
        let entries = symbols.iter().enumerate().rev();
        let named =
            entries.filter_map(|(index, op)| Some((name_of(op)?.to_owned(), index))).collect();
        Ok(Self {
            source,
            split,
            symbols,
            named,
            position,
            range,
            inputs,
            outputs,
            kind,
            others: names,
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        name_of(self.operation()).unwrap_or_default()
    }

    /// What it is written in.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The other functions that could have been the entry, if none was named.
    pub fn others(&self) -> &[String] {
        &self.others
    }

    /// Whether it writes into buffers, and so has a [program](Self::program) in place of a [graph](Self::graph).
    pub fn is_kernel(&self) -> bool {
        matches!(self.kind, Kind::Triton | Kind::Hivm)
    }

    /// Whether any of its values is a tensor.
    pub fn has_tensors(&self) -> bool {
        let is_tensor = |own: &Type| matches!(own, Type::Tensor(_));
        let mut is_found = self.inputs.iter().any(is_tensor);
        self.operation().walk(&mut |op| {
            is_found |= op.types.iter().chain(op.claims.iter().map(|own| &own.1)).any(is_tensor)
        });
        is_found
    }

    /// The part of the file that it is in.
    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// Says whether a kernel follows Triton's calling convention, which is otherwise detected.
    pub fn set_convention(&mut self, is_triton: bool) -> Result<()> {
        let is_ttir = self.operation().name == "tt.func";
        ensure!(
            is_triton || !is_ttir,
            "'{}' is TTIR, but enable-triton-kernel-compile is off",
            self.name()
        );
        if self.is_kernel() {
            self.kind = if is_triton { Kind::Triton } else { Kind::Hivm };
        }
        Ok(())
    }

    /// The arguments of a kernel that a launch supplies itself. Each has its axis, if it is a length of the grid.
    pub fn supplied(&self) -> Vec<(String, Option<usize>)> {
        let named = |index| match entry::supplied(self, index)? {
            entry::Supplied::Count(axis) => Some((format!("arg{index}"), Some(axis))),
            _ => Some((format!("arg{index}"), None)),
        };
        (0..self.inputs.len()).filter_map(named).collect()
    }

    /// The arguments and the results of a function on tensors. Its memrefs are among both.
    pub fn ports(&self) -> Result<[Vec<Declaration>; 2]> {
        let trial_length = |length: &i64| usize::try_from(*length).unwrap_or(TRIAL_LENGTH);
        let shapes = Vec::from_iter(
            self.inputs
                .iter()
                .map(|own| own.shape().unwrap_or_default().iter().map(trial_length).collect()),
        );
        let is_open = self
            .inputs
            .iter()
            .flat_map(|own| own.shape().unwrap_or_default())
            .filter(|own| **own < 0)
            .count()
            > 1;
        let trial = is_open
            .then(|| entry::graph(self, Strictness::default(), &shapes, &[], None).ok())
            .flatten();
        let (firsts, mut names) =
            (trial.as_ref().map(entry::equal_symbols).unwrap_or_default(), Vec::<String>::new());
        let mut ports = |types: &[Type], role: &str| -> Result<Vec<Declaration>> {
            let port = |(index, declared): (usize, &Type)| {
                let axis = |(axis, length): (usize, &i64)| {
                    if let Ok(length) = usize::try_from(*length) {
                        return Axis::Fixed(length);
                    }
                    let same = firsts.get(names.len()).and_then(|first| names.get(*first)).cloned();
                    let name = same.unwrap_or_else(|| format!("{role}{index}_{axis}"));
                    Axis::Named(names.push_mut(name).clone())
                };
                let dtype = declared.dtype().map_err(|error| {
                    Error::new(error.kind(), self.point(self.operation(), &error.to_string()))
                })?;
                Ok(Declaration {
                    name: format!("{role}{index}"),
                    dtype,
                    shape: declared
                        .shape()
                        .map(|shape| shape.iter().enumerate().map(axis).collect()),
                })
            };
            types.iter().enumerate().map(port).collect()
        };
        let (inputs, mut outputs) = (ports(&self.inputs, "arg")?, ports(&self.outputs, "out")?);
        outputs.extend(
            inputs
                .iter()
                .zip(&self.inputs)
                .filter(|(_, own)| matches!(own, Type::Memref(_)))
                .map(|own| own.0.clone()),
        );
        Ok([inputs, outputs])
    }

    /// The graph of a function on tensors, for arguments of these shapes.
    pub fn graph(
        &self,
        shapes: &[Vec<usize>],
        strictness: Strictness,
        oracle: Option<Oracle>,
    ) -> Result<Graph> {
        let graph = entry::graph(self, strictness, shapes, &[], oracle)?;
        let firsts = entry::equal_symbols(&graph);
        if strictness.keeps_symbols_apart || firsts.iter().copied().eq(0..firsts.len()) {
            return Ok(graph);
        }
        entry::graph(self, strictness, shapes, &firsts, oracle)
    }

    /// The block program of a kernel.
    pub fn program(&self) -> Result<Program> {
        entry::program(self)
    }

    pub(crate) fn operation(&self) -> &Operation {
        &self.symbols[self.position]
    }

    pub(crate) fn symbol(&self, name: &str) -> Option<&Operation> {
        self.named.get(name).map(|index| &self.symbols[*index])
    }

    /// The `hacc.arg_type` of an argument.
    pub(crate) fn argument_kind(&self, index: usize) -> Option<&str> {
        self.operation().attribute("arg_attrs")?.items()?.get(index)?.entry("hacc.arg_type")?.word()
    }

    /// `message` about `op`, with its line, and the place that its location names.
    pub(crate) fn point(&self, op: &Operation, message: &str) -> String {
        let origin = self.origin(op.location.clone()).map(|place| format!("\nfrom {place}"));
        self.source.point(op.offset, &format!("{}: {message}", op.name))
            + &origin.unwrap_or_default()
    }

    /// The first `"file":line:column` in a location, or in the aliases that it leads to.
    fn origin(&self, mut range: std::ops::Range<usize>) -> Option<String> {
        for _ in 0..syntax::MAX_DEPTH {
            let text = self.source.text.get(range)?;
            if let Some((file, rest)) = text.split_once("\":") {
                let numbers = rest.split(|own: char| !own.is_ascii_digit() && own != ':').next()?;
                return Some(format!("{}:{numbers}", file.rsplit('"').next()?));
            }
            let alias = text[text.find('#')?..].split([')', ' ', ',', ']']).next()?;
            range = self.split.locations.get(alias)?.clone();
        }
        None
    }
}

/// Whether all of an argument fits a block.
fn is_block(argument: &Type) -> bool {
    let count = |lengths: &[i64]| {
        lengths.iter().try_fold(1_i64, |count, own| count.checked_mul(*own).filter(|_| *own >= 0))
    };
    argument.shape().and_then(count).is_some_and(|count| count <= seamweld_triton::MAX_BLOCK)
}

/// A function that takes whole buffers of open or large sizes leaves the tiling to us, and so counts as a graph.
fn kind_of(op: &Operation, inputs: &[Type]) -> Kind {
    let (mut has_hivm, mut has_torch, mut has_addresses) = (false, false, false);
    op.walk(&mut |inner| {
        has_hivm |= inner.name.starts_with("hivm.");
        has_addresses |= ["reinterpret_cast", "get_block_idx", "pointer_cast", ".view", ".subview"]
            .iter()
            .any(|end| inner.name.ends_with(end));
        has_torch |= inner.name.starts_with("torch.");
    });
    let has_grid = inputs.len() >= 6
        && inputs[inputs.len() - 6..].iter().all(|own| *own == Type::Scalar(DType::I32));
    match inputs.iter().any(|own| matches!(own, Type::Memref(_) | Type::Pointer(_))) {
        _ if op.name == "tt.func" => Kind::Triton,
        true if has_grid && !has_hivm || op.flag("global_kernel") => Kind::Triton,
        true if has_addresses || inputs.iter().all(is_block) => Kind::Hivm,
        _ if has_torch => Kind::Torch,
        _ => Kind::Tensors,
    }
}
