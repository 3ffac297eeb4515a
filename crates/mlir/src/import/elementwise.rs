//! Functions of each element, under the names that arith, math, linalg, HFusion, HIVM and libdevice give them.

use seamweld_aten::{Argument, Instruction, Reference};
use seamweld_graph::{Binary, Comparison, DType, Elementwise, Error, Result, Value, ensure};

use super::cast::unsigned;
use super::{Importer, Item, missing, one, operand, unknown, unsupported};
use crate::syntax::{Affine, AffineOp, Attribute, DYNAMIC, Operation};

const INTEGER_PREDICATES: &[&str] =
    &["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"];
const FLOAT_PREDICATES: &[&str] = &[
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule",
    "une", "uno", "true",
];

/// The primitive that a name stands for, and whether it reads integers as unsigned.
pub(super) fn primitive(name: &str) -> Option<(Binary, bool)> {
    let binary = match name {
        "add" | "addf" | "addi" | "fadd" => Binary::Add,
        "sub" | "subf" | "subi" => Binary::Sub,
        "mul" | "mulf" | "muli" => Binary::Mul,
        "div" | "divf" | "divfhp" | "divs" | "divsi" | "divui" | "div_unsigned" => Binary::Div,
        "mod" | "modui" | "fmod" | "remf" | "rems" | "remsi" | "remui" => Binary::Rem,
        "pow" | "powf" | "powi" | "ipowi" | "fpowi" => Binary::Pow,
        "max" | "maxf" | "maximumf" | "maxs" | "maxsi" | "max_signed" => Binary::Max,
        "min" | "minf" | "minimumf" | "mins" | "minsi" | "min_signed" => Binary::Min,
        "maxui" | "umax" | "max_unsigned" => return Some((Binary::Max, true)),
        "minui" | "umin" | "min_unsigned" => return Some((Binary::Min, true)),
        "and" | "andi" | "vand" => Binary::And,
        "or" | "ori" | "vor" => Binary::Or,
        "xor" | "xori" | "vxor" => Binary::Xor,
        "shl" | "shli" => Binary::ShiftLeft,
        "shr" | "shrsi" | "shrui" => Binary::ShiftRight,
        _ => return None,
    };
    Some((binary, name.ends_with("ui") || name.ends_with("unsigned")))
}

/// The ATen operator that means the same, and its number of operands.
pub(super) fn aten_operator(name: &str) -> Option<(&str, usize)> {
    Some(match name {
        "exp" | "exp2" | "expm1" | "log" | "log2" | "log10" | "log1p" | "sqrt" | "rsqrt"
        | "sin" | "cos" | "tan" | "asin" | "acos" | "atan" | "sinh" | "cosh" | "tanh" | "asinh"
        | "acosh" | "atanh" | "erf" | "floor" | "ceil" | "trunc" | "relu" | "abs" | "square"
        | "isnan" | "isinf" | "signbit" => (name, 1),
        "ln" => ("log", 1),
        "absf" | "absi" | "fabs" => ("abs", 1),
        "negf" => ("neg", 1),
        "rec" | "reciprocal" | "rcp" => ("reciprocal", 1),
        "roundeven" | "nearbyint" | "rint" => ("round", 1),
        "not" | "vnot" => ("bitwise_not", 1),
        "maxnumf" | "fmax" => ("fmax", 2),
        "minnumf" | "fmin" => ("fmin", 2),
        "copysign" => ("copysign.Tensor", 2),
        "atan2" => (name, 2),
        _ => return None,
    })
}

