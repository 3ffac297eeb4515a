//! Writes a graph as linalg and HFusion, for `bishengir-compile`.
//!
//! It uses the named operations that the vendor's fusion knows wherever one fits. Every shape is constant.

mod arithmetic;
mod movement;

use std::fmt::{self, Display, Formatter};

use rustc_hash::{FxHashMap, FxHashSet};
use seamweld_graph::{DType, Error, Graph, Literal, Op, Result, Size, Value};

/// An SSA value.
#[derive(Clone)]
struct Operand {
    name: String,
    dtype: DType,
    /// A scalar has none.
    shape: Option<Vec<i64>>,
}

struct Writer<'g> {
    graph: &'g Graph,
    symbols: &'g [i64],
    /// The definitions of `%0`, `%1` and so on.
    body: Vec<String>,
    tensors: FxHashMap<Value, Operand>,
    /// For the result of a reshape, the tensor that first had its elements.
    reshaped: FxHashMap<String, Operand>,
    /// Whether the vendor's compiler can make one kernel of all that is written.
    is_one_kernel: bool,
}

/// The function `main`, which computes `graph` for these values of its symbols, in a module for `npu`.
pub fn hfusion(graph: &Graph, symbols: &[i64], npu: Option<&str>) -> Result<String> {
    let graph = &graph.pruned()?;
    let mut writer = Writer {
        graph,
        symbols,
        body: Vec::new(),
        tensors: <_>::default(),
        reshaped: <_>::default(),
        is_one_kernel: true,
    };
    let mut parameters = Vec::new();
    for (index, input) in graph.inputs().iter().enumerate() {
        let own = writer.like(format!("%arg{index}"), input.value);
        parameters.push(format!("{}: {}", own.name, own.signed_type()));
        let own = writer.resigned(&own, own.signed_type(), own.to_string());
        writer.tensors.insert(input.value, own);
    }
    for value in graph.values().filter(|value| graph.as_literal(*value).is_none()) {
        let node = graph.node(value);
        let written = writer
            .node(value)
            .map_err(|error| error.within(format_args!("node '{}'", node.origin)))?;
        writer.tensors.insert(value, written);
    }
    let (mut names, mut types) = (Vec::new(), Vec::new());
    for output in graph.outputs() {
        let own = writer.tensor(output.value);
        names.push(writer.resigned(&own, own.to_string(), own.signed_type()).name);
        types.push(own.signed_type());
    }
    let [parameters, names, types] = [parameters, names, types].map(|list| list.join(", "));
    let target = npu
        .map(|name| format!(" attributes {{hacc.target = #hacc.target<\"{name}\">}}"))
        .unwrap_or_default();
    let kind = if writer.is_one_kernel { "DEVICE" } else { "HOST" };
    Ok(format!(
        "module{target} {{\n  func.func @main({parameters}) -> ({types}) \
         attributes {{hacc.entry, hacc.function_kind = #hacc.function_kind<{kind}>}} {{\n\
         {}    return {names} : {types}\n  }}\n}}\n",
        needed(&writer.body, &names)
    ))
}

/// The definitions that `results` depend on. The vendor's scheduler fails on a reshape that nothing uses.
fn needed(body: &[String], results: &str) -> String {
    let numbers = |text: &str| {
        Vec::from_iter(text.split('%').skip(1).filter_map(|rest| {
            rest.split(|own: char| !own.is_ascii_digit()).next()?.parse::<usize>().ok()
        }))
    };
    let (mut used, mut lines) = (FxHashSet::from_iter(numbers(results)), Vec::new());
    for (number, text) in body.iter().enumerate().rev() {
        if used.contains(&number) {
            used.extend(numbers(text));
            lines.push(format!("    %{number} = {text}\n"));
        }
    }
    lines.into_iter().rev().collect()
}

fn element(dtype: DType) -> String {
    match dtype {
        DType::Bool => "i1".to_owned(),
        _ if dtype.is_float() => dtype.to_string(),
        _ => format!("i{}", 8 * dtype.bytes()),
    }
}

