//! Attributes. What an alias can name is shared, so that aliases of aliases cost no memory.

use std::sync::Arc;

use bytes::Bytes;
use seamweld_graph::Result;

use super::cursor::Parser;
use super::{MAX_DEPTH, Type};

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Unit,
    Bool(bool),
    Int(i64),
    /// A hexadecimal number, which for a float gives its bits.
    Bits(u64),
    Float(f64),
    /// A string, a symbol, a keyword, or the body of a dialect's attribute.
    Text(Arc<str>),
    List(Arc<[Attribute]>),
    Dictionary(Arc<[(String, Attribute)]>),
    Type(Type),
    Dense(Arc<Elements>, Type),
    Map(Arc<AffineMap>),
    Strided(Vec<i64>, i64),
}

/// The contents of a constant.
#[derive(Clone, Debug, PartialEq)]
pub enum Elements {
    /// In row-major order. A single one is repeated.
    Numbers(Vec<Attribute>),
    Bytes(Bytes),
    Resource(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AffineMap {
    pub dimensions: usize,
    pub results: Vec<Affine>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Affine {
    Constant(i64),
    /// A dimension; the symbols are numbered after those.
    Variable(usize),
    Binary(AffineOp, Box<[Affine; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AffineOp {
    Add,
    Sub,
    Mul,
    FloorDiv,
    CeilDiv,
    Mod,
}

impl AffineMap {
    pub fn is_identity(&self) -> bool {
        self.results.iter().cloned().eq((0..self.dimensions).map(Affine::Variable))
    }
}

impl Attribute {
    pub fn word(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Bits(bits) => Some(*bits as i64),
            Self::Text(text) => text.parse().ok(),
            Self::List(items) if items.len() == 1 => items[0].int(),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Attribute]> {
        match self {
            Self::List(items) => Some(items),
            Self::Dense(elements, _) if let Elements::Numbers(items) = &**elements => Some(items),
            _ => None,
        }
    }

    pub fn ints(&self) -> Option<Vec<i64>> {
        let items = self.items()?.iter().map(Self::int).collect::<Option<Vec<_>>>()?;
        match (self, &items[..]) {
            (Self::Dense(_, shaped), &[repeated])
                if let Some(&[count @ 0..64]) = shaped.shape() =>
            {
                Some(vec![repeated; count as usize])
            }
            _ => Some(items),
        }
    }

    pub fn entry(&self, name: &str) -> Option<&Attribute> {
        let Self::Dictionary(entries) = self else { return None };
        entries.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }
}

impl<'a> Parser<'a> {
    /// An attribute, with the type that may follow a number or a string.
    pub fn attribute(&mut self) -> Result<Attribute> {
        let value = self.untyped_attribute()?;
        if self.eat(":") {
            self.parse_type()?;
        }
        Ok(value)
    }

    pub fn untyped_attribute(&mut self) -> Result<Attribute> {
        self.nested(Self::any_attribute)
    }

    fn any_attribute(&mut self) -> Result<Attribute> {
        match self.peek() {
            Some(b'"') => Ok(Attribute::Text(self.string()?.into())),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'{') => Ok(Attribute::Dictionary(self.dictionary()?.into())),
            Some(b'@') => Ok(Attribute::Text(self.symbol()?.into())),
            Some(b'#') => self.alias_or_dialect(),
            Some(b'<') => self.body(),
            _ if self.eat("[") => Ok(Attribute::List(self.list("]", Self::attribute)?.into())),
            _ if self.sees("(") || self.sees_type() => Ok(Attribute::Type(self.parse_type()?)),
            _ => self.named_attribute(),
        }
    }

    fn named_attribute(&mut self) -> Result<Attribute> {
        let Some(word) = self.word() else { return self.expected("an attribute") };
        match word {
            "true" | "false" => Ok(Attribute::Bool(word == "true")),
            "unit" => Ok(Attribute::Unit),
            "dense" | "dense_resource" => self.dense(word == "dense_resource"),
            "affine_map" => self.affine_map(),
            "strided" => self.strided(),
            "array" => {
                self.expect("<")?;
                self.parse_type()?;
                self.eat(":");
                Ok(Attribute::List(self.list(">", Self::untyped_attribute)?.into()))
            }
            "loc" => self.body(),
            _ if self.text[self.position..].starts_with(['<', '[']) => {
                self.balanced()?;
                if self.sees("<") { self.body() } else { Ok(Attribute::Text(word.into())) }
            }
            _ => Ok(Attribute::Text(word.into())),
        }
    }

    /// The text in brackets. Of `<round_mode rint>` and `<"name">` only the last word matters.
    pub fn body(&mut self) -> Result<Attribute> {
        let range = self.balanced()?;
        let text = self.text.get(range).unwrap_or_default();
        let last = text.split_whitespace().next_back().unwrap_or_default();
        Ok(Attribute::Text(last.trim_matches('"').into()))
    }

    /// The last part of a symbol's name.
    pub fn symbol(&mut self) -> Result<&'a str> {
        loop {
            self.expect("@")?;
            let name = self.word_or_string("a symbol's name")?;
            if !self.eat("::") {
                return Ok(name);
            }
        }
    }

    fn alias_or_dialect(&mut self) -> Result<Attribute> {
        let start = self.position;
        let name = self.prefixed(b'#').unwrap_or_default();
        match self.aliases.get(name) {
            Some(aliased) => Ok(aliased.clone()),
            None if self.text[self.position..].starts_with('<') => self.body(),
            None if name.contains('.') || name.starts_with("#loc") => Ok(Attribute::Unit),
            None => Err(self.error_at(start, &format!("the alias {name} is not defined"))),
        }
    }

    pub fn dictionary(&mut self) -> Result<Vec<(String, Attribute)>> {
        self.expect("{")?;
        self.list("}", |parser| {
            let key = parser.word_or_string("an attribute's name")?.to_owned();
            let has_value = parser.eat("=") || parser.sees("{");
            Ok((key, if has_value { parser.attribute()? } else { Attribute::Unit }))
        })
    }

    pub fn number(&mut self) -> Result<Attribute> {
        let is_negative = self.eat("-");
        let start = self.position;
        let number = if self.eat("0x") {
            let bits = u64::from_str_radix(self.take(0, |byte| byte.is_ascii_hexdigit()), 16);
            bits.ok()
                .map(|bits| Attribute::Bits(if is_negative { bits.wrapping_neg() } else { bits }))
        } else {
            let rest = self.rest().as_bytes();
            let continues = |&index: &usize| match rest[index] {
                b'+' | b'-' => index > 0 && matches!(rest[index - 1], b'e' | b'E'),
                byte => matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E'),
            };
            let text = self.take((0..rest.len()).take_while(continues).count(), |_| false);
            let sign = if is_negative { -1 } else { 1 };
            match text.parse::<u64>() {
                Ok(whole) => Some(Attribute::Int((whole as i64).wrapping_mul(sign))),
                Err(_) if !text.contains(['.', 'e', 'E']) => None,
                Err(_) => text.parse().ok().map(|real: f64| Attribute::Float(real * sign as f64)),
            }
        };
        number.ok_or_else(|| self.error_at(start, "expected a number of up to 64 bits"))
    }

    /// A string of hexadecimal digits.
    pub fn blob(&mut self) -> Result<Bytes> {
        let start = self.position;
        let bytes = self.string()?.strip_prefix("0x").and_then(|digits| hex::decode(digits).ok());
        Ok(bytes.ok_or_else(|| self.error_at(start, "expected hexadecimal bytes"))?.into())
    }

    fn dense(&mut self, is_resource: bool) -> Result<Attribute> {
        self.expect("<")?;
        let elements = if is_resource {
            Elements::Resource(self.word_or_string("a resource's name")?.to_owned())
        } else if self.sees("\"") {
            Elements::Bytes(self.blob()?)
        } else {
            let mut numbers = Vec::new();
            if !self.sees(">") {
                self.numbers(&mut numbers)?;
            }
            Elements::Numbers(numbers)
        };
        self.expect(">")?;
        // The initial value of a global has the global's type.
        let own = if self.eat(":") { self.parse_type()? } else { Type::Other("".into()) };
        Ok(Attribute::Dense(elements.into(), own))
    }

    fn numbers(&mut self, numbers: &mut Vec<Attribute>) -> Result<()> {
        if self.eat("[") {
            self.list("]", |parser| parser.numbers(numbers))?;
        } else {
            numbers.push(self.untyped_attribute()?);
        }
        Ok(())
    }

    fn affine_map(&mut self) -> Result<Attribute> {
        let name = |parser: &mut Self| parser.word_or_string("a variable");
        self.expect("<")?;
        self.expect("(")?;
        let mut names = self.list(")", name)?;
        let dimensions = names.len();
        if self.eat("[") {
            names.extend(self.list("]", name)?);
        }
        self.expect("->")?;
        self.expect("(")?;
        let results = self.list(")", |parser| parser.affine(&names, 0, &mut 0))?;
        self.expect(">")?;
        Ok(Attribute::Map(AffineMap { dimensions, results }.into()))
    }

    /// A sum at `level` 0, a product at 1, and a factor at 2. `operators` counts them, which bounds the tree's depth.
    fn affine(&mut self, names: &[&str], level: usize, operators: &mut usize) -> Result<Affine> {
        use AffineOp::*;
        const LEVELS: [&[(&str, AffineOp)]; 2] = [
            &[("+", Add), ("-", Sub)],
            &[("*", Mul), ("floordiv", FloorDiv), ("ceildiv", CeilDiv), ("mod", Mod)],
        ];
        let Some(spellings) = LEVELS.get(level) else { return self.factor(names, operators) };
        let mut left = self.affine(names, level + 1, operators)?;
        while let Some(&(_, op)) = spellings.iter().find(|(spelling, _)| self.eat(spelling)) {
            *operators += 1;
            if *operators > MAX_DEPTH {
                return Err(self.too_deep());
            }
            left = Affine::Binary(op, Box::new([left, self.affine(names, level + 1, operators)?]));
        }
        Ok(left)
    }

    fn factor(&mut self, names: &[&str], operators: &mut usize) -> Result<Affine> {
        if self.eat("-") {
            let negated = self.nested(|parser| parser.factor(names, operators))?;
            return Ok(Affine::Binary(AffineOp::Sub, Box::new([Affine::Constant(0), negated])));
        }
        if self.eat("(") {
            let inner = self.nested(|parser| parser.affine(names, 0, operators))?;
            return self.expect(")").map(|()| inner);
        }
        let start = self.position;
        let Some(word) = self.word() else { return self.digits().map(Affine::Constant) };
        let variable = names.iter().position(|name| *name == word).map(Affine::Variable);
        variable.ok_or_else(|| self.error_at(start, &format!("the map has no variable '{word}'")))
    }
}
