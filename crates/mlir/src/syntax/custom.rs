//! Custom syntax: the pieces between an operation's name and the start of the next operation.

use seamweld_graph::Result;

use super::cursor::Parser;
use super::{Attribute, Block, DYNAMIC, Operation, Type};

/// What the generic form calls the lists and the attributes that stand without a name, in order.
fn positional_names(operation: &str) -> &'static [&'static str] {
    match operation {
        "tensor.extract_slice"
        | "tensor.insert_slice"
        | "tensor.parallel_insert_slice"
        | "memref.subview" => &["static_offsets", "static_sizes", "static_strides"],
        _ if operation.ends_with("_shape") => &["reassociation"],
        "func.call" | "tt.call" => &["callee"],
        "memref.get_global" => &["name"],
        "affine.load" | "affine.store" => &["indices"],
        _ if operation.starts_with("affine.") => &["map"],
        "tt.assert" | "cf.assert" => &["message"],
        _ => &["value"],
    }
}

/// What the generic form calls a list that follows this keyword.
fn generic_name<'a>(operation: &str, keyword: &'a str) -> &'a str {
    match (operation, keyword) {
        ("memref.reinterpret_cast", "offset") => "static_offsets",
        ("memref.reinterpret_cast", "sizes") => "static_sizes",
        ("memref.reinterpret_cast", "strides") => "static_strides",
        ("tensor.pad", "low") => "static_low",
        ("tensor.pad", "high") => "static_high",
        (_, "output_shape") => "static_output_shape",
        (_, "channel") => "channelIndex",
        _ => keyword,
    }
}

/// Whether the type that ends this operation's text is that of its result.
fn ends_in_result_type(operation: &str) -> bool {
    let name = operation.rsplit('.').next().unwrap_or_default();
    matches!(operation.split('.').next(), Some("math" | "torch"))
        || operation.starts_with("arith.")
            && !name.starts_with("cmp")
            && !name.ends_with("extended")
        || matches!(name, "empty" | "alloc" | "alloca" | "alloc_tensor" | "pointer_cast" | "poison")
        || matches!(name, "splat" | "from_elements" | "generate" | "make_range" | "get_global")
        || name.starts_with("make_tensor_")
}

/// What has been read of one operation.
#[derive(Default)]
struct Pieces<'a> {
    /// The names of the next region's arguments.
    arguments: Vec<&'a str>,
    positional: usize,
    last_type: Option<Type>,
    /// The word just read, which may name what follows.
    keyword: &'a str,
}

impl<'a> Parser<'a> {
    /// Reads the rest of an operation that has this many results.
    pub fn custom(&mut self, operation: &mut Operation, results: usize) -> Result<()> {
        let mut pieces = Pieces::default();
        if operation.name.ends_with(".for") && self.sees("%") {
            pieces.arguments.extend(self.prefixed(b'%'));
            self.expect("=")?;
        } else if matches!(&*operation.name, "scf.forall" | "scf.parallel") && self.eat("(") {
            let name =
                |own: &mut Self| own.prefixed(b'%').map_or_else(|| own.expected("a name"), Ok);
            pieces.arguments = self.list(")", name)?;
            self.loop_bounds(operation)?;
        }
        while !self.is_at_end(operation) {
            self.count_item()?;
            self.piece(operation, &mut pieces)?;
        }
        if operation.types.is_empty() && results == 1 && ends_in_result_type(&operation.name) {
            operation.types.extend(pieces.last_type);
        }
        if results == 0 {
            operation.types.clear();
        }
        self.expand_payload(operation);
        Ok(())
    }

    /// The bounds of a parallel loop, as the generic form of `scf.forall` has them.
    fn loop_bounds(&mut self, operation: &mut Operation) -> Result<()> {
        let parts = [
            ("=", "staticLowerBound"),
            ("in", "staticUpperBound"),
            ("to", "staticUpperBound"),
            ("step", "staticStep"),
        ];
        for (token, name) in parts {
            if self.ahead(|ahead| ahead.eat(token) && ahead.sees("(")) && self.eat(token) {
                let bounds = self.mixed_list(operation, ["(", ")"])?;
                operation.attributes.push((name.to_owned(), bounds));
            }
        }
        Ok(())
    }