fn is_unsigned(dtype: DType) -> bool {
    dtype.is_integer() && !dtype.is_signed()
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// `%a, %b : A, B`.
fn typed(operands: &[Operand]) -> String {
    format!("{} : {}", list(operands.iter().map(|own| &own.name)), list(operands))
}

impl Operand {
    fn lengths(&self) -> &[i64] {
        self.shape.as_deref().unwrap_or_default()
    }

    fn with_element(&self, element: &str) -> String {
        let lengths = String::from_iter(self.lengths().iter().map(|length| format!("{length}x")));
        if self.shape.is_some() {
            format!("tensor<{lengths}{element}>")
        } else {
            element.to_owned()
        }
    }

    /// Its type as the function declares it. Inside, integers have no sign.
    fn signed_type(&self) -> String {
        self.with_element(&format!(
            "{}{}",
            if is_unsigned(self.dtype) { "u" } else { "" },
            element(self.dtype)
        ))
    }
}

/// Its type.
impl Display for Operand {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&self.with_element(&element(self.dtype)))
    }
}

impl Writer<'_> {
    fn node(&mut self, value: Value) -> Result<Operand> {
        let node = self.graph.node(value);
        let (shape, dtype) = (self.lengths(&node.shape), node.dtype);
        let operands =
            |writer: &mut Self| Vec::from_iter(node.operands.iter().map(|own| writer.tensor(*own)));
        Ok(match &node.op {
            Op::Input(_) => self.tensors[&value].clone(),
            Op::Constant(tensor) if dtype == DType::Bool => {
                let flags = list(tensor.iter().map(|flag| flag.bits != 0));
                let flat = self.define(dtype, &[tensor.len() as i64], |own| {
                    format!("arith.constant dense<[{flags}]> : {own}")
                });
                self.reshape(flat, &shape)
            }
            Op::Constant(tensor) => self.define(dtype, &shape, |own| {
                format!("arith.constant dense<\"0x{}\"> : {own}", hex::encode_upper(tensor.bytes()))
            }),
            Op::Size(size) => {
                self.filled(Literal::from_i64(dtype, size.evaluate(self.symbols)), &shape)
            }
            Op::Iota => self.iota(dtype, shape[0]),
            Op::Unary(unary) => {
                let x = self.tensor(node.operands[0]);
                self.unary(*unary, x)
            }
            Op::Binary(binary) => {
                let operands =
                    [self.tensor(node.operands[0]), self.tensor_or_scalar(node.operands[1])];
                self.binary(*binary, operands)?
            }
            Op::Compare(comparison) => {
                let operands = operands(self);
                self.compare(*comparison, &operands)
            }
            Op::Select => {
                let operands = operands(self);
                self.named("hfusion.select", &operands, dtype, &shape)
            }
            Op::Cast => {
                let x = self.tensor(node.operands[0]);
                self.cast(x, dtype)
            }
            Op::Bitcast => match self.tensor(node.operands[0]) {
                x if element(x.dtype) == element(dtype) => Operand { dtype, ..x },
                x => self.named("hfusion.bitcast", &[x], dtype, &shape),
            },
            Op::Reshape => {
                let x = self.tensor(node.operands[0]);
                self.reshape(x, &shape)
            }
            Op::View(coordinates) => {
                let x = self.tensor(node.operands[0]);
                self.view(x, coordinates, &shape)
            }
            Op::Pad { before, fill } => {
                let x = self.tensor(node.operands[0]);
                self.pad(x, &self.lengths(before), *fill, &shape)
            }
            Op::Concat { axis } => {
                let parts = operands(self);
                let names = list(parts.iter().map(|part| &part.name));
                self.define(dtype, &shape, |own| {
                    format!("tensor.concat dim({axis}) {names} : ({}) -> {own}", list(&parts))
                })
            }
            Op::Gather(picks) => {
                let operands = operands(self);
                self.gather(&operands, picks, &shape)
            }
            Op::Reduce { combiner, axes } => {
                let x = self.tensor(node.operands[0]);
                self.reduce(x, *combiner, axes, &shape)
            }
            Op::Scan { combiner, axis } => {
                let x = self.tensor(node.operands[0]);
                self.scan(x, *combiner, *axis)?
            }
            Op::Contract { batch, depth } => {
                self.contract([node.operands[0], node.operands[1]], *batch, *depth, dtype, &shape)
            }
            op => return Err(Error::unsupported(format!("HFusion has no form for {}", op.name()))),
        })
    }

    fn lengths(&self, shape: &[Size]) -> Vec<i64> {
        shape.iter().map(|size| size.evaluate(self.symbols)).collect()
    }

    fn like(&self, name: String, value: Value) -> Operand {
        Operand {
            name,
            dtype: self.graph.dtype(value),
            shape: Some(self.lengths(self.graph.shape(value))),
        }
    }

    fn line(&mut self, text: &str) -> String {
        self.body.push(text.to_owned());
        format!("%{}", self.body.len() - 1)
    }

    /// A new tensor. `text` gets it to write its type.
    fn define(
        &mut self,
        dtype: DType,
        shape: &[i64],
        text: impl FnOnce(&Operand) -> String,
    ) -> Operand {
        let own = Operand { name: String::new(), dtype, shape: Some(shape.to_vec()) };
        Operand { name: self.line(&text(&own)), ..own }
    }

    fn empty(&mut self, dtype: DType, shape: &[i64]) -> Operand {
        self.define(dtype, shape, |own| format!("tensor.empty() : {own}"))
    }

    /// An operation with a new destination.
    fn named(&mut self, head: &str, inputs: &[Operand], dtype: DType, shape: &[i64]) -> Operand {
        let out = self.empty(dtype, shape);
        self.onto(head, inputs, out)
    }

    fn onto(&mut self, head: &str, inputs: &[Operand], out: Operand) -> Operand {
        Operand {
            name: self.line(&format!(
                "{head} ins({}) outs({} : {out}) -> {out}",
                typed(inputs),
                out.name
            )),
            ..out
        }
    }

    fn scalar_of(&mut self, element: &str, number: &str) -> String {
        self.line(&format!("arith.constant {number} : {element}"))
    }

    fn scalar(&mut self, literal: Literal) -> Operand {
        let (dtype, spare) = (literal.dtype, 64 - 8 * literal.dtype.bytes());
        let number = match literal.to_f64() {
            _ if !dtype.is_float() => ((literal.bits << spare) as i64 >> spare).to_string(),
            number if number.is_finite() => {
                format!("{number:.*e}", if dtype == DType::F64 { 16 } else { 8 })
            }
            _ => format!("{:#X}", literal.bits),
        };
        Operand { name: self.scalar_of(&element(dtype), &number), dtype, shape: None }
    }

    fn filled(&mut self, literal: Literal, shape: &[i64]) -> Operand {
        let scalar = self.scalar(literal);
        self.named("linalg.fill", &[scalar], literal.dtype, shape)
    }

    fn tensor(&mut self, value: Value) -> Operand {
        match self.graph.as_literal(value) {
            Some(literal) => self.filled(literal, &self.lengths(self.graph.shape(value))),
            None => self.tensors[&value].clone(),
        }
    }

    fn tensor_or_scalar(&mut self, value: Value) -> Operand {
        self.graph
            .as_literal(value)
            .map(|literal| self.scalar(literal))
            .unwrap_or_else(|| self.tensor(value))
    }

    fn resigned(&mut self, x: &Operand, from: String, to: String) -> Operand {
        let name = if from == to {
            x.name.clone()
        } else {
            self.line(&format!("tensor.bitcast {} : {from} to {to}", x.name))
        };
        Operand { name, ..x.clone() }
    }
}
