//! Files, regions, functions and operations in generic syntax.

use std::sync::Arc;

use seamweld_graph::Result;

use super::cursor::Parser;
use super::{Attribute, Block, MAX_OPERATIONS, Name, Operation, Region, Split, Successor, Type};

/// The most results behind one name, as in `%all:3`.
const MAX_RESULTS: u32 = 4096;

impl<'a> Parser<'a> {
    pub fn split(mut self) -> Result<Split> {
        while let Some(first) = self.peek() {
            if self.eat("{-#") {
                self.list("#-}", |parser| parser.metadata(false))?;
            } else if matches!(first, b'#' | b'!') {
                self.alias(first)?;
            } else {
                let operation = self.operation()?;
                self.split.operations.push(operation);
            }
        }
        Ok(self.split)
    }

    fn alias(&mut self, sigil: u8) -> Result<()> {
        let name = self.prefixed(sigil).unwrap_or_default();
        self.expect("=")?;
        let location = self.location()?;
        if location.is_empty() {
            let aliased = self.attribute()?;
            self.check_height(&aliased)?;
            self.aliases.insert(name, aliased);
        } else {
            self.split.locations.insert(name.to_owned(), location);
            self.aliases.insert(name, Attribute::Unit);
        }
        Ok(())
    }

    /// Aliases could build a tree of any depth and size, one short line at a time.
    fn check_height(&self, aliased: &Attribute) -> Result<()> {
        let (mut level, mut types, mut seen) = (vec![aliased], Vec::<&Type>::new(), 0);
        for _ in 0..super::MAX_DEPTH {
            let (mut below, mut types_below) = (Vec::new(), Vec::new());
            for attribute in level {
                match attribute {
                    Attribute::List(items) => below.extend(&**items),
                    Attribute::Dictionary(entries) => {
                        below.extend(entries.iter().map(|own| &own.1))
                    }
                    Attribute::Type(own) | Attribute::Dense(_, own) => types_below.push(own),
                    _ => {}
                }
                if seen + below.len() > MAX_OPERATIONS {
                    return Err(self.too_deep());
                }
            }
            for own in types {
                match own {
                    Type::Tensor(shaped) | Type::Memref(shaped) => {
                        types_below.push(&shaped.element)
                    }
                    Type::Pointer(pointee) => types_below.push(pointee),
                    Type::Function(sides) => types_below.extend(sides.iter().flatten()),
                    _ => {}
                }
                if seen + types_below.len() > MAX_OPERATIONS {
                    return Err(self.too_deep());
                }
            }
            seen += below.len() + types_below.len();
            (level, types) = (below, types_below);
        }
        if level.is_empty() && types.is_empty() { Ok(()) } else { Err(self.too_deep()) }
    }

    /// One entry of the section that ends a file. A resource starts with four bytes of alignment.
    fn metadata(&mut self, is_resource: bool) -> Result<()> {
        let key = self.word_or_string("a name")?;
        self.expect(":")?;
        if self.eat("{") {
            self.list("}", |parser| parser.metadata(is_resource || key == "dialect_resources"))?;
        } else if is_resource {
            let blob = self.blob()?;
            self.split.resources.insert(key.to_owned(), blob.slice(blob.len().min(4)..));
        } else {
            self.untyped_attribute()?;
        }
        Ok(())
    }

    /// The names before an `=`, each with its number of values.
    pub fn result_names(&mut self) -> Option<Vec<(&'a str, u32)>> {
        let mut names = Vec::new();
        loop {
            let name = self.prefixed(b'%')?;
            let count: u32 = match self.eat(":") {
                true => self.take(0, |byte| byte.is_ascii_digit()).parse().ok()?,
                false => 1,
            };
            names.push((name, (count > 0).then_some(count)?));
            if !self.eat(",") {
                return self.eat("=").then_some(names);
            }
        }
    }

    pub fn define(&mut self, name: &'a str, count: u32) -> Result<Name> {
        let first = self.values;
        self.values += count;
        let offset = name.as_ptr() as usize - self.text.as_ptr() as usize;
        let scope = self.scopes.last_mut().expect("the file's own scope stays open");
        if scope.insert(name, (first, count)).is_some() {
            return Err(self.error_at(offset, &format!("{name} is defined twice")));
        }
        if self.values as usize > 8 * MAX_OPERATIONS {
            return Err(self.error_at(offset, "there are too many values"));
        }
        Ok(first)
    }

