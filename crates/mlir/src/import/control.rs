//! Blocks, branches and loops.

use seamweld_graph::{DType, Elementwise, Error, ErrorKind, Op, Result, Size, Value, ensure};
use seamweld_triton::{Carry, Loop, Statement};

use super::memref::{Home, Memref};
use super::{Importer, Index, Item, block, missing, operands_from, unknown, unsupported};
use crate::syntax::{Block, Operation};

/// A loop over tensors with more trips than this stays a loop, if its shapes do not change.
const UNROLLED_TRIPS: i64 = 32;

type Trip<'t, 'a> = &'t dyn Fn(&mut Importer<'a>, Value, Vec<Item>) -> Result<Vec<Item>>;

/// Items, and what the local buffers hold.
#[derive(Clone)]
struct State {
    items: Vec<Item>,
    locals: Vec<Value>,
}

impl Item {
    /// The values in it that may differ from one path to another.
    fn parts(&mut self) -> Vec<&mut Value> {
        if let Self::Empty(value) = *self {
            *self = Self::Tensor(value);
        }
        match self {
            Self::Tensor(value) | Self::Number(value) => vec![value],
            Self::Pointer(pointer) => vec![&mut pointer.offsets],
            Self::Window(window) => window.starts.iter_mut().collect(),
            Self::Memref(Memref { home: Home::Global { offset, .. }, .. }) => vec![offset],
            _ => Vec::new(),
        }
    }

    /// Whether the two differ only in their parts.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tensor(_) | Self::Empty(_), Self::Tensor(_) | Self::Empty(_)) => true,
            (Self::Number(_), Self::Number(_)) => true,
            (Self::Pointer(a), Self::Pointer(b)) => (a.buffer, a.dtype) == (b.buffer, b.dtype),
            (Self::Window(a), Self::Window(b)) => a.frame == b.frame,
            (Self::Memref(a), Self::Memref(b)) => {
                a.ranges == b.ranges
                    && match (&a.home, &b.home) {
                        (Home::Global { buffer: a, .. }, Home::Global { buffer: b, .. }) => a == b,
                        (Home::Local { variable: a, .. }, Home::Local { variable: b, .. }) => {
                            a == b
                        }
                        _ => false,
                    }
            }
            _ => false,
        }
    }
}

impl State {
    fn values(&mut self) -> Vec<Value> {
        let parts = self.items.iter_mut().flat_map(Item::parts).map(|part| *part);
        parts.chain(self.locals.iter().copied()).collect()
    }

    fn with(&self, values: &[Value]) -> Self {
        let mut state = self.clone();
        let parts = state.items.iter_mut().flat_map(Item::parts).chain(&mut state.locals);
        parts.zip(values).for_each(|(part, value)| *part = *value);
        state
    }

    fn check_like(&self, other: &Self) -> Result<()> {
        let (count, others) = (self.items.len(), other.items.len());
        ensure!(count == others, "one path gives {count} values, and another {others}");
        match self.items.iter().zip(&other.items).all(|(a, b)| a.is_like(b)) {
            true => Ok(()),
            false => unsupported(
                "a value that is in different buffers, or of different sizes, on different paths",
            ),
        }
    }
}

impl<'a> Importer<'a> {
    /// Runs a block up to its last operation, and gives that one's operands.
    pub(super) fn run(&mut self, block: &'a Block, arguments: Vec<Item>) -> Result<Vec<Item>> {
        self.run_from(std::slice::from_ref(block), block, arguments)
    }

    /// The same for a block that may branch to others in `region`. Each path is followed to its end.
    pub(super) fn run_from(
        &mut self,
        region: &'a [Block],
        block: &'a Block,
        arguments: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let (count, wanted) = (arguments.len(), block.arguments.len());
        ensure!(count == wanted, "a block takes {wanted} arguments, and gets {count}");
        self.items.extend(block.arguments.iter().copied().zip(arguments));
        for op in &block.operations {
            if ["return", "yield", "scf.condition", "scf.reduce"]
                .iter()
                .any(|end| op.name.ends_with(end))
            {
                return self.items(&op.operands);
            }
            let follow = |importer: &mut Self, index: usize| {
                let successor = op.successors.get(index).ok_or_else(|| missing("successor"))?;
                let next = region.iter().find(|block| block.label == successor.label);
                let next = next.ok_or_else(|| {
                    Error::invalid(format!("there is no block {}", successor.label))
                })?;
                let results =
                    importer.run_from(region, next, importer.items(&successor.arguments)?);
                // Another path may not use what this one made.
                for name in
                    next.operations.iter().flat_map(|own| &own.results).chain(&next.arguments)
                {
                    importer.items.remove(name);
                }
                results
            };
            match &*op.name {
                "cf.br" => return self.within(op, |importer| follow(importer, 0)),
                "cf.cond_br" => {
                    return self.within(op, |own| {
                        own.argument(op, 0).and_then(|test| own.branch(test, follow))
                    });
                }
                _ => self.step(op)?,
            }
        }
        Ok(Vec::new())
    }

