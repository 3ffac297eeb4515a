//! Types.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use seamweld_graph::{DType, Result};

use super::cursor::Parser;
use super::{Attribute, DYNAMIC};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Signless integers count as signed, `index` is `i64`, and `i1` is `bool`.
    Scalar(DType),
    /// A `tensor`, a `vector` or a `!torch.vtensor`.
    Tensor(Arc<Shaped>),
    Memref(Arc<Shaped>),
    Pointer(Arc<Type>),
    Function(Arc<[Vec<Type>; 2]>),
    /// Any other, by its text.
    Other(Arc<str>),
}

/// What is not known is [`DYNAMIC`].
#[derive(Clone, Debug, PartialEq)]
pub struct Shaped {
    /// Unless even the rank is unknown.
    pub shape: Option<Vec<i64>>,
    pub element: Type,
    /// The strides and the offset of a memref that is not dense.
    pub layout: Option<(Vec<i64>, i64)>,
}

impl Type {
    pub fn shaped(&self) -> Option<&Shaped> {
        match self {
            Self::Tensor(shaped) | Self::Memref(shaped) => Some(shaped),
            _ => None,
        }
    }

    /// The axes. A type that is not shaped has none.
    pub fn shape(&self) -> Option<&[i64]> {
        self.shaped().map_or(Some(&[]), |shaped| shaped.shape.as_deref())
    }

    pub fn element(&self) -> &Type {
        self.shaped().map_or(self, |shaped| &shaped.element)
    }

    /// The type of the elements, or of what they point to.
    pub fn dtype(&self) -> Result<DType> {
        match self.element() {
            Self::Scalar(dtype) => Ok(*dtype),
            Self::Pointer(pointee) => pointee.dtype(),
            Self::Other(name) if &**name == "!torch.int" => Ok(DType::I64),
            Self::Other(name) if &**name == "!torch.float" => Ok(DType::F64),
            Self::Other(name) if &**name == "!torch.bool" => Ok(DType::Bool),
            other => Err(seamweld_graph::Error::unsupported(format!(
                "the type {other} is not supported"
            ))),
        }
    }
}

impl Display for Type {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (name, shaped) = match self {
            Self::Scalar(DType::Bool) => return out.write_str("i1"),
            Self::Scalar(dtype) if dtype.is_float() || dtype.is_signed() => return dtype.fmt(out),
            Self::Scalar(dtype) => return write!(out, "ui{}", 8 * dtype.bytes()),
            Self::Pointer(pointee) => return write!(out, "!tt.ptr<{pointee}>"),
            Self::Function(_) => return out.write_str("function"),
            Self::Other(text) => return out.write_str(text),
            Self::Tensor(shaped) => ("tensor", shaped),
            Self::Memref(shaped) => ("memref", shaped),
        };
        write!(out, "{name}<{}", if shaped.shape.is_none() { "*x" } else { "" })?;
        for length in shaped.shape.iter().flatten() {
            if *length == DYNAMIC { out.write_str("?x") } else { write!(out, "{length}x") }?;
        }
        write!(out, "{}>", shaped.element)
    }
}

fn scalar(word: &str) -> Option<DType> {
    Some(match word {
        "f64" => DType::F64,
        "f32" => DType::F32,
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        "i64" | "si64" | "index" => DType::I64,
        "i32" | "si32" => DType::I32,
        "i16" | "si16" => DType::I16,
        "i8" | "si8" => DType::I8,
        "ui64" => DType::U64,
        "ui32" => DType::U32,
        "ui16" => DType::U16,
        "ui8" => DType::U8,
        "i1" | "ui1" => DType::Bool,
        _ => return None,
    })
}