impl Importer<'_> {
    pub(super) fn arithmetic(&mut self, op: &Operation, name: &str) -> Result<Vec<Item>> {
        if name == "constant" {
            return one(self.constant(op.attribute("value"), op.types.first()));
        }
        if name == "select" && op.operands.len() == 3 {
            let [condition, then, otherwise] = [0, 1, 2].map(|position| op.operands[position]);
            let (condition, sides) = (self.value(condition)?, self.items(&[then, otherwise])?);
            return Ok(vec![self.choose(condition, &sides[0], &sides[1])?]);
        }
        let (mut values, mut lengths) = (Vec::new(), None);
        for item in self.items(&op.operands)? {
            let (value, own) = self.padded(&item)?;
            lengths = lengths.or(own);
            values.push(match values.first() {
                Some(&first) if self.domain.is_none() => {
                    self.graph.conform(value, &self.shape(first))?
                }
                _ => value,
            });
        }
        let results = match (name, &values[..]) {
            ("cmpi" | "cmpf", &[a, b]) => {
                let predicates = if name == "cmpi" { INTEGER_PREDICATES } else { FLOAT_PREDICATES };
                let predicate = op.choice("predicate", predicates);
                vec![self.compare(predicate.ok_or_else(|| missing("predicate"))?, a, b)?]
            }
            ("mulsi_extended" | "mului_extended", &[a, b]) => {
                self.product_halves(a, b, name == "mului_extended")?.to_vec()
            }
            (_, &[x]) if let Some(converted) = self.arith_cast(op, name, x)? => vec![converted],
            _ => {
                self.check_kind(op, name, &values)?;
                vec![self.function(name, &values)?]
            }
        };
        let item =
            |value| lengths.clone().map_or(Item::Tensor(value), |own| Item::Partial(value, own));
        Ok(results.into_iter().map(item).collect())
    }

    /// The last letter of an arith operation's name says what it takes.
    fn check_kind(&self, op: &Operation, name: &str, values: &[Value]) -> Result<()> {
        let (Some(&first), true) = (values.first(), op.name.starts_with("arith.")) else {
            return Ok(());
        };
        let dtype = self.graph.dtype(first);
        let is_wrong = name.ends_with(if dtype.is_float() { 'i' } else { 'f' });
        ensure!(!is_wrong || primitive(name).is_none(), "it does not take {dtype}");
        Ok(())
    }

    pub(super) fn function(&mut self, name: &str, values: &[Value]) -> Result<Value> {
        if let (Some((binary, is_unsigned)), &[a, b]) = (primitive(name), values) {
            let b = if name == "fpowi" { self.graph.cast(b, self.graph.dtype(a))? } else { b };
            return self.binary(binary, is_unsigned, a, b);
        }
        if let Some((operator, count)) = aten_operator(name).filter(|own| own.1 == values.len()) {
            let is_test = matches!(name, "isnan" | "isinf" | "signbit");
            let instruction = Instruction {
                name: String::new(),
                operator: operator.to_owned(),
                arguments: (0..count).map(|own| Argument::Tensor(Reference::Input(own))).collect(),
                results: vec![if is_test { DType::Bool } else { self.graph.dtype(values[0]) }],
            };
            return Ok(instruction.apply(&mut self.graph, values, &[])?[0]);
        }
        let formula = match (name, values) {
            ("copy" | "load" | "store", &[x]) => return Ok(x),
            ("round", &[x]) => return self.round("round", x),
            ("isfinite" | "finite", &[x]) => x.abs().less(f64::INFINITY),
            ("erfc", &[x]) => 1.0 - x.erf(),
            ("cbrt", &[x]) => {
                x.less(0).select(-1, 1).cast(self.graph.dtype(x)) * x.abs().pow(1.0 / 3.0)
            }
            ("ilogb", &[x]) => {
                let magnitude = self.function("abs", &[x])?;
                self.function("log2", &[magnitude])?.floor()
            }
            ("fma", &[a, b, c]) => a * b + c,
            ("select" | "sel", &[condition, a, b]) => condition.cast(DType::Bool).select(a, b),
            ("floordivsi" | "floordivs", &[a, b]) => (a - self.graph.floor_mod(a, b)?) / b,
            ("ceildivsi" | "ceildivs", &[a, b]) => {
                let is_raised = (a % b).differs(0) & a.less(0).equals(b.less(0));
                a / b + is_raised.cast(self.graph.dtype(a))
            }
            ("ceildivui", &[a, b]) => {
                let (quotient, rest) =
                    (self.function("divui", values)?, self.function("remui", &[a, b])?);
                quotient + rest.differs(0).cast(self.graph.dtype(a))
            }
            _ if primitive(name).is_some() || aten_operator(name).is_some() => {
                return Err(Error::invalid(format!(
                    "{name} does not take {} operands",
                    values.len()
                )));
            }
            _ if self.stack.last().is_some_and(|op| op.name.ends_with(name)) => return unknown(),
            _ => return unsupported(format_args!("the function '{name}'")),
        };
        self.graph.build(formula)
    }

    /// `x` as unsigned if `is_wanted`.
    pub(super) fn unsigned_if(&mut self, is_wanted: bool, x: Value) -> Result<Value> {
        if is_wanted { self.graph.bitcast(x, unsigned(self.graph.dtype(x))) } else { Ok(x) }
    }

    pub(super) fn binary(
        &mut self,
        binary: Binary,
        is_unsigned: bool,
        a: Value,
        b: Value,
    ) -> Result<Value> {
        let (dtype, other) = (self.graph.dtype(a), self.graph.dtype(b));
        ensure!(dtype == other, "its operands are {dtype} and {other}");
        let binary = match (dtype, binary) {
            (DType::Bool, Binary::Add | Binary::Sub) => Binary::Xor,
            (DType::Bool, Binary::Mul) => Binary::And,
            _ => binary,
        };
        let (a, b) = (self.unsigned_if(is_unsigned, a)?, self.unsigned_if(is_unsigned, b)?);
        let result = self.graph.binary(binary, a, b)?;
        self.graph.bitcast(result, dtype)
    }

    /// A `u` before the relation means unsigned for integers, and "or either is NaN" for floats.
    pub(super) fn compare(&mut self, predicate: &str, a: Value, b: Value) -> Result<Value> {
        let (is_float, has_u) = (self.graph.dtype(a).is_float(), predicate.starts_with('u'));
        let is_unordered = a.differs(a) | b.differs(b);
        match predicate {
            "ord" => return self.graph.build(!is_unordered),
            "uno" => return self.graph.build(is_unordered),
            "one" => return self.graph.build(a.less(b) | b.less(a)),
            "true" => return self.graph.build(is_unordered.clone() | !is_unordered),
            "false" => return self.graph.build(is_unordered.clone() & !is_unordered),
            _ => {}
        }
        let (x, y) = (self.unsigned_if(has_u, a)?, self.unsigned_if(has_u, b)?);
        let (comparison, x, y) = match predicate.trim_start_matches(['s', 'u', 'o']) {
            "eq" => (Comparison::Equal, x, y),
            "ne" => return self.graph.compare(Comparison::NotEqual, x, y),
            "lt" => (Comparison::Less, x, y),
            "le" => (Comparison::LessOrEqual, x, y),
            "gt" => (Comparison::Less, y, x),
            "ge" => (Comparison::LessOrEqual, y, x),
            _ => return unsupported(format_args!("the comparison '{predicate}'")),
        };
        let holds = self.graph.compare(comparison, x, y)?;
        if is_float && has_u { self.graph.build(holds | is_unordered) } else { Ok(holds) }
    }

    /// The low and the high half of a product.
    pub(super) fn product_halves(
        &mut self,
        a: Value,
        b: Value,
        is_unsigned: bool,
    ) -> Result<[Value; 2]> {
        let (dtype, low) = (self.graph.dtype(a), self.binary(Binary::Mul, false, a, b)?);
        ensure!(dtype.is_integer(), "it does not take {dtype}");
        let wide = if is_unsigned { DType::U64 } else { DType::I64 };
        let (a, b) = (self.unsigned_if(is_unsigned, a)?, self.unsigned_if(is_unsigned, b)?);
        let bits = self.number(wide, 8 * dtype.bytes().min(4) as i64)?;
        if dtype.bytes() < 8 {
            let product = self.graph.build(a.cast(wide) * b.cast(wide))?;
            let high = self.graph.binary(Binary::ShiftRight, product, bits)?;
            return Ok([low, self.graph.cast(high, dtype)?]);
        }
        if !is_unsigned {
            return unsupported("the high half of a signed 64-bit product");
        }
        let mut halves = |x: Value| -> Result<[Value; 2]> {
            Ok([
                self.graph.build(x & 0xffff_ffff_i64)?,
                self.graph.binary(Binary::ShiftRight, x, bits)?,
            ])
        };
        let ([a0, a1], [b0, b1]) = (halves(a)?, halves(b)?);
        let mut high_of = |formula| {
            let whole = self.graph.build(formula)?;
            self.graph.binary(Binary::ShiftRight, whole, bits)
        };
        let middle = a1 * b0 + high_of(a0 * b0)?;
        let carried = high_of(middle.clone())? + high_of(a0 * b1 + (middle & 0xffff_ffff_i64))?;
        Ok([low, self.graph.build((a1 * b1 + carried).cast(dtype))?])
    }

    pub(super) fn affine(&mut self, op: &Operation, name: &str) -> Result<Vec<Item>> {
        if matches!(name, "load" | "store") {
            return self.affine_access(op, name);
        }
        let Some(Attribute::Map(map)) = op.attribute("map") else { return unknown() };
        let variables = self.values(&op.operands)?;
        let results = map.results.iter().map(|result| self.expression(result, &variables));
        let results = results.collect::<Result<Vec<_>>>()?;
        let Some((&first, rest)) = results.split_first() else { return Err(missing("map")) };
        let extreme = if name == "max" { Binary::Max } else { Binary::Min };
        one(rest.iter().try_fold(first, |a, b| self.graph.binary(extreme, a, *b)))
    }

    fn affine_access(&mut self, op: &Operation, name: &str) -> Result<Vec<Item>> {
        let position = usize::from(name == "store");
        let memref = self.memref(operand(op, position)?)?;
        let variables = self.values(&op.operands[position + 1..])?;
        let indices: Result<Vec<_>> = match op.attribute("map") {
            Some(Attribute::Map(map)) => {
                map.results.iter().map(|own| self.expression(own, &variables)).collect()
            }
            _ => {
                let mut variables = variables.into_iter();
                let index = |number| match number {
                    DYNAMIC => variables.next().ok_or_else(|| missing("indices")),
                    _ => self.number(DType::I64, number),
                };
                super::ints(op, "indices")?.into_iter().map(index).collect()
            }
        };
        let stored = if position == 1 { Some(self.argument(op, 0)?) } else { None };
        self.element(&memref, &indices?, stored)
    }

    pub(super) fn expression(&mut self, affine: &Affine, variables: &[Value]) -> Result<Value> {
        let (op, sides) = match affine {
            Affine::Constant(number) => return self.number(DType::I64, *number),
            Affine::Variable(index) => {
                let variable = variables.get(*index).copied();
                return variable.ok_or_else(|| Error::invalid("the map lacks an operand"));
            }
            Affine::Binary(op, sides) => (op, sides),
        };
        let (a, b) =
            (self.expression(&sides[0], variables)?, self.expression(&sides[1], variables)?);
        let name = match op {
            AffineOp::Add => "add",
            AffineOp::Sub => "sub",
            AffineOp::Mul => "mul",
            AffineOp::FloorDiv => "floordivsi",
            AffineOp::CeilDiv => "ceildivsi",
            AffineOp::Mod => return self.graph.floor_mod(a, b),
        };
        self.function(name, &[a, b])
    }
}