    pub(super) fn control(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        match name {
            "call" => self.call(op),
            "scope" | "execute_region" => self.run_from(
                op.regions.first().map_or(&[], Vec::as_slice),
                block(op, 0)?,
                Vec::new(),
            ),
            "assert" => {
                let (condition, message) =
                    (self.argument(op, 0)?, op.word("message").or(op.word("msg")));
                self.assert(condition, message.unwrap_or_default()).map(|()| Vec::new())
            }
            "if" => {
                let condition = self.argument(op, 0)?;
                self.branch(condition, |own, side| {
                    block(op, side).map_or(Ok(Vec::new()), |body| own.run(body, Vec::new()))
                })
            }
            "for" => {
                let bounds = [self.argument(op, 0)?, self.argument(op, 1)?, self.argument(op, 2)?];
                let (items, body) = (self.items(operands_from(op, 3))?, block(op, 0)?);
                self.counted(op, bounds, items, &|importer, counter, items| {
                    importer.run(body, [vec![Item::Tensor(counter)], items].concat())
                })
            }
            "forall" | "parallel" => self.parallel(op),
            "forall.in_parallel" => self.insert_in_parallel(op).map(|()| Vec::new()),
            "while" => self.conditional(op),
            _ => unknown(),
        }
    }

    /// `then` where `condition` holds.
    pub(super) fn choose(
        &mut self,
        condition: Value,
        then: &Item,
        otherwise: &Item,
    ) -> Result<Item> {
        let [then, otherwise] =
            [then, otherwise].map(|item| State { items: vec![item.clone()], locals: Vec::new() });
        Ok(self.merge(condition, then, otherwise)?.items.remove(0))
    }

    fn merge(&mut self, condition: Value, mut then: State, mut otherwise: State) -> Result<State> {
        then.check_like(&otherwise)?;
        let pairs = then.values().into_iter().zip(otherwise.values());
        let merged =
            pairs.map(|(a, b)| if a == b { Ok(a) } else { self.graph.select(condition, a, b) });
        Ok(then.with(&merged.collect::<Result<Vec<_>>>()?))
    }

    /// What `path` gives and does, starting from these local buffers.
    fn isolated(
        &mut self,
        locals: &[Value],
        path: impl FnOnce(&mut Self) -> Result<Vec<Item>>,
    ) -> Result<(State, Vec<Statement>)> {
        let outer = self.effects.as_mut().map(|effects| std::mem::take(&mut effects.body));
        let (addresses, before) =
            (self.addresses.clone(), std::mem::replace(&mut self.locals, locals.to_vec()));
        let items = path(self);
        let mut after = std::mem::replace(&mut self.locals, before);
        after.truncate(locals.len());
        self.addresses = addresses;
        let body = self
            .effects
            .as_mut()
            .zip(outer)
            .map(|(effects, outer)| std::mem::replace(&mut effects.body, outer));
        let items = items?;
        let escapes = |item: &Item| match item {
            Item::Memref(Memref { home: Home::Local { variable, .. }, .. }) => {
                *variable >= locals.len()
            }
            _ => false,
        };
        if items.iter().any(escapes) {
            return unsupported("a local buffer that outlives its branch or its trip");
        }
        Ok((State { items, locals: after }, body.unwrap_or_default()))
    }

    fn adopt(&mut self, state: State) -> Vec<Item> {
        self.locals = state.locals;
        state.items
    }

