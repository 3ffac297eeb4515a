//! From decoded messages to a [`Program`], collecting everything unsupported on the way.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use seamweld_graph::{Error, ErrorKind, Result, Tensor, ensure};

use super::order::sorted;
use super::{Attribute, Body, Program, Slot, Step};
use crate::operators::{self, NEWEST_OPSET, OLDEST_OPSET, Operator};
use crate::proto::{self, text};
use crate::weights::{Weights, element_type};

/// How deep functions and branches may nest. Resolving and importing recurse on this alone.
const MAX_NESTING: usize = 64;
/// How many nodes inlining may make. Calls within calls can multiply without bound.
const MAX_INLINED_NODES: usize = 500_000;
/// How many nodes an error names for each thing that is unsupported.
const NAMES_SHOWN: usize = 8;

struct Resolver<'a> {
    functions: HashMap<[&'a [u8]; 3], &'a proto::Function>,
    weights: &'a mut Weights,
    initializers: Vec<Option<(Arc<str>, Tensor)>>,
    /// The nodes or values that have each problem.
    unsupported: BTreeMap<String, Vec<Arc<str>>>,
    inlined_nodes: usize,
}

/// The names that nodes can see.
struct Scope<'a, 'outer> {
    /// An optional input of a function that its caller left out has no slot.
    slots: HashMap<&'a [u8], Option<Slot>>,
    outer: Option<&'outer Scope<'a, 'outer>>,
    context: &'outer Context<'a>,
    depth: usize,
}

/// What nodes have from the model or the function call that they are in.
struct Context<'a> {
    opset: Option<i64>,
    arguments: HashMap<&'a [u8], &'a proto::Attribute>,
    caller: Option<Arc<str>>,
}

impl Program {
    /// The program of a model's main graph, and the inputs that have no initializer.
    pub fn resolve<'a>(
        model: &'a proto::Model,
        graph: &'a proto::Graph,
        weights: &'a mut Weights,
    ) -> Result<(Self, Vec<&'a proto::ValueInfo>)> {
        let functions = model.functions.iter().map(|f| ([&f.domain[..], &f.name, &f.overload], f));
        let mut resolver = Resolver {
            functions: functions.collect(),
            weights,
            initializers: Vec::new(),
            unsupported: BTreeMap::new(),
            inlined_nodes: 0,
        };
        let context = Context {
            opset: standard_opset(&model.opset_import)?,
            arguments: HashMap::new(),
            caller: None,
        };
        let mut scope = Scope::new(None, &context, 0);
        let (body, free) = resolver.body(graph, &mut scope)?;
        resolver.refuse_unsupported()?;
        let output_names = graph.output.iter().map(|info| text(&info.name).into()).collect();
        Ok((Self { initializers: resolver.initializers, body, output_names }, free))
    }
}

impl<'a> Resolver<'a> {
    fn initializers(&mut self, graph: &'a proto::Graph, scope: &mut Scope<'a, '_>) -> Result<()> {
        if !graph.sparse_initializer.is_empty() {
            return Err(Error::unsupported("sparse initializers are not supported"));
        }
        scope.slots.reserve(graph.initializer.len() + graph.node.len());
        for initializer in &graph.initializer {
            let (slot, name) =
                (self.define(&initializer.name, scope), text(&initializer.name).into());
            let tensor = self.weights.tensor(initializer);
            let tensor = self
                .noting(tensor, &name)
                .map_err(|error| error.within(format_args!("tensor '{name}'")))?;
            self.initializers[slot] = tensor.map(|tensor| (name, tensor));
        }
        Ok(())
    }

    /// The body of `graph`, and its inputs that have no initializer.
    fn body(
        &mut self,
        graph: &'a proto::Graph,
        scope: &mut Scope<'a, '_>,
    ) -> Result<(Body, Vec<&'a proto::ValueInfo>)> {
        self.initializers(graph, scope)?;
        let free = Vec::from_iter(
            graph.input.iter().filter(|info| !scope.slots.contains_key(&info.name[..])),
        );
        let inputs = free.iter().map(|info| self.define(&info.name, scope)).collect();
        let mut steps = Vec::with_capacity(graph.node.len());
        self.nodes(&graph.node, scope, &mut steps)?;
        let output = |info: &proto::ValueInfo| {
            let missing =
                || Error::invalid(format!("nothing gives the output '{}'", text(&info.name)));
            scope.find(&info.name).flatten().ok_or_else(missing)
        };
        Ok((
            Body {
                inputs,
                steps,
                outputs: graph.output.iter().map(output).collect::<Result<_>>()?,
            },
            free,
        ))
    }