    pub fn operand(&mut self) -> Result<Name> {
        let Some(name) = self.prefixed(b'%') else { return self.expected("an operand") };
        let start = self.position - name.len();
        let has_number = self.text[self.position..].starts_with('#') && self.eat("#");
        let number = if has_number { self.digits()? } else { 0 };
        match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(&(first, count)) if number < count.into() => Ok(first + number as u32),
            Some(_) => Err(self.error_at(start, &format!("{name} has no result {number}"))),
            None => Err(self.error_at(start, &format!("{name} is not defined"))),
        }
    }

    fn operation(&mut self) -> Result<Operation> {
        self.operations += 1;
        if self.operations > MAX_OPERATIONS {
            let message = format!("the limit is {MAX_OPERATIONS} operations");
            return Err(self.past_limit(&message));
        }
        let mut names = Vec::new();
        if self.sees("%") {
            names = self.result_names().map_or_else(|| self.expected("'='"), Ok)?;
        }
        if let Some((name, count)) = names.iter().find(|(_, count)| *count > MAX_RESULTS) {
            let message = format!("{name} has {count} results, and the limit is {MAX_RESULTS}");
            return Err(self.past_limit(&message));
        }
        let is_generic = self.sees("\"");
        let offset = self.position;
        let name = match self.word_or_string("an operation")? {
            "module" => "builtin.module".to_owned(),
            name @ ("return" | "call") => format!("func.{name}"),
            "unrealized_conversion_cast" => "builtin.unrealized_conversion_cast".to_owned(),
            name if name.contains('.') || is_generic => name.to_owned(),
            name => return Err(self.error_at(offset, &format!("'{name}' is not an operation"))),
        };
        let mut operation = Operation { name, offset, ..Operation::default() };
        let count = names.iter().map(|(_, count)| *count as usize).sum();
        match &*operation.name {
            _ if is_generic => self.generic(&mut operation)?,
            name if name.ends_with(".func") || name.ends_with(".named_sequence") => {
                self.function(&mut operation)?
            }
            _ => self.custom(&mut operation, count)?,
        }
        operation.location = self.location()?;
        for (name, count) in names {
            let first = self.define(name, count)?;
            operation.results.extend(first..first + count);
        }
        Ok(operation)
    }

    fn generic(&mut self, operation: &mut Operation) -> Result<()> {
        self.expect("(")?;
        operation.operands = self.list(")", Self::operand)?;
        if self.eat("[") {
            operation.successors = self.list("]", Self::successor)?;
        }
        if self.eat("<") {
            operation.attributes = self.dictionary()?;
            self.expect(">")?;
        }
        if self.eat("(") {
            operation.regions = self.list(")", |parser| parser.region(&[]))?;
        }
        if self.sees("{") {
            operation.attributes.extend(self.dictionary()?);
        }
        self.expect(":")?;
        match self.parse_type()? {
            Type::Function(sides) if sides[0].len() == operation.operands.len() => {
                operation.claims =
                    operation.operands.iter().copied().zip(sides[0].clone()).collect();
                operation.types = sides[1].clone();
            }
            _ => return Err(self.error_at(operation.offset, "its type does not fit its operands")),
        }
        hand_operands_to_successors(operation);
        Ok(())
    }

    pub fn successor(&mut self) -> Result<Successor> {
        let Some(label) = self.prefixed(b'^') else { return self.expected("a block") };
        let mut group = Operation::default();
        if self.eat("(") {
            self.group(&mut group, "", &mut Vec::new())?;
        }
        Ok(Successor { label: label.to_owned(), arguments: group.operands })
    }

    /// An argument or a result of a function or a block: its name if it has one, its type and its attributes.
    pub fn parameter(&mut self) -> Result<(Option<&'a str>, Type, Attribute)> {
        let name = self.prefixed(b'%');
        if name.is_some() {
            self.expect(":")?;
        }
        let own_type = self.parse_type()?;
        let attributes = if self.sees("{") { self.untyped_attribute()? } else { Attribute::Unit };
        self.location()?;
        Ok((name, own_type, attributes))
    }

    fn function(&mut self, operation: &mut Operation) -> Result<()> {
        let mut set = |key: &str, value| operation.attributes.push((key.to_owned(), value));
        if let Some(visibility) = self.word() {
            set("sym_visibility", Attribute::Text(visibility.into()));
        }
        set("sym_name", Attribute::Text(self.symbol()?.into()));
        self.expect("(")?;
        let parameters = self.list(")", Self::parameter)?;
        let results = match self.eat("->") {
            true if self.eat("(") => self.list(")", |parser| Ok(parser.parameter()?.1))?,
            true => vec![self.parse_type()?],
            false => Vec::new(),
        };
        let inputs = parameters.iter().map(|own| own.1.clone()).collect();
        set("function_type", Attribute::Type(Type::Function(Arc::new([inputs, results]))));
        set("arg_attrs", Attribute::List(parameters.iter().map(|own| own.2.clone()).collect()));
        if self.eat_word("attributes") {
            operation.attributes.extend(self.dictionary()?);
        }
        if self.sees("{") && !self.sees("{-#") {
            let names = Vec::from_iter(parameters.iter().filter_map(|own| own.0));
            operation.regions.push(self.region(&names)?);
        }
        Ok(())
    }

    /// A region whose first block has these arguments, unless it declares its own.
    pub fn region(&mut self, arguments: &[&'a str]) -> Result<Region> {
        self.expect("{")?;
        self.scopes.push(<_>::default());
        let mut blocks = Vec::new();
        if !self.sees("^") && (!self.sees("}") || !arguments.is_empty()) {
            let arguments = arguments.iter().map(|name| self.define(name, 1));
            blocks.push(Block { arguments: arguments.collect::<Result<_>>()?, ..Block::default() });
        }
        while !self.eat("}") {
            match (self.prefixed(b'^'), blocks.last_mut()) {
                (None, Some(block)) => block.operations.push(self.nested(Self::operation)?),
                (label, _) => blocks.push(self.block_header(label.unwrap_or_default())?),
            }
        }
        self.scopes.pop();
        Ok(blocks)
    }

    fn block_header(&mut self, label: &str) -> Result<Block> {
        let mut block = Block { label: label.to_owned(), ..Block::default() };
        if self.eat("(") {
            block.arguments = self.list(")", |parser| match parser.parameter()?.0 {
                Some(name) => parser.define(name, 1),
                None => parser.expected("an argument with a name"),
            })?;
        }
        self.expect(":").map(|()| block)
    }
}

/// Generic syntax lists the arguments of a branch's blocks among its operands.
fn hand_operands_to_successors(operation: &mut Operation) {
    let segments = operation.attribute("operandSegmentSizes").and_then(Attribute::ints);
    let counts = segments.unwrap_or_else(|| vec![operation.operands.len() as i64]);
    for (successor, count) in operation.successors.iter_mut().rev().zip(counts.iter().rev()) {
        let kept = operation.operands.len().saturating_sub(*count as usize);
        successor.arguments = operation.operands.split_off(kept);
    }
}