    /// No keyword has a dot in it, and no operand is followed by an equals sign.
    fn is_at_end(&mut self, operation: &Operation) -> bool {
        let is_branch = operation.name.starts_with("cf.");
        self.ahead(|ahead| match ahead.peek() {
            None | Some(b'}') => true,
            Some(b'%') => ahead.result_names().is_some(),
            Some(b'"') => ahead.string().is_ok() && ahead.sees("("),
            Some(sigil @ (b'#' | b'!')) => ahead.prefixed(sigil).is_some() && ahead.sees("="),
            Some(b'{') => ahead.sees("{-#"),
            Some(b'^') if is_branch => {
                ahead.prefixed(b'^');
                (!ahead.sees("(") || ahead.balanced().is_ok()) && ahead.sees(":")
            }
            Some(b'^') => true,
            _ => ahead.word().is_some_and(|word| {
                word.contains('.')
                    || matches!(word, "return" | "call" | "module" | "unrealized_conversion_cast")
                    || word == "loc" && ahead.sees("(")
            }),
        })
    }

    fn piece(&mut self, operation: &mut Operation, pieces: &mut Pieces<'a>) -> Result<()> {
        let keyword = std::mem::take(&mut pieces.keyword);
        let value = match self.peek() {
            Some(b'%') => return self.operands(operation),
            Some(b'^') => return self.successor().map(|own| operation.successors.push(own)),
            Some(b'{') if keyword != "attributes" && self.sees_region(operation) => {
                let arguments = std::mem::take(&mut pieces.arguments);
                return self.region(&arguments).map(|region| operation.regions.push(region));
            }
            Some(b'{') => return self.dictionary().map(|own| operation.attributes.extend(own)),
            _ if self.eat("->") => return self.result_types(operation),
            _ if self.eat(",") || self.eat("*") => return Ok(()),
            _ if self.eat(":") || self.eat("=") => {
                pieces.keyword = keyword;
                if self.sees("(") && !self.ahead(|ahead| ahead.eat("(") && ahead.sees("%")) {
                    self.types()?;
                } else if self.sees("none") {
                    self.word();
                }
                match self.ahead(Self::word) {
                    Some(_) if !keyword.is_empty() && !self.sees_type() => {
                        self.untyped_attribute()?
                    }
                    _ => return Ok(()),
                }
            }
            _ if self.sees_type() => {
                pieces.last_type = Some(self.parse_type()?);
                let has_result = operation.name != "bufferization.to_tensor";
                if matches!(keyword, "to" | "into") && has_result {
                    operation.types = Vec::from_iter(pieces.last_type.clone());
                }
                return Ok(());
            }
            _ if self.eat("(") => match self.group(operation, keyword, &mut pieces.arguments)? {
                values if values.is_empty() => return Ok(()),
                values if values.len() == 1 => values[0].clone(),
                values => Attribute::List(values.into()),
            },
            Some(b'[') => self.mixed_list(operation, ["[", "]"])?,
            Some(b'<') if operation.name.starts_with("tt.make_tensor_") => {
                return self.pointer().map(|own| pieces.last_type = Some(own));
            }
            Some(b'<') if self.sees("<{") && self.eat("<") => {
                operation.attributes.extend(self.dictionary()?);
                return self.expect(">");
            }
            _ => match self.ahead(Self::word) {
                None | Some("true" | "false" | "dense" | "dense_resource" | "affine_map") => {
                    self.untyped_attribute()?
                }
                Some(word) => {
                    self.word();
                    pieces.keyword = word;
                    operation.attributes.push((word.to_owned(), Attribute::Unit));
                    return Ok(());
                }
            },
        };
        let name = if keyword.is_empty() {
            pieces.positional += 1;
            positional_names(&operation.name).get(pieces.positional - 1).copied().unwrap_or("")
        } else {
            operation.attributes.pop_if(|(key, _)| key == keyword);
            generic_name(&operation.name, keyword)
        };
        operation.attributes.push((name.to_owned(), value));
        Ok(())
    }

    /// A whole list at once, since telling one from the next operation's results takes reading it to its end.
    fn operands(&mut self, operation: &mut Operation) -> Result<()> {
        operation.operands.push(self.operand()?);
        while self.ahead(|ahead| ahead.eat(",") && ahead.sees("%")) && self.eat(",") {
            operation.operands.push(self.nested(Self::operand)?);
        }
        Ok(())
    }

    fn result_types(&mut self, operation: &mut Operation) -> Result<()> {
        // Triton leaves out the name of a type that can only be a pointer.
        if self.sees("<") {
            return self.balanced().map(drop);
        }
        operation.types = self.types()?;
        while self.ahead(|ahead| ahead.eat(",") && ahead.sees_type()) && self.eat(",") {
            operation.types.push(self.parse_type()?);
        }
        Ok(())
    }