    fn nodes(
        &mut self,
        nodes: &'a [proto::Node],
        scope: &mut Scope<'a, '_>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        ensure!(
            scope.depth <= MAX_NESTING,
            "functions and branches nest over {MAX_NESTING} deep, or call themselves"
        );
        if scope.context.caller.is_some() {
            self.inlined_nodes += nodes.len() + 1;
            ensure!(
                self.inlined_nodes <= MAX_INLINED_NODES,
                "functions expand to over {MAX_INLINED_NODES} nodes"
            );
        }
        for node in sorted(nodes)? {
            let name = scope.context.name_of(node);
            let slot = |input: &Bytes| {
                let missing = || {
                    Error::invalid(format!(
                        "node '{name}' reads '{}', which nothing gives",
                        text(input)
                    ))
                };
                if input.is_empty() { Ok(None) } else { scope.find(input).ok_or_else(missing) }
            };
            let inputs = node.input.iter().map(slot).collect::<Result<Vec<_>>>()?;
            if let Some(function) =
                self.functions.get(&[&node.domain[..], &node.op_type, &node.overload])
            {
                self.inline(function, node, name, &inputs, scope, steps)?;
                continue;
            }
            let operator = self.noting(find_operator(node), &name)?;
            let attributes = operator
                .map(|operator| self.attributes(operator, node, &name, scope))
                .transpose()?;
            let define =
                |output: &'a Bytes| (!output.is_empty()).then(|| self.define(output, scope));
            let outputs = node.output.iter().map(define).collect();
            if let Some((operator, attributes)) = operator.zip(attributes) {
                let opset = scope
                    .context
                    .opset
                    .ok_or_else(|| Error::invalid("the model names no standard opset"))?;
                steps.push(Step { operator, opset, name, inputs, outputs, attributes });
            }
        }
        Ok(())
    }

    fn inline(
        &mut self,
        function: &'a proto::Function,
        call: &'a proto::Node,
        name: Arc<str>,
        inputs: &[Option<Slot>],
        scope: &mut Scope<'a, '_>,
        steps: &mut Vec<Step>,
    ) -> Result<()> {
        let fits =
            inputs.len() <= function.input.len() && call.output.len() <= function.output.len();
        ensure!(fits, "node '{name}' has more inputs or outputs than its function");
        let defaults =
            function.attribute_proto.iter().map(|attribute| (&attribute.name[..], attribute));
        let context = Context {
            opset: standard_opset(&function.opset_import)?.or(scope.context.opset),
            arguments: defaults.chain(scope.context.attributes_of(call)).collect(),
            caller: Some(name),
        };
        let mut inner = Scope::new(None, &context, scope.depth + 1);
        for (position, parameter) in function.input.iter().enumerate() {
            inner.slots.insert(parameter, inputs.get(position).copied().flatten());
        }
        self.nodes(&function.node, &mut inner, steps)?;
        for (output, result) in call.output.iter().zip(&function.output) {
            let missing = || {
                Error::invalid(format!(
                    "function '{}' never gives '{}'",
                    text(&function.name),
                    text(result)
                ))
            };
            scope.slots.insert(output, inner.find(result).ok_or_else(missing)?);
        }
        Ok(())
    }