    /// Takes `path` 0 if `condition` holds, and else path 1.
    fn branch(
        &mut self,
        condition: Value,
        path: impl Fn(&mut Self, usize) -> Result<Vec<Item>>,
    ) -> Result<Vec<Item>> {
        ensure!(self.graph.dtype(condition) == DType::Bool, "its condition is not an i1");
        let is_known = self.effects.is_none() || self.folder.is_static(&self.graph, condition);
        if is_known && self.graph.rank(condition) == 0 && !self.graph.is_in_loop(condition) {
            let side = usize::from(self.fixed(condition)? == 0);
            return path(self, side);
        }
        let (locals, mut sides) = (self.locals.clone(), Vec::new());
        for side in 0..2 {
            let trip = self.effects.is_some().then(|| self.given(DType::I64, &[])).transpose()?;
            let (mut state, body) = self.isolated(&locals, |importer| path(importer, side))?;
            if let Some(trip) = trip.filter(|_| !body.is_empty()) {
                ensure!(
                    self.graph.rank(condition) == 0,
                    "a branch that differs between elements cannot touch memory"
                );
                let trips = self.graph.build(if side == 0 {
                    condition.cast(DType::I64)
                } else {
                    (!condition).cast(DType::I64)
                })?;
                state = self.close_branch(trip, trips, body, &mut state)?;
            }
            sides.push(state);
        }
        let (otherwise, then) = (sides.remove(1), sides.remove(0));
        self.merge(condition, then, otherwise).map(|state| self.adopt(state))
    }

    /// Emits one side of a branch as a loop of at most one trip, which carries out what was computed in it.
    fn close_branch(
        &mut self,
        trip: Value,
        trips: Value,
        body: Vec<Statement>,
        state: &mut State,
    ) -> Result<State> {
        let (mut values, mut carries) = (state.values(), Vec::new());
        for value in &mut values {
            let is_made_inside =
                |own: &Value| *own > trip && matches!(self.graph.node(*own).op, Op::Input(_));
            if self.graph.ancestors(&[*value], |own| own < trip).iter().any(is_made_inside) {
                let (dtype, shape) = (self.graph.dtype(*value), self.shape(*value));
                let (initial, inner) = (self.zeros(dtype, &shape)?, self.given(dtype, &shape)?);
                carries.push(Carry {
                    initial,
                    inner,
                    next: *value,
                    result: self.given(dtype, &shape)?,
                });
                *value = carries[carries.len() - 1].result;
            }
        }
        let site = self.site("")?;
        self.emit(Statement::Loop(Loop { trip, trips: Some(trips), carries, body, site }))?;
        Ok(state.with(&values))
    }

    /// A loop of a kernel. `body` takes the trip's number and the carried items.
    fn kernel_loop(
        &mut self,
        op: &Operation,
        trips: Option<Value>,
        items: Vec<Item>,
        body: impl FnOnce(&mut Self, Value, Vec<Item>) -> Result<Vec<Item>>,
    ) -> Result<Vec<Item>> {
        let mut state = State { items, locals: self.locals.clone() };
        let (trip, initial) = (self.given(DType::I64, &[])?, state.values());
        // Only the buffers that the body names can change.
        let first_local = initial.len() - state.locals.len();
        let mut is_carried = Vec::from_iter((0..initial.len()).map(|index| index < first_local));
        let mut mark = |op: &Operation| {
            for name in &op.operands {
                if let Some(Item::Memref(memref)) = self.items.get(name)
                    && let Home::Local { variable, .. } = memref.home
                    && let Some(flag) = is_carried.get_mut(first_local + variable)
                {
                    *flag = true;
                }
            }
            if op.name.ends_with("pointer_cast") {
                is_carried.fill(true);
            }
        };
        mark(op);
        op.walk(&mut mark);
        let renewed = |importer: &mut Self| -> Result<Vec<Value>> {
            let renew = |(value, is_carried): (&Value, &bool)| match is_carried {
                true => importer.given(importer.graph.dtype(*value), &importer.shape(*value)),
                false => Ok(*value),
            };
            initial.iter().zip(&is_carried).map(renew).collect()
        };
        let inner = renewed(self)?;
        let entered = state.with(&inner);
        let (mut last, body) =
            self.isolated(&entered.locals, |importer| body(importer, trip, entered.items.clone()))?;
        state.check_like(&last)?;
        let (nexts, results, mut carries) = (last.values(), renewed(self)?, Vec::new());
        for index in (0..initial.len()).filter(|index| is_carried[*index]) {
            let next = self.carried(inner[index], nexts[index])?;
            carries.push(Carry {
                initial: initial[index],
                inner: inner[index],
                next,
                result: results[index],
            });
        }
        let site = self.site("the loop did not end")?;
        self.emit(Statement::Loop(Loop { trip, trips, carries, body, site }))?;
        Ok(self.adopt(state.with(&results)))
    }

    fn carried(&mut self, carry: Value, next: Value) -> Result<Value> {
        let (dtype, own) = (self.graph.dtype(carry), self.graph.dtype(next));
        ensure!(dtype == own, "it carries {dtype}, and yields {own}");
        self.graph.conform(next, &self.shape(carry))
    }

