//! Running a program's steps to build a graph.

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use seamweld_graph::{Error, Folder, Graph, Oracle, Result, Value, ensure};

use crate::call::Call;
use crate::program::{Body, Program, Slot, Step};

/// The most nodes that are imported, counting each trip of a loop that is unrolled.
const MAX_STEPS: usize = 1_000_000;

/// What a name in the model stands for.
#[derive(Clone)]
pub(crate) enum Item {
    Tensor(Value),
    /// A sequence, whose length is known at import.
    Sequence(Rc<[Value]>),
    /// An optional that holds nothing. One that holds something is that thing.
    Nothing,
}

pub(crate) struct Importer<'a> {
    pub graph: Graph,
    pub folder: Folder<'a>,
    /// The number of the trip of each loop that is being imported.
    pub trips: Vec<Value>,
    steps: usize,
    seed: u64,
    program: &'a Program,
    slots: Vec<Option<Item>>,
}

impl<'a> Importer<'a> {
    /// Adds the program's nodes and outputs to a graph that has its inputs.
    pub fn run(program: &'a Program, graph: Graph, oracle: Option<Oracle<'a>>) -> Result<Graph> {
        let inputs = graph.inputs().iter().map(|port| Item::Tensor(port.value)).collect();
        let (slots, folder) = (vec![None; program.initializers.len()], Folder::new(oracle));
        let mut importer = Self {
            graph,
            folder,
            trips: Vec::new(),
            steps: 0,
            seed: RandomState::new().hash_one(()),
            program,
            slots,
        };
        for (name, item) in program.output_names.iter().zip(importer.body(&program.body, inputs)?) {
            let Item::Tensor(value) = item else {
                return Err(Error::unsupported(format!("output '{name}' is not a tensor")));
            };
            importer.graph.output(name, value);
        }
        Ok(importer.graph)
    }

    /// A seed for a random operator that names none.
    pub fn fresh_seed(&mut self) -> u64 {
        self.seed = self.seed.wrapping_add(1);
        self.seed
    }

    pub fn body(&mut self, body: &'a Body, arguments: Vec<Item>) -> Result<Vec<Item>> {
        self.steps += body.steps.len().max(1);
        ensure!(
            self.steps <= MAX_STEPS,
            "the model expands to over {MAX_STEPS} nodes, which is the limit"
        );
        let (expected, given) = (body.inputs.len(), arguments.len());
        ensure!(expected == given, "its body takes {expected} inputs, but is given {given}");
        body.inputs.iter().zip(arguments).for_each(|(slot, item)| self.slots[*slot] = Some(item));
        for step in &body.steps {
            let place = format_args!("node '{}' ({})", step.name, step.operator.name);
            self.step(step).map_err(|error| error.within(place))?;
        }
        body.outputs.iter().map(|&slot| self.item(slot)).collect()
    }

    fn step(&mut self, step: &'a Step) -> Result<()> {
        let inputs = step.inputs.iter().map(|slot| slot.map(|slot| self.item(slot)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        self.graph.set_origin(step.name.clone());
        let results = step.operator.build(&mut Call::new(self, step, inputs))?;
        let wanted = step.outputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(wanted <= results.len(), "it has {wanted} outputs, but gives {}", results.len());
        for (slot, result) in step.outputs.iter().zip(results) {
            if let Some(slot) = *slot {
                self.slots[slot] = Some(result);
            }
        }
        Ok(())
    }

    fn item(&mut self, slot: Slot) -> Result<Item> {
        if let (None, Some((name, tensor))) = (&self.slots[slot], &self.program.initializers[slot])
        {
            self.graph.set_origin(name.clone());
            self.slots[slot] = Some(Item::Tensor(self.graph.constant(tensor.clone())?));
        }
        Ok(self.slots[slot].clone().expect("steps are sorted, and each writes all its outputs"))
    }
}