    fn attributes(
        &mut self,
        operator: &'static Operator,
        node: &'a proto::Node,
        name: &Arc<str>,
        scope: &Scope<'a, '_>,
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let mut attributes = Vec::with_capacity(node.attribute.len());
        for (key, attribute) in scope.context.attributes_of(node) {
            let known = operator.attributes().find(|(known, _)| known.as_bytes() == key);
            let given = || {
                if attribute.r#type == proto::Attribute::INT {
                    attribute.i.to_string().into()
                } else {
                    text(&attribute.s)
                }
            };
            let resolved = match known {
                Some((key, Some(texts))) if !texts.split('|').any(|known| known == given()) => {
                    let (given, operator) = (given(), operator.name);
                    Err(Error::unsupported(format!(
                        "{key} '{given}' of {operator} is not one of {texts}"
                    )))
                }
                Some((key, _)) => self.attribute(key, attribute, scope).map(|value| (key, value)),
                None => Err(Error::unsupported(format!(
                    "attribute '{}' of {} is not supported",
                    text(key),
                    operator.name
                ))),
            };
            let resolved = self.noting(resolved, name);
            attributes
                .extend(resolved.map_err(|error| error.within(format_args!("node '{name}'")))?);
        }
        Ok(attributes)
    }

    fn attribute(
        &mut self,
        key: &str,
        attribute: &'a proto::Attribute,
        scope: &Scope<'a, '_>,
    ) -> Result<Attribute> {
        Ok(match (attribute.r#type, &attribute.t, &attribute.g) {
            (proto::Attribute::INT, ..) => {
                if matches!(key, "to" | "dtype" | "output_dtype") && attribute.i != 0 {
                    element_type(attribute.i)?;
                }
                Attribute::Int(attribute.i)
            }
            (proto::Attribute::FLOAT, ..) => Attribute::Float(attribute.f),
            (proto::Attribute::STRING, ..) => Attribute::Text(text(&attribute.s).into()),
            (proto::Attribute::FLOATS, ..) => Attribute::Floats(attribute.floats.clone()),
            (proto::Attribute::INTS, ..) => Attribute::Ints(attribute.ints.clone()),
            (proto::Attribute::STRINGS, ..) => {
                Attribute::Texts(attribute.strings.iter().map(|own| text(own).into()).collect())
            }
            (proto::Attribute::TENSOR, Some(tensor), _) => {
                Attribute::Tensor(self.weights.tensor(tensor)?)
            }
            (proto::Attribute::GRAPH, _, Some(graph)) => {
                let mut inner = Scope::new(Some(scope), scope.context, scope.depth + 1);
                Attribute::Body(self.body(graph, &mut inner)?.0)
            }
            _ => return Err(Error::invalid(format!("attribute '{key}' has the wrong type"))),
        })
    }

    fn define(&mut self, name: &'a [u8], scope: &mut Scope<'a, '_>) -> Slot {
        scope.slots.insert(name, Some(self.initializers.len()));
        self.initializers.push(None);
        self.initializers.len() - 1
    }

    /// Keeps an error about something unsupported for later, so that all can be told at once.
    fn noting<T>(&mut self, result: Result<T>, place: &Arc<str>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.unsupported.entry(error.to_string()).or_default().push(place.clone());
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn refuse_unsupported(&self) -> Result<()> {
        let mut message = String::from("the model cannot be imported:");
        for (problem, places) in &self.unsupported {
            let shown: Vec<_> =
                places.iter().take(NAMES_SHOWN).map(|name| format!("'{name}'")).collect();
            message += &format!("\n  {problem}: {}", shown.join(", "));
            if places.len() > NAMES_SHOWN {
                message += &format!(" and {} more", places.len() - NAMES_SHOWN);
            }
        }
        if self.unsupported.is_empty() { Ok(()) } else { Err(Error::unsupported(message)) }
    }
}

impl<'a, 'outer> Scope<'a, 'outer> {
    fn new(outer: Option<&'outer Self>, context: &'outer Context<'a>, depth: usize) -> Self {
        Self { slots: HashMap::new(), outer, context, depth }
    }

    fn find(&self, name: &[u8]) -> Option<Option<Slot>> {
        self.slots.get(name).copied().or_else(|| self.outer?.find(name))
    }
}

impl<'a> Context<'a> {
    /// A node without a name goes by its first output.
    fn name_of(&self, node: &proto::Node) -> Arc<str> {
        let name = text(node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name));
        match &self.caller {
            Some(caller) => format!("{caller}/{name}").into(),
            None => name.into(),
        }
    }

    /// The node's attributes by name, with those that refer to its function's replaced by them.
    fn attributes_of(
        &self,
        node: &'a proto::Node,
    ) -> impl Iterator<Item = (&'a [u8], &'a proto::Attribute)> {
        node.attribute.iter().filter_map(|attribute| {
            let reference = &attribute.ref_attr_name[..];
            let value =
                if reference.is_empty() { attribute } else { *self.arguments.get(reference)? };
            Some((&attribute.name[..], value))
        })
    }
}

fn is_standard(domain: &[u8]) -> bool {
    matches!(domain, b"" | b"ai.onnx")
}

fn standard_opset(imports: &[proto::Opset]) -> Result<Option<i64>> {
    match imports.iter().find(|import| is_standard(&import.domain)).map(|import| import.version) {
        Some(version) if !(OLDEST_OPSET..=NEWEST_OPSET).contains(&version) => {
            Err(Error::unsupported(format!(
                "opset {version} is not supported; opsets {OLDEST_OPSET} to {NEWEST_OPSET} are"
            )))
        }
        version => Ok(version),
    }
}

fn find_operator(node: &proto::Node) -> Result<&'static Operator> {
    let name = match is_standard(&node.domain) {
        true => text(&node.op_type),
        false => format!("{}.{}", text(&node.domain), text(&node.op_type)).into(),
    };
    let inputs = node.input.iter().rposition(|input| !input.is_empty()).map_or(0, |last| last + 1);
    match operators::find(name.as_bytes()) {
        Some(operator) if inputs <= operator.inputs => Ok(operator),
        Some(_) => Err(Error::unsupported(format!("{name} with {inputs} inputs is not supported"))),
        None => Err(Error::unsupported(format!("operator {name} is not supported"))),
    }
}