    /// A loop from `start` to `end`. `trip_with` takes the counter and the carried items.
    pub(super) fn counted(
        &mut self,
        op: &'a Operation,
        [start, end, step]: [Value; 3],
        mut items: Vec<Item>,
        trip_with: Trip<'_, 'a>,
    ) -> Result<Vec<Item>> {
        let dtype = self.graph.dtype(start);
        let at_trip = |importer: &mut Self, trip: Value, items: Vec<Item>| {
            let counter = importer.graph.build(start + trip.cast(dtype) * step)?;
            trip_with(importer, counter, items)
        };
        let [first, last, stride] = [self.index(start)?, self.index(end)?, self.index(step)?];
        if let Index::Known(stride) = &stride {
            ensure!(self.graph.guards.less(&Size::ZERO, stride), "its step is not positive");
        }
        if self.effects.is_some() {
            let [first, last, stride] =
                [self.index_value(&first)?, self.index_value(&last)?, self.index_value(&stride)?];
            let trips = self.graph.build((last - first + stride - 1).maximum(0) / stride)?;
            return self.kernel_loop(op, Some(trips), items, at_trip);
        }
        let (first, stride) = (first.size()?, stride.size()?);
        let trips = (last.size()? - &first).ceil_div(&stride).maximum(0);
        if self.graph.guards.hint(&trips) > UNROLLED_TRIPS {
            match self.graph_loop(Some(trips.clone()), items.clone(), at_trip) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::Varies | ErrorKind::Unsupported) =>
                {
                    self.is_error_placed = false
                }
                outcome => return outcome,
            }
        }
        for trip in 0..self.graph.guards.fix(&trips) {
            let counter = self.graph.build(
                seamweld_graph::Formula::from(&first + &stride * trip).cast(DType::I64).cast(dtype),
            )?;
            items = self.within(op, |importer| trip_with(importer, counter, items))?;
        }
        Ok(items)
    }

    /// A loop that stays one in the graph. Without a count, it runs while its first item is true.
    fn graph_loop(
        &mut self,
        trips: Option<Size>,
        items: Vec<Item>,
        body: impl FnOnce(&mut Self, Value, Vec<Item>) -> Result<Vec<Item>>,
    ) -> Result<Vec<Item>> {
        let mut state = State { items, locals: self.locals.clone() };
        let carries = state
            .values()
            .into_iter()
            .map(|own| self.graph.carry(own))
            .collect::<Result<Vec<_>>>()?;
        let (numbers, entered) =
            (self.graph.iota(trips.clone().unwrap_or_default())?, state.with(&carries));
        let trip = if trips.is_some() { self.graph.slice_of(numbers)? } else { numbers };
        let (mut last, _) =
            self.isolated(&entered.locals, |importer| body(importer, trip, entered.items.clone()))?;
        state.check_like(&last)?;
        let nexts =
            carries.iter().zip(last.values()).map(|(carry, next)| self.carried(*carry, next));
        let nexts = nexts
            .collect::<Result<Vec<_>>>()
            .map_err(|error| Error::new(ErrorKind::Varies, error.to_string()))?;
        let parts = seamweld_graph::Loop {
            carries: &carries,
            slices: &[trip],
            nexts: &nexts,
            stacked: &[],
        };
        let results = match trips {
            Some(trips) => self.graph.repeat(trips, parts)?,
            None => self.graph.repeat_while(i32::MAX.into(), &carries, &nexts)?,
        };
        Ok(self.adopt(state.with(&results)))
    }

    /// `scf.while`. Its first region runs once before the loop, and then at the end of each trip.
    fn conditional(&mut self, op: &'a Operation) -> Result<Vec<Item>> {
        let (test, body) = (block(op, 0)?, block(op, 1)?);
        let items = self.run(test, self.items(&op.operands)?)?;
        let Some(&Item::Tensor(condition)) = items.first() else {
            return Err(missing("condition"));
        };
        ensure!(
            self.graph.dtype(condition) == DType::Bool && self.graph.rank(condition) == 0,
            "its condition is not an i1"
        );
        let trip = |importer: &mut Self, _, mut items: Vec<Item>| {
            importer.run(body, items.split_off(1)).and_then(|items| importer.run(test, items))
        };
        let mut results = match self.effects {
            Some(_) => self.kernel_loop(op, None, items, trip)?,
            None => self.graph_loop(None, items, trip)?,
        };
        Ok(results.split_off(1))
    }
}
