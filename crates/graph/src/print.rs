//! Graphs as text, one node a line.

use std::fmt::{self, Display, Formatter};

use crate::{Coordinate, Graph, Guards, Op, Pick, Size, Value};

impl Display for Graph {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let names = self.symbol_names();
        for (name, hint) in names.iter().zip(self.guards.hints()) {
            writeln!(formatter, "symbol {name} = {hint}")?;
        }
        for guard in self.guards.recorded() {
            writeln!(formatter, "guard {}", guard.named(names))?;
        }
        for value in self.values() {
            let node = self.node(value);
            let shape = list(node.shape.iter().map(|size| size.named(names)));
            write!(formatter, "{value}: {}[{shape}] = ", node.dtype)?;
            match node.op {
                Op::Input(position) if position < self.inputs().len() => {
                    write!(formatter, "input {:?}", self.inputs()[position].name)?;
                }
                _ => node.op.write(names, formatter)?,
            }
            if !node.operands.is_empty() {
                write!(formatter, " {}", list(node.operands.iter()))?;
            }
            if !node.origin.is_empty() {
                write!(formatter, "  # {}", node.origin.escape_debug())?;
            }
            writeln!(formatter)?;
        }
        for port in self.outputs() {
            writeln!(formatter, "output {:?} = {}", port.name, port.value)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}

impl Display for Value {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "%{}", self.index())
    }
}

impl Op {
    /// A short lowercase name, without the primitive's parameters.
    pub fn name(&self) -> String {
        match self {
            Self::Input(_) => "input",
            Self::Constant(_) => "constant",
            Self::Literal(_) => "literal",
            Self::Size(_) => "size",
            Self::Iota => "iota",
            Self::Unary(unary) => return lowercase(unary),
            Self::Binary(binary) => return lowercase(binary),
            Self::Compare(comparison) => return lowercase(comparison),
            Self::Select => "select",
            Self::Cast => "cast",
            Self::Bitcast => "bitcast",
            Self::Reshape => "reshape",
            Self::View(_) => "view",
            Self::Pad { .. } => "pad",
            Self::Concat { .. } => "concat",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::Scan { .. } => "scan",
            Self::Contract { .. } => "contract",
            Self::Sort { .. } => "sort",
            Self::Call => "call",
            Self::Carry(_) => "carry",
            Self::Slice(_) => "slice",
            Self::Repeat { .. } => "repeat",
            Self::Pack => "pack",
        }
        .into()
    }

    fn write(&self, names: &[String], formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name())?;
        match self {
            Self::Input(position) => write!(formatter, " {position}"),
            Self::Literal(literal) => write!(formatter, " {literal}"),
            Self::Size(size) => write!(formatter, " {}", size.named(names)),
            Self::View(coordinates) => {
                write!(formatter, "[{}]", list(coordinates.iter().map(|at| at.named(names))))
            }
            Self::Pad { before, fill } => {
                let before = list(before.iter().map(|size| size.named(names)));
                write!(formatter, "(before [{before}], fill {fill})")
            }
            Self::Concat { axis } => write!(formatter, "(axis {axis})"),
            Self::Gather(picks) | Self::Scatter { picks, combiner: None } => {
                write!(formatter, "[{}]", list(picks.iter()))
            }
            Self::Scatter { picks, combiner: Some(combiner) } => {
                write!(formatter, "({})[{}]", lowercase(combiner), list(picks.iter()))
            }
            Self::Reduce { combiner, axes } => {
                write!(formatter, "({}, axes {axes:?})", lowercase(combiner))
            }
            Self::Scan { combiner, axis } => {
                write!(formatter, "({}, axis {axis})", lowercase(combiner))
            }
            Self::Contract { batch, depth } => write!(formatter, "(batch {batch}, depth {depth})"),
            Self::Sort { axis, is_descending } => {
                write!(
                    formatter,
                    "(axis {axis}, {})",
                    if *is_descending { "descending" } else { "ascending" }
                )
            }
            Self::Repeat { repetition, result } => {
                let bound = if repetition.is_conditional { "at most " } else { "" };
                write!(
                    formatter,
                    "({bound}{} trips, result {result})",
                    repetition.trips.named(names)
                )
            }
            _ => Ok(()),
        }
    }
}

impl Display for Op {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        self.write(&[], formatter)
    }
}

impl Coordinate {
    fn named(&self, names: &[String]) -> String {
        let mut parts: Vec<String> = (self.terms.iter())
            .map(
                |&(axis, step)| {
                    if step == 1 { format!("i{axis}") } else { format!("{step}*i{axis}") }
                },
            )
            .collect();
        if parts.is_empty() || !self.offset.is(0) {
            parts.push(self.offset.named(names).to_string());
        }
        parts.join(" + ")
    }
}

impl Display for Pick {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Axis(axis) => write!(formatter, "i{axis}"),
            Self::Index(position) => write!(formatter, "index{position}"),
        }
    }
}

/// A shape as the user knows it: with the hints in place of the symbols.
pub(crate) fn at_hints(shape: &[Size], guards: &Guards) -> String {
    format!("[{}]", list(shape.iter().map(|size| guards.hint(size))))
}

fn list(items: impl Iterator<Item: Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn lowercase(variant: &impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
