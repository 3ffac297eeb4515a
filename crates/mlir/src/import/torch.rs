//! The Torch dialect. Its ATen operators are lowered as those of `torch.compile` are.

use seamweld_aten::{Argument, Expression, Instruction, Reference};
use seamweld_graph::{DType, Error, Result, Size, Value, ensure};

use super::{Importer, Item, missing, one, operand, result_type, unknown};
use crate::syntax::{Attribute, Operation, Type};

/// The most tensors in a list that an operator makes.
const LONGEST_LIST: usize = 4096;

/// What the arguments of a call refer to.
#[derive(Default)]
struct Passed {
    tensors: Vec<Value>,
    sizes: Vec<Size>,
}

impl<'a> Importer<'a> {
    pub(super) fn torch(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        let value = op.attribute("value");
        let item = match name {
            "constant.none" | "constant.device" | "symbolic_int" => Item::Literal(Argument::None),
            "bind_symbolic_shape" => return Ok(Vec::new()),
            "constant.str" => Item::Literal(Argument::Text(
                op.word("value").ok_or_else(|| missing("value"))?.into(),
            )),

            "vtensor.literal" => {
                let (literal, dtype) = (self.constant(value, None)?, result_type(op)?.dtype()?);
                Item::Tensor(self.graph.bitcast(literal, dtype)?)
            }
            "prim.ListConstruct" | "prim.TupleConstruct" => Item::List(self.items(&op.operands)?),
            "prim.ListUnpack" | "prim.TupleUnpack"
                if let Item::List(items) = self.item(operand(op, 0)?)? =>
            {
                return Ok(items);
            }
            "aten.__getitem__.t" if let Item::List(items) = self.item(operand(op, 0)?)? => {
                let index = self.argument(op, 1).and_then(|index| self.fixed(index))?;
                let own = if index < 0 { index.saturating_add(items.len() as i64) } else { index };
                let item = items.into_iter().nth(own as usize);
                item.ok_or_else(|| Error::invalid(format!("the list has no item {index}")))?
            }
            "aten.size" => {
                let shape = self.argument(op, 0).map(|x| self.shape(x))?;
                let lengths =
                    shape.into_iter().map(|length| self.graph.size(length).map(Item::Number));
                Item::List(lengths.collect::<Result<_>>()?)
            }
            "tensor_static_info_cast"
            | "derefine"
            | "from_builtin_tensor"
            | "to_builtin_tensor" => self.item(operand(op, 0)?)?,
            "prim.NumToTensor.Scalar" => {
                return one(self
                    .argument(op, 0)
                    .and_then(|x| self.graph.cast(x, result_type(op)?.dtype()?)));
            }
            _ if let Some(number) = self.torch_number(op, name)? => Item::Number(number),
            "operator" if let Some(own) = op.word("name").or(value.and_then(Attribute::word)) => {
                return self
                    .operator(op, own.strip_prefix("torch.aten.").map_or_else(unknown, Ok)?);
            }
            _ => {
                return self.operator(
                    op,
                    name.strip_prefix("aten.")
                        .or(name.strip_prefix("prims."))
                        .map_or_else(unknown, Ok)?,
                );
            }
        };
        Ok(vec![item])
    }

    /// The result, if `op` is one of those that make a number.
    fn torch_number(&mut self, op: &Operation, name: &str) -> Result<Option<Value>> {
        let value = op.attribute("value");
        Ok(Some(match name {
            "constant.float" => self.constant(value, Some(&Type::Scalar(DType::F64)))?,
            "constant.int" | "constant.bool" | "constant.number" => self.constant(value, None)?,
            "aten.item" | "aten.Int.Tensor" | "aten.Float.Tensor" => {
                let (x, dtype) = (self.argument(op, 0)?, result_type(op)?.dtype()?);
                self.graph.reshape(x, &[]).and_then(|x| self.graph.cast(x, dtype))?
            }
            "aten.size.int" => {
                let (x, axis) = (self.argument(op, 0)?, self.argument(op, 1)?);
                let axis = self.fixed(axis)?;
                let axis = if axis < 0 { axis + self.graph.rank(x) as i64 } else { axis };
                self.graph.length(x, axis as usize).and_then(|length| self.graph.size(length))?
            }
            "aten.add.int" | "aten.sub.int" | "aten.mul.int" | "aten.floordiv.int" => {
                let function = name["aten.".len()..].trim_end_matches(".int");
                let function = if function == "floordiv" { "floordivsi" } else { function };
                self.values(&op.operands).and_then(|values| self.function(function, &values))?
            }
            _ => return Ok(None),
        }))
    }

