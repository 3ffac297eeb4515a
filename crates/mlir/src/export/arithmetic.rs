//! Elementwise operations, reductions and products.

use seamweld_graph::{
    Binary, Combiner, Comparison, DType, Error, Literal, Op, Result, Unary, Value,
};

use super::{Operand, Writer, element, is_unsigned, list, typed};

/// The name in arith of an operation that combines two elements.
fn arith_name(binary: Binary, dtype: DType) -> Option<&'static str> {
    let names = match binary {
        Binary::Add => ["addf", "addi", "addi"],
        Binary::Sub => ["subf", "subi", "subi"],
        Binary::Mul => ["mulf", "muli", "muli"],
        Binary::Div => ["divf", "divsi", "divui"],
        Binary::Rem => ["remf", "remsi", "remui"],
        Binary::Min => ["minimumf", "minsi", "minui"],
        Binary::Max => ["maximumf", "maxsi", "maxui"],
        Binary::And => ["andi"; 3],
        Binary::Or => ["ori"; 3],
        Binary::Xor => ["xori"; 3],
        Binary::ShiftLeft => ["shli"; 3],
        Binary::ShiftRight => ["", "shrsi", "shrui"],
        Binary::Pow | Binary::Philox => return None,
    };
    Some(
        names
            [usize::from(!dtype.is_float()) + usize::from(!dtype.is_float() && !dtype.is_signed())],
    )
}

