//! Constants.

use seamweld_graph::{DType, Error, Literal, Result, Size, Tensor, Value, ensure};

use super::{Importer, missing, unsupported};
use crate::syntax::{Attribute, Elements, Type};

pub(super) fn literal(attribute: &Attribute, dtype: DType) -> Result<Literal> {
    match *attribute {
        Attribute::Bool(flag) => Ok(Literal::from_i64(dtype, flag.into())),
        Attribute::Int(number) => Ok(Literal::from_i64(dtype, number)),
        Attribute::Bits(bits) => {
            Ok(Literal { dtype, bits: bits & u64::MAX >> (64 - 8 * dtype.bytes()) })
        }
        Attribute::Float(number) if dtype.is_float() => Ok(Literal::from_f64(dtype, number)),
        _ => Err(Error::invalid(format!("the constant is not of type {dtype}"))),
    }
}

impl Importer<'_> {
    /// The value of an attribute. One that is not dense has the type `declared`.
    pub(super) fn constant(
        &mut self,
        value: Option<&Attribute>,
        declared: Option<&Type>,
    ) -> Result<Value> {
        match (value, declared) {
            (Some(Attribute::Dense(elements, Type::Other(_))), Some(declared)) => {
                self.dense(elements, declared)
            }
            (Some(Attribute::Dense(elements, own)), _) => self.dense(elements, own),
            (Some(Attribute::Bool(flag)), None) => self.number(DType::Bool, (*flag).into()),
            (Some(Attribute::Float(number)), None) => {
                self.graph.literal(Literal::from_f64(DType::F64, *number))
            }
            (Some(number), _) => {
                let dtype = declared.map_or(Ok(DType::I64), Type::dtype)?;
                self.graph.literal(literal(number, dtype)?)
            }
            (None, _) => Err(missing("value")),
        }
    }

    fn dense(&mut self, elements: &Elements, declared: &Type) -> Result<Value> {
        let lengths = declared.shape().filter(|lengths| lengths.iter().all(|length| *length >= 0));
        let Some(lengths) = lengths else { return unsupported("a constant of unknown shape") };
        let (dtype, shape) =
            (declared.dtype()?, Vec::from_iter(lengths.iter().map(|own| *own as usize)));
        let count = shape.iter().fold(1_usize, |count, length| count.saturating_mul(*length));
        let bytes = match elements {
            Elements::Numbers(numbers) if numbers.len() == 1 => {
                return self.repeated(lengths, literal(&numbers[0], dtype)?);
            }
            Elements::Numbers(numbers) => {
                ensure!(
                    numbers.len() == count,
                    "{declared} cannot hold {} elements",
                    numbers.len()
                );
                let bits = numbers.iter().map(|number| Ok(literal(number, dtype)?.bits));
                let bits = bits.collect::<Result<Vec<_>>>()?;
                return self.graph.constant(Tensor::from_bits(dtype, &shape, bits)?);
            }
            Elements::Bytes(bytes) => bytes,
            Elements::Resource(name) => (self.function.split.resources.get(name))
                .ok_or_else(|| Error::invalid(format!("the file has no resource '{name}'")))?,
        };
        // Text packs truth values eight to a byte, and resources do not.
        if dtype == DType::Bool && bytes.len() != count && bytes.len() == count.div_ceil(8) {
            let bits = (0..count).map(|index| u64::from(bytes[index / 8] >> (index % 8) & 1));
            return self.graph.constant(Tensor::from_bits(dtype, &shape, bits)?);
        }
        if bytes.len() == dtype.bytes() {
            return self.repeated(lengths, Tensor::new(dtype, Vec::new(), bytes.clone())?.get(0));
        }
        self.graph.constant(Tensor::new(dtype, shape, bytes.clone())?)
    }

    fn repeated(&mut self, lengths: &[i64], element: Literal) -> Result<Value> {
        self.graph.full(&Vec::from_iter(lengths.iter().map(|own| Size::from(*own))), element)
    }
}