    fn operator(&mut self, op: &Operation, operator: &str) -> Result<Vec<Item>> {
        let mut items = self.items(&op.operands)?;
        // The dialect writes a type as an integer, which these would take for an axis.
        if matches!(operator, "sum" | "prod" | "mean") {
            items.truncate(1);
        }
        if operator == "broadcast_to" {
            self.check_broadcast(&items)?;
        }
        let makes_list =
            matches!(&op.types[..], [Type::Other(name)] if name.starts_with("!torch.list<"));
        let results = match makes_list {
            true => vec![self.argument(op, 0).map(|x| self.graph.dtype(x))?; LONGEST_LIST],
            false => op.types.iter().map(Type::dtype).collect::<Result<_>>()?,
        };
        let longest =
            items.iter().map(|item| if let Item::List(own) = item { own.len() } else { 0 }).max();
        ensure!(
            !makes_list || longest <= Some(LONGEST_LIST),
            "it makes over {LONGEST_LIST} tensors"
        );
        // A number from the caller stays one if the operator can take that, and is otherwise read as a size.
        let mut apply = |are_sizes: bool| {
            let mut passed = Passed::default();
            let arguments = items
                .iter()
                .map(|item| self.pass(item, are_sizes, &mut passed))
                .collect::<Result<_>>()?;
            let instruction = Instruction {
                name: String::new(),
                operator: operator.to_owned(),
                arguments,
                results: results.clone(),
            };
            instruction.apply(&mut self.graph, &passed.tensors, &passed.sizes)
        };
        let results =
            apply(false).or_else(|_| apply(true))?.into_iter().map(Item::Tensor).collect();
        Ok(if makes_list { vec![Item::List(results)] } else { results })
    }

    /// With `ensure-no-implicit-broadcast`, an open axis must already have the length that it is broadcast to.
    fn check_broadcast(&mut self, items: &[Item]) -> Result<()> {
        let ([Item::Tensor(x), Item::List(lengths)], true) =
            (items, self.strictness.refuses_implicit_broadcast)
        else {
            return Ok(());
        };
        for (own, wanted) in self.shape(*x).iter().rev().zip(lengths.iter().rev()) {
            let wanted = self.whole(wanted).and_then(|wanted| self.size(wanted))?;
            let guards = &mut self.graph.guards;
            let fits = own.as_constant().is_some() || wanted.is(-1) || guards.equal(own, &wanted);
            let [own, wanted] = [own, &wanted].map(|size| guards.hint(size));
            ensure!(
                fits,
                "an open axis of length {own} would be broadcast to {wanted}, which ensure-no-implicit-broadcast forbids"
            );
        }
        Ok(())
    }

    fn pass(&mut self, item: &Item, are_sizes: bool, passed: &mut Passed) -> Result<Argument> {
        let mut refer = |value: Value| {
            passed.tensors.push(value);
            Reference::Input(passed.tensors.len() - 1)
        };
        Ok(match *item {
            Item::Literal(ref argument) => argument.clone(),
            Item::List(ref items) => Argument::List(
                items.iter().map(|own| self.pass(own, true, passed)).collect::<Result<_>>()?,
            ),
            Item::Number(value) => match self.graph.dtype(value) {
                DType::Bool => Argument::Bool(self.fixed(value)? != 0),
                _ if !are_sizes && !self.folder.is_static(&self.graph, value) => {
                    Argument::Number(refer(value))
                }
                DType::F64 => {
                    Argument::Float(self.folder.tensor(&mut self.graph, value)?.get(0).to_f64())
                }
                _ => {
                    passed.sizes.push(self.size(value)?);
                    Argument::Int(Expression::Symbol((passed.sizes.len() - 1).to_string()))
                }
            },
            Item::Tensor(value) | Item::Empty(value) => Argument::Tensor(refer(value)),
            _ => return Err(Error::invalid("an operand is not of the Torch dialect")),
        })
    }
}