fn names_type(word: &str) -> bool {
    let is_sized = |prefix: &&str| {
        word.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    ["i", "si", "ui", "f", "bf", "tf"].iter().any(is_sized)
        || matches!(word, "index" | "tensor" | "memref" | "vector" | "complex" | "tuple")
}

impl Parser<'_> {
    pub fn sees_type(&mut self) -> bool {
        self.sees("!") || self.ahead(Self::word).is_some_and(names_type)
    }

    pub fn parse_type(&mut self) -> Result<Type> {
        self.nested(Self::any_type)
    }

    /// One type, or a list of them in parentheses.
    pub fn types(&mut self) -> Result<Vec<Type>> {
        if self.eat("(") { self.list(")", Self::parse_type) } else { Ok(vec![self.parse_type()?]) }
    }

    fn any_type(&mut self) -> Result<Type> {
        if self.sees("(") {
            let inputs = self.types()?;
            self.expect("->")?;
            return Ok(Type::Function(Arc::new([inputs, self.types()?])));
        }
        if !self.sees_type() && !self.sees("none") {
            return self.expected("a type");
        }
        let start = self.position;
        let name = self.prefixed(b'!').or_else(|| self.word()).unwrap_or_default();
        let has_body = self.text[self.position..].starts_with('<');
        Ok(match name {
            "tensor" | "vector" => Type::Tensor(self.shaped()?.into()),
            "memref" => Type::Memref(self.shaped()?.into()),
            "!torch.vtensor" if has_body => Type::Tensor(self.torch_tensor()?.into()),
            "!tt.ptr" | "!tt.tensordesc" => self.pointer()?,
            _ if let Some(dtype) = scalar(name) => Type::Scalar(dtype),
            _ if let Some(Attribute::Type(aliased)) = self.aliases.get(name) => aliased.clone(),
            _ if name.starts_with('!') && !name.contains('.') && !has_body => {
                return Err(self.error_at(start, &format!("the alias {name} is not defined")));
            }
            _ => {
                if has_body {
                    self.balanced()?;
                }
                Type::Other(self.text[start..self.position].into())
            }
        })
    }

    /// What follows the name of one of Triton's pointers or descriptors.
    pub fn pointer(&mut self) -> Result<Type> {
        let Shaped { shape, element, .. } = self.shaped()?;
        Ok(Type::Pointer(Arc::new(match shape.as_deref() {
            Some([]) => element,
            _ => Type::Tensor(Shaped { shape, element, layout: None }.into()),
        })))
    }

    fn length(&mut self) -> Result<i64> {
        if self.eat("?") {
            return Ok(DYNAMIC);
        }
        let sign = if self.eat("-") { -1 } else { 1 };
        Ok(sign * self.digits()?)
    }

    fn shaped(&mut self) -> Result<Shaped> {
        self.expect("<")?;
        let mut shape = Vec::new();
        let is_unranked = self.eat("*x");
        while matches!(self.peek(), Some(b'?' | b'0'..=b'9')) {
            shape.push(self.nested(Self::length)?);
            self.expect("x")?;
        }
        let (element, mut layout) = (self.parse_type()?, None);
        while self.eat(",") {
            let start = self.position;
            match self.attribute()? {
                Attribute::Strided(strides, offset) => layout = Some((strides, offset)),
                Attribute::Map(map) if !map.is_identity() => {
                    return Err(self.error_at(start, "write this layout as strided<[...]>"));
                }
                _ => {}
            }
        }
        self.expect(">")?;
        Ok(Shaped { shape: (!is_unranked).then_some(shape), element, layout })
    }

    /// What follows the word `strided`.
    pub fn strided(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        self.expect("[")?;
        let (strides, mut offset) = (self.list("]", Self::length)?, 0);
        if self.eat(",") {
            self.expect("offset")?;
            self.expect(":")?;
            offset = self.length()?;
        }
        self.expect(">")?;
        Ok(Attribute::Strided(strides, offset))
    }

    fn torch_tensor(&mut self) -> Result<Shaped> {
        self.expect("<")?;
        let mut shape = None;
        if !self.eat("*") {
            self.expect("[")?;
            let lengths = self.list("]", Self::length)?.into_iter();
            shape = Some(lengths.map(|length| if length < 0 { DYNAMIC } else { length }).collect());
        }
        self.expect(",")?;
        let element = if self.eat("unk") { Type::Other("unk".into()) } else { self.parse_type()? };
        self.expect(">")?;
        Ok(Shaped { shape, element, layout: None })
    }
}
