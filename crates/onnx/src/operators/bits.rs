//! Small codes packed into words, lowest bits first.

use seamweld_graph::{Border, DType, Error, Graph, Literal, Result, Size, Tensor, Value, ensure};

use super::{Operator, one};
use crate::call::Call;

pub(super) const OPERATORS: &[Operator] = &[
    one("Pack", 1, "axis bits group_size output_type radix", pack),
    one("Unpack", 2, "axis bits group_size radix", unpack),
];

/// How many digits of which radix make one number.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: u32,
}

impl Digits {
    /// The codes of a group, and the bits that it takes.
    fn of(call: &Call) -> Result<[Self; 2]> {
        let (radix, count) = match call.optional_int("bits")? {
            Some(bits) => (1 << bits.clamp(0, 9), 1),
            None => {
                (call.required_int("radix")?, call.required_int("group_size")?.clamp(0, 64) as u32)
            }
        };
        let values = radix.checked_pow(count).filter(|_| (2..=256).contains(&radix) && count > 0);
        let values = values
            .ok_or_else(|| Error::invalid("a code must fit in a byte, and a group in 63 bits"))?;
        Ok([Self { radix, count }, Self { radix: 2, count: (values - 1).ilog2() + 1 }])
    }

    fn bits_of(dtype: DType) -> Self {
        Self { radix: 2, count: 8 * dtype.bytes() as u32 }
    }

    fn weights(self, graph: &mut Graph) -> Result<Value> {
        let weights = Vec::from_iter((0..self.count).map(|place| self.radix.pow(place)));
        graph.constant(Tensor::from_slice(&[weights.len()], &weights)?)
    }

    /// The numbers that the digits along the last axis make, of which there are `length`.
    fn join(self, graph: &mut Graph, digits: Value, length: Size) -> Result<Value> {
        let (last, count) = (graph.rank(digits) - 1, i64::from(self.count));
        let extra = &length * count - graph.length(digits, last)?;
        let whole = graph.border_axis(
            digits,
            last,
            [Size::ZERO, extra],
            Border::Fill(Literal::from_i64(DType::I64, 0)),
        )?;
        let terms = graph.reshape_axes(whole, last..last + 1, &[length, count.into()])?
            * self.weights(graph)?;
        graph.sum(terms, &[last + 1])
    }

    fn split(self, graph: &mut Graph, numbers: Value) -> Result<Value> {
        let rank = graph.rank(numbers);
        let digits = graph.unsqueeze(numbers, &[rank])? / self.weights(graph)? % self.radix;
        graph.build(digits).and_then(|digits| graph.flatten(digits, rank - 1..rank + 1))
    }
}

/// The first input as `i64`, through `convert` with its axis last, and then as `dtype`.
fn along_axis(
    call: &mut Call,
    dtype: DType,
    convert: impl FnOnce(&mut Graph, Value, Size) -> Result<Value>,
) -> Result<Value> {
    let x = call.operand(0)?;
    let (axis, last) = (call.axis(-1, x)?, call.rank(x) - 1);
    let (length, turned) = (call.length(x, axis)?, call.transpose(x, axis, last)?);
    let converted = call.cast(turned, DType::I64).and_then(|wide| convert(call, wide, length))?;
    call.transpose(converted, axis, last).and_then(|result| call.cast(result, dtype))
}

fn pack(call: &mut Call) -> Result<Value> {
    let ([codes, bits], dtype) =
        (Digits::of(call)?, call.element_type("output_type")?.unwrap_or(DType::U8));
    ensure!(matches!(dtype, DType::U8 | DType::U32), "words must be u8 or u32");
    along_axis(call, dtype, |graph, x, length| {
        let (groups, word) = (length.ceil_div(i64::from(codes.count)), Digits::bits_of(dtype));
        let stream =
            codes.join(graph, x, groups.clone()).and_then(|numbers| bits.split(graph, numbers))?;
        word.join(graph, stream, (groups * i64::from(bits.count)).ceil_div(i64::from(word.count)))
    })
}

fn unpack(call: &mut Call) -> Result<Value> {
    let ([codes, bits], count, dtype) =
        (Digits::of(call)?, call.known_size(1)?, call.dtype(call.operand(0)?));
    ensure!(matches!(dtype, DType::U8 | DType::U32), "words must be u8 or u32");
    along_axis(call, DType::U8, |graph, x, _| {
        let stream = Digits::bits_of(dtype).split(graph, x)?;
        let groups = bits.join(graph, stream, count.ceil_div(i64::from(codes.count)))?;
        let all = codes.split(graph, groups)?;
        graph.slice_axis(all, graph.rank(all) - 1, Size::ZERO, count, 1)
    })
}