impl Writer<'_> {
    pub(super) fn elementwise(
        &mut self,
        dialect: &str,
        function: &str,
        operands: &[Operand],
    ) -> Operand {
        let (arity, first) = (if operands.len() == 1 { "unary" } else { "binary" }, &operands[0]);
        let head =
            format!("{dialect}.elemwise_{arity} {{fun = #{dialect}.{arity}_fn<{function}>}}");
        self.named(&head, operands, first.dtype, first.lengths())
    }

    pub(super) fn unary(&mut self, unary: Unary, x: Operand) -> Operand {
        let (name, is_float) = (format!("{unary:?}").to_lowercase(), x.dtype.is_float());
        let (dialect, function) = match unary {
            Unary::Neg if !is_float => {
                let operands = [self.filled(Literal::from_i64(x.dtype, 0), x.lengths()), x];
                return self.elementwise("linalg", "sub", &operands);
            }
            Unary::Abs if is_unsigned(x.dtype) => return x,
            Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc if !is_float => return x,
            Unary::Round | Unary::Trunc => {
                let (dtype, mode) = (x.dtype, if unary == Unary::Round { "rint" } else { "trunc" });
                return self.convert(x, dtype, mode);
            }
            Unary::Sigmoid => {
                let one = self.scalar(Literal::from_i64(x.dtype, 1));
                let power =
                    [Unary::Neg, Unary::Exp].into_iter().fold(x, |x, step| self.unary(step, x));
                let sum = self.elementwise("linalg", "add", &[power, one]);
                return self.elementwise("hfusion", "rec", &[sum]);
            }
            Unary::Neg => ("linalg", "negf"),
            Unary::Abs if !is_float => ("hfusion", "absi"),
            Unary::Not => ("hfusion", "vnot"),
            Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Exp | Unary::Log => ("linalg", &*name),
            _ => ("hfusion", &*name),
        };
        self.elementwise(dialect, function, &[x])
    }

    pub(super) fn binary(&mut self, binary: Binary, operands: [Operand; 2]) -> Result<Operand> {
        let dtype = operands[0].dtype;
        let (is_float, is_signed) = (dtype.is_float(), dtype.is_float() || dtype.is_signed());
        let (dialect, function) = match binary {
            Binary::Add => ("linalg", "add"),
            Binary::Sub => ("linalg", "sub"),
            Binary::Mul => ("linalg", "mul"),
            Binary::Div => ("linalg", if is_signed { "div" } else { "div_unsigned" }),
            Binary::Min if dtype == DType::Bool => ("hfusion", "vand"),
            Binary::Max if dtype == DType::Bool => ("hfusion", "vor"),
            Binary::Min if is_float => ("hfusion", "minf"),
            Binary::Max if is_float => ("hfusion", "maxf"),
            Binary::Min => ("linalg", if is_signed { "min_signed" } else { "min_unsigned" }),
            Binary::Max => ("linalg", if is_signed { "max_signed" } else { "max_unsigned" }),
            Binary::Rem => ("hfusion", if is_signed { "mod" } else { "modui" }),
            Binary::Pow => ("hfusion", if is_float { "powf" } else { "powi" }),
            Binary::And => ("hfusion", "vand"),
            Binary::Or => ("hfusion", "vor"),
            Binary::Xor => ("hfusion", "vxor"),
            Binary::ShiftLeft => ("hfusion", "shli"),
            Binary::ShiftRight => ("hfusion", if is_signed { "shrsi" } else { "shrui" }),
            Binary::Philox => return Err(Error::unsupported("HFusion has no random numbers")),
        };
        Ok(self.elementwise(dialect, function, &operands))
    }

    pub(super) fn compare(&mut self, comparison: Comparison, operands: &[Operand]) -> Operand {
        let is_signed = operands[0].dtype.is_float() || operands[0].dtype.is_signed();
        let function = match comparison {
            Comparison::Equal => "veq",
            Comparison::NotEqual => "vne",
            Comparison::Less if is_signed => "vlt",
            Comparison::LessOrEqual if is_signed => "vle",
            Comparison::Less => "vult",
            Comparison::LessOrEqual => "vule",
        };
        let head = format!("hfusion.compare {{compare_fn = #hfusion.compare_fn<{function}>}}");
        self.named(&head, operands, DType::Bool, operands[0].lengths())
    }

    pub(super) fn cast(&mut self, x: Operand, dtype: DType) -> Operand {
        if element(x.dtype) == element(dtype) {
            return Operand { dtype, ..x };
        }
        if dtype == DType::Bool {
            let operands = [x.clone(), self.scalar(Literal::from_i64(x.dtype, 0))];
            return self.compare(Comparison::NotEqual, &operands);
        }
        let mode = match (x.dtype.is_float(), dtype.is_float()) {
            (true, false) => "trunc",
            (false, false) if dtype.bytes() < x.dtype.bytes() => "truncwithoverflow",
            _ => "rint",
        };
        self.convert(x, dtype, mode)
    }

    fn convert(&mut self, x: Operand, dtype: DType, mode: &str) -> Operand {
        let sign = if is_unsigned(if x.dtype.is_float() { dtype } else { x.dtype }) {
            "unsigned"
        } else {
            "signed"
        };
        let head = format!(
            "hfusion.cast {{cast = #hfusion.type_fn<cast_{sign}>, round_mode = #hfusion.round_mode<{mode}>}}"
        );
        self.named(&head, std::slice::from_ref(&x), dtype, x.lengths())
    }

    pub(super) fn reduce(
        &mut self,
        x: Operand,
        combiner: Combiner,
        axes: &[usize],
        shape: &[i64],
    ) -> Operand {
        let (dtype, out) = (x.dtype, self.filled(combiner.identity(x.dtype), shape));
        let binary = match (dtype, combiner) {
            (DType::Bool, Combiner::Max | Combiner::Sum) => Binary::Or,
            (DType::Bool, _) => Binary::And,
            _ => combiner.binary(),
        };
        let function = arith_name(binary, dtype).expect("each combiner has one");
        let (x, out, axes) = (typed(&[x]), typed(&[out]), list(axes));
        self.define(dtype, shape, |_| {
            format!(
                "linalg.reduce {{ arith.{function} }} ins({x}) outs({out}) dimensions = [{axes}]"
            )
        })
    }

    pub(super) fn scan(&mut self, x: Operand, combiner: Combiner, axis: usize) -> Result<Operand> {
        let name = match combiner {
            Combiner::Sum => "cumsum",
            Combiner::Product => "cumprod",
            _ => return Err(Error::unsupported("HFusion has no running minimum or maximum")),
        };
        self.is_one_kernel = false;
        Ok(self.define(x.dtype, x.lengths(), |own| {
            format!("hfusion.{name} {} : {x} cum_dims = [{axis}] reverse = false -> {own}", x.name)
        }))
    }

    pub(super) fn contract(
        &mut self,
        [a, b]: [Value; 2],
        batch: usize,
        depth: usize,
        dtype: DType,
        shape: &[i64],
    ) -> Operand {
        let (left, right) = (self.lengths(self.graph.shape(a)), self.lengths(self.graph.shape(b)));
        let count = |lengths: &[i64]| lengths.iter().product::<i64>();
        let (batches, rows) = (count(&left[..batch]), count(&left[batch..left.len() - depth]));
        let (steps, columns) =
            (count(&right[batch..batch + depth]), count(&right[batch + depth..]));
        let matrices = |lengths: [i64; 2]| {
            Vec::from_iter((batches > 1).then_some(batches).into_iter().chain(lengths))
        };
        let a = self.tensor(a);
        let a = self.reshape(a, &matrices([rows, steps]));
        let node = self.graph.node(b);
        let is_turned = matches!(&node.op, Op::View(at) if at.iter().map(|own| own.as_axis()).eq([Some(1), Some(0)]))
            && (batch, depth) == (0, 1)
            && self.lengths(self.graph.shape(node.operands[0])) == [columns, steps];
        let (name, b) = if is_turned {
            ("linalg.matmul_transpose_b", self.tensor(node.operands[0]))
        } else {
            let b = self.tensor(b);
            (
                if batches > 1 { "linalg.batch_matmul" } else { "linalg.matmul" },
                self.reshape(b, &matrices([steps, columns])),
            )
        };
        let factors =
            [a, b].map(
                |factor| if is_unsigned(factor.dtype) { self.cast(factor, dtype) } else { factor },
            );
        let zeros = self.filled(Literal::from_i64(dtype, 0), &matrices([rows, columns]));
        self.is_one_kernel = false;
        let product = self.onto(name, &factors, zeros);
        self.reshape(product, shape)
    }
}