    /// Whether the brace ahead opens a region and not a dictionary.
    fn sees_region(&mut self, operation: &Operation) -> bool {
        self.ahead(|ahead| {
            ahead.eat("{");
            if ahead.sees("}") {
                return operation.name.starts_with("scf.") || operation.name == "builtin.module";
            }
            let is_quoted = ahead.sees("\"");
            let Ok(word) = ahead.word_or_string("") else { return true };
            let has_payload = matches!(&*operation.name, "linalg.reduce" | "linalg.map");
            match ahead.peek() {
                Some(b'=' | b',') => false,
                Some(b'}') if is_quoted => false,
                Some(b'}') => ["return", "yield", "barrier"].iter().any(|end| word.ends_with(end)),
                Some(b'{') => !has_payload,
                _ => true,
            }
        })
    }

    /// The rest of a parenthesis: operands with their types, arguments of a region, or attributes, which it returns.
    pub fn group(
        &mut self,
        operation: &mut Operation,
        keyword: &str,
        arguments: &mut Vec<&'a str>,
    ) -> Result<Vec<Attribute>> {
        let declares = keyword.is_empty() && operation.name.contains("reduce") && self.sees("%");
        if declares
            && self.ahead(|ahead| ahead.operand().is_err() || !operation.operands.is_empty())
        {
            arguments.extend(self.list(")", Self::parameter)?.into_iter().filter_map(|own| own.0));
            return Ok(Vec::new());
        }
        let (first, mut values, mut types) = (operation.operands.len(), Vec::new(), Vec::new());
        while !self.eat(")") {
            self.count_item()?;
            if self.ahead(|ahead| ahead.prefixed(b'%').is_some() && ahead.sees("=")) {
                arguments.extend(self.prefixed(b'%'));
                self.expect("=")?;
            } else if self.sees("%") {
                operation.operands.push(self.operand()?);
            } else if self.sees_type() {
                types.push(self.parse_type()?);
            } else if !self.eat(",") && !self.eat(":") && !self.eat("=") {
                values.push(self.untyped_attribute()?);
            }
        }
        let named = &operation.operands[first..];
        if !types.is_empty() && !named.is_empty() && types.len() != named.len() {
            let message = format!("{} operands have {} types", named.len(), types.len());
            return Err(self.error_at(self.position - 1, &message));
        }
        operation.claims.extend(named.iter().copied().zip(types));
        if keyword == "outs" {
            let counts = [first, named.len()].map(|count| Attribute::Int(count as i64));
            operation
                .attributes
                .push(("operandSegmentSizes".into(), Attribute::List(counts.into())));
        }
        Ok(values)
    }

    /// A list in which operands may stand among the numbers.
    fn mixed_list(
        &mut self,
        operation: &mut Operation,
        [open, close]: [&str; 2],
    ) -> Result<Attribute> {
        self.expect(open)?;
        let items = self.list(close, |parser| {
            if parser.sees("%") {
                operation.operands.push(parser.operand()?);
                if parser.eat(":") {
                    parser.parse_type()?;
                }
                return Ok(Attribute::Int(DYNAMIC));
            }
            parser.attribute()
        })?;
        Ok(Attribute::List(items.into()))
    }

    /// Writes out the region that `linalg.reduce { arith.addf }` abbreviates.
    fn expand_payload(&mut self, operation: &mut Operation) {
        let count = match &*operation.name {
            "linalg.reduce" => 2,
            "linalg.map" => operation.operands.len().saturating_sub(1) as u32,
            _ => return,
        };
        let is_payload = |key: &str| key.starts_with("arith.") || key.starts_with("math.");
        let payload = operation.attributes.iter().find(|(key, _)| is_payload(key));
        let (Some((name, details)), true) = (payload, operation.regions.is_empty()) else { return };
        let (arguments, result) =
            (Vec::from_iter(self.values..self.values + count), self.values + count);
        self.values = result + 1;
        let step = |name: &str, operands| Operation {
            name: name.to_owned(),
            operands,
            offset: operation.offset,
            ..Operation::default()
        };
        let mut work = Operation { results: vec![result], ..step(name, arguments.clone()) };
        work.types.extend(operation.claims.last().map(|(_, own)| own.element().clone()));
        if operation.name == "linalg.reduce" {
            work.operands.reverse();
        }
        if let Attribute::Dictionary(entries) = details {
            work.attributes = entries.to_vec();
        }
        let operations = vec![work, step("linalg.yield", vec![result])];
        operation.regions.push(vec![Block { label: String::new(), arguments, operations }]);
    }
}
