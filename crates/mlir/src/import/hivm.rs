//! HIVM. Its address spaces other than global memory are all local buffers here, in plain row-major order.

use seamweld_graph::{Binary, DType, Elementwise, Error, Result, Size, Value, ensure};
use seamweld_triton::{Access, Statement, Update};

use super::elementwise::primitive;
use super::linalg::split;
use super::memref::{Home, Memref};
use super::slice::Range;
use super::{
    Importer, Index, Item, axes, axis, int, ints, missing, one, operand, result_type, unknown,
    unsupported,
};
use crate::syntax::{Attribute, Name, Operation};

impl<'a> Importer<'a> {
    pub(super) fn hivm(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        match name {
            "set_mask_norm" | "set_ffts_base_addr" | "set_ctrl" | "set_flag" | "sync_block_set"
            | "anchor" | "init_debug" | "finish_debug" | "dcci" => return Ok(Vec::new()),
            "debug" if op.word("debugtype") == Some("assert") => {
                let condition = self.argument(op, 0)?;
                return self
                    .assert(condition, op.word("prefix").unwrap_or_default())
                    .map(|()| Vec::new());
            }
            "debug" => return Ok(Vec::new()),
            "pipe_barrier" | "wait_flag" | "sync_block_wait" => {
                self.effects.iter_mut().for_each(|effects| effects.body.push(Statement::Barrier));
                return Ok(Vec::new());
            }
            "get_block_idx" | "get_block_num" => {
                let (
                    &mut super::Effects { ids: [x, y, z], counts: [wide, high, deep], .. },
                    wants_count,
                ) = (self.effects()?, name == "get_block_num");
                let flat = if wants_count { wide * high * deep } else { (x * high + y) * deep + z };
                return one(self.graph.build(flat.cast(DType::I64)));
            }
            "bitcast" => {
                return one(self
                    .argument(op, 0)
                    .and_then(|x| self.graph.bitcast(x, result_type(op)?.dtype()?)));
            }
            "pointer_cast" => return self.placed(op).map(|item| vec![item]),
            _ => {}
        }
        let (ins, outs) = split(op).or_else(|_| unknown())?;
        let out = self.item(outs[0])?;
        let value = match name {
            "load" | "copy" | "nd2nz" | "nz2nd" | "l12ub" | "fixpipe" | "store" => {
                return self.transfer(op, &out);
            }
            "atomic_cas" | "atomic_xchg" => return self.exchange(op, ins, &out),
            "indirect_load" | "gather_load" | "indirect_store" | "scatter_store" => {
                return self.indirect(op, name, ins, &out);
            }
            "matmul" | "mix_matmul" | "mmadL1" | "batchMmadL1" => {
                self.matrix_product(op, ins, &out)?
            }
            "vreduce" => return self.vector_reduce(op, outs),
            "vmulext" | "vmulextui" | "vdeinterleave" => return self.several(op, name, outs),
            _ => self.vector(op, name.strip_prefix('v').map_or_else(unknown, Ok)?, ins, &out)?,
        };
        self.deliver(&out, value)
    }

    /// The buffer at a planned address. Buffers of one type at one address are one; others must not live at once.
    fn placed(&mut self, op: &Operation) -> Result<Item> {
        let (declared, address) = (result_type(op)?, self.argument(op, 0)?);
        let text = &self.function.source.text[op.offset..];
        let space = text
            .lines()
            .next()
            .and_then(|line| line.split("address_space<").nth(1)?.split('>').next());
        if space == Some("gm") || !self.folder.is_static(&self.graph, address) {
            return unsupported("a raw address that is not a constant in local memory");
        }
        let key = format!("{address:?} {declared} {space:?}");
        if let Some(item) = self.addresses.get(&key) {
            return Ok(item.clone());
        }
        let shape = self.declared_shape(op, &[])?;
        let item = self.zeros(declared.dtype()?, &shape).map(|zeros| self.local(zeros))?;
        self.addresses.insert(key, item.clone());
        Ok(item)
    }

    /// A copy, with what the hardware can do on the way.
    fn transfer(&mut self, op: &Operation, out: &Item) -> Result<Vec<Item>> {
        let (source, dtype) = (self.item(operand(op, 0)?)?, self.element_type(out)?);
        let mut value = self.fitted(&source, out)?;
        if op.name.ends_with("fixpipe") {
            let is_plain =
                matches!(op.word("pre_quant"), None | Some("NO_QUANT" | "F322F16" | "F322BF16"));
            value = match op.word("pre_relu") {
                None | Some("NO_RELU") if is_plain && op.operands.len() == 2 => value,
                Some("NORMAL_RELU") if is_plain => self.function("relu", &[value])?,
                _ => return unsupported("this quantisation or activation"),
            };
            value = self.graph.cast(value, dtype)?;
        }
        if let (Some(&fill), Item::Memref(memref)) = (op.operands.get(2), out)
            && (op.flag("init_out_buffer") || op.word("pad_mode") == Some("PadValue"))
            && let Home::Local { variable, .. } = memref.home
            && let fill = self.value(fill)?
            && self.graph.dtype(fill) == dtype
        {
            let (old, last) = (self.locals[variable], self.argument(op, op.operands.len() - 1)?);
            let is_conditional = op.operands.len() > 3 && self.graph.dtype(last) == DType::Bool;
            let filled = if is_conditional { self.graph.select(last, fill, old)? } else { fill };
            self.locals[variable] = self.graph.broadcast(filled, &self.shape(old))?;
        }
        match (op.word("atomic").or(op.word("atomic_kind")).filter(|kind| *kind != "none"), out) {
            (Some(kind), Item::Memref(memref)) => {
                let access = self.access(memref, &self.shape(value))?;
                self.atomic(access, kind, value, None).map(|_| Vec::new())
            }
            (Some(_), _) => unsupported("an atomic store to a tensor"),
            (None, _) => self.deliver(out, value),
        }
    }

    /// Updates memory by the function `kind`, and gives what it held.
    pub(super) fn atomic(
        &mut self,
        access: Access,
        kind: &str,
        value: Value,
        expected: Option<Value>,
    ) -> Result<Value> {
        let (update, is_unsigned) = match (expected, primitive(kind)) {
            (Some(expected), _) => (Update::Compare(expected), false),
            (_, Some((binary, is_unsigned))) => (Update::Combine(binary), is_unsigned),
            _ if matches!(kind, "exch" | "xchg") => (Update::Exchange, false),
            _ => return unsupported(format_args!("the atomic operation '{kind}'")),
        };
        let (dtype, shape) = (self.graph.dtype(value), self.shape(access.offsets));
        let value = self
            .graph
            .conform(value, &shape)
            .and_then(|value| self.unsigned_if(is_unsigned, value))?;
        if let Update::Combine(binary) = update {
            self.graph.binary(binary, value, value)?;
        }
        if let Some(expected) = expected {
            ensure!(
                self.graph.dtype(expected) == dtype && self.shape(expected) == shape,
                "its operands differ in type"
            );
        }
        let result = self.given(self.graph.dtype(value), &shape)?;
        self.emit(Statement::Atomic { access, update, value, result })?;
        self.graph.bitcast(result, dtype)
    }

    /// An exchange leaves the old elements in its operand.
    fn exchange(&mut self, op: &Operation, ins: &[Name], out: &Item) -> Result<Vec<Item>> {
        let (Item::Memref(memref), Some(&last)) = (out, ins.last()) else {
            return unsupported("an atomic access to a tensor");
        };
        let source = self.item(last)?;
        let value = self.fitted(&source, out)?;
        let expected =
            if ins.len() == 2 { Some(self.fitted(&self.item(ins[0])?, out)?) } else { None };
        let mut access = self.access(memref, &self.shape(value))?;
        if let Some(&mask) = op.operands.get(ins.len() + 1) {
            let (mask, _) = self.padded(&self.item(mask)?)?;
            let mask = self.graph.conform(mask, &self.shape(value))?;
            let both =
                access.mask.map_or(mask.cast(DType::Bool), |own| own & mask.cast(DType::Bool));
            access.mask = Some(self.graph.build(both)?);
        }
        let old = self.atomic(access, "xchg", value, expected)?;
        match source {
            Item::Memref(Memref { home: Home::Local { .. }, .. }) if expected.is_none() => {
                self.deliver(&source, old)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// A gather from global memory or a scatter to it. Its operands after the first two are told apart by type.
    pub(super) fn indirect(
        &mut self,
        op: &Operation,
        name: &str,
        ins: &[Name],
        out: &Item,
    ) -> Result<Vec<Item>> {
        ensure!(ins.len() >= 2, "it needs at least two inputs");
        let is_load = name.ends_with("load");
        let (offsets, data) =
            if name == "scatter_store" { (ins[0], ins[1]) } else { (ins[1], ins[0]) };
        let (Item::Memref(memref), offsets) =
            (if is_load { self.item(data)? } else { out.clone() }, self.value(offsets)?)
        else {
            return Err(Error::invalid("it needs a memref"));
        };
        let ((buffer, origin), shape) = (self.origin(&memref)?, self.shape(offsets));
        let rest =
            self.values(&ins[2 + usize::from(!name.starts_with("indirect")).min(ins.len() - 2)..])?;
        let mask = rest.first().map(|mask| {
            self.graph.cast(*mask, DType::Bool).and_then(|mask| self.graph.broadcast(mask, &shape))
        });
        let (offsets, mask) =
            (self.graph.build(origin + offsets.cast(DType::I64))?, mask.transpose()?);
        let access = self.checked(buffer, offsets, mask)?;
        if !is_load {
            let value = self.value(data).and_then(|value| self.graph.conform(value, &shape))?;
            return self.emit(Statement::Store { access, value }).map(|()| Vec::new());
        }
        let mut value = self.load(access, memref.dtype)?;
        if let (Some(mask), Some(&other)) = (mask, rest.get(1)) {
            value = self.graph.select(mask, value, other)?;
        }
        if op.name.ends_with("call") { one(Ok(value)) } else { self.deliver(out, value) }
    }

    fn matrix_product(&mut self, op: &Operation, ins: &[Name], out: &Item) -> Result<Value> {
        let (dtype, shape) = (self.element_type(out)?, self.capacity(out)?);
        let is_local = op.name.ends_with("L1");
        if shape.len() != 2 + usize::from(op.name.ends_with("batchMmadL1")) {
            return unsupported("a product in the fractal layout");
        }
        if !is_local && ["bias", "descale"].iter().any(|extra| op.flag(extra)) {
            return unsupported("a bias or a scale in this product");
        }
        let mut factors = [self.argument(op, 0)?, self.argument(op, 1)?];
        for (side, (factor, flag)) in factors
            .iter_mut()
            .zip([["a_transpose", "aTranspose"], ["b_transpose", "bTranspose"]])
            .enumerate()
        {
            let rank = self.graph.rank(*factor);
            ensure!(
                rank == shape.len(),
                "its operands have {rank} axes, and its result {}",
                shape.len()
            );
            if flag.iter().any(|flag| op.flag(flag)) {
                *factor = self.graph.transpose(*factor, rank - 2, rank - 1)?;
            }
            // Only the real depth counts. Zero stands for a depth that has not been filled in.
            if is_local
                && let depth = self.argument(op, 4)?
                && let depth = self.index(depth)?
                && !depth.is(0)
            {
                let own = self.shape(*factor);
                let mut lengths = Vec::from_iter(own.iter().cloned().map(Index::Known));
                lengths[rank - 1 - side] = depth;
                if let Some(mask) = self.start_mask(&lengths, &own)? {
                    *factor = self.graph.build(mask.select(*factor, 0))?;
                }
            }
        }
        let equation = if shape.len() == 2 { "mk,kn->mn" } else { "bmk,bkn->bmn" };
        let mut sums = self.product(equation, factors, dtype, op.flag("enable_HF32"))?;
        if !is_local {
            return Ok(sums);
        }
        if let Some(&bias) = ins.get(6) {
            let bias = self.value(bias)?;
            sums = self.graph.build(sums + bias.cast(dtype))?;
        }
        let is_cleared = self.argument(op, 2)?;
        let initial = match self.graph.as_literal(is_cleared) {
            Some(flag) if flag.bits != 0 => return Ok(sums),
            Some(_) => out.clone(),
            None => self
                .whole(out)
                .and_then(|old| self.graph.build(is_cleared.select(0, old)))
                .map(Item::Tensor)?,
        };
        self.accumulate(&initial, sums, Binary::Add)
    }

    fn vector_reduce(&mut self, op: &Operation, outs: &[Name]) -> Result<Vec<Item>> {
        let kind = op.word("arith").or(op.word("value")).ok_or_else(|| missing("arith"))?;
        if kind.contains("with_index") {
            let prefers_last = kind.ends_with("right")
                || op.attribute("tie_break_left") == Some(&Attribute::Bool(false));
            return self.reduce_with_index(op, kind, prefers_last, "reduce_dims");
        }
        let name = match kind {
            "sum" => "add",
            "prod" => "mul",
            "any" => "or",
            "all" => "and",
            "max" if op.flag("unsigned_src") => "umax",
            "min" if op.flag("unsigned_src") => "umin",
            _ => kind,
        };
        let (x, out) = (self.argument(op, 0)?, self.item(outs[0])?);
        let mut axes = axes(op, "reduce_dims", self.graph.rank(x))?;
        axes.sort_unstable();
        let (reduced, shape) = (self.reduce_by(name, x, &axes)?, self.capacity(&out)?);
        let keeps_axes = shape.len() == self.graph.rank(x);
        let reduced = if keeps_axes { self.graph.unsqueeze(reduced, &axes)? } else { reduced };
        let reduced = self.graph.conform(reduced, &shape)?;
        self.deliver(&out, reduced)
    }

    /// The vector operations that have more than one destination.
    fn several(&mut self, op: &Operation, name: &str, outs: &[Name]) -> Result<Vec<Item>> {
        let x = self.argument(op, 0)?;
        let values = if name == "vdeinterleave" {
            let (first, count) = (
                i64::from(op.word("index_mode") == Some("CHANNEL_1")),
                int(op, "channel_num").unwrap_or(2),
            );
            (first..first + outs.len() as i64)
                .map(|channel| self.channel(x, channel, count))
                .collect::<Result<_>>()?
        } else {
            let y = self.argument(op, 1)?;
            self.product_halves(x, y, name == "vmulextui")?.to_vec()
        };
        let mut results = Vec::new();
        for (out, value) in self.items(outs)?.iter().zip(values) {
            results.extend(self.deliver(out, value)?);
        }
        Ok(results)
    }

    fn vector(&mut self, op: &Operation, name: &str, ins: &[Name], out: &Item) -> Result<Value> {
        match name {
            "arange" => self.range(ins, out),
            "concat" => self.concatenate(op, ins),
            "transpose" => self.permuted(op, "permutation"),
            "interleave" => self.values(ins).and_then(|parts| self.interleave(&parts)),
            "cumsum" | "cumprod" | "flip" | "sort" => self.along_axis(op, name),
            "gather" => {
                let (x, indices) = (self.argument(op, 0)?, self.argument(op, 1)?);
                let rank = self.graph.rank(x);
                self.graph.take_along(
                    x,
                    axis(op, "gather_axis", rank).unwrap_or(rank.saturating_sub(1)),
                    indices,
                )
            }
            "pad" => {
                let (x, fill) = (self.argument(op, 0)?, self.argument(op, op.operands.len() - 1)?);
                let mut operands = &op.operands[2..];
                let (before, after) = (
                    self.mixed(&ints(op, "low")?, &mut operands)?,
                    self.mixed(&ints(op, "high")?, &mut operands)?,
                );
                self.surround(x, before, after, |importer, shape| {
                    importer.graph.broadcast(fill, shape)
                })
            }
            _ => self.vector_function(op, name, ins, out),
        }
    }

    /// Operands may be scalars, be transposed, or have axes of length 1.
    fn vector_function(
        &mut self,
        op: &Operation,
        name: &str,
        ins: &[Name],
        out: &Item,
    ) -> Result<Value> {
        let (shape, dtype) = (self.capacity(out)?, self.element_type(out)?);
        let order =
            op.attribute("transpose").map(|_| axes(op, "transpose", shape.len())).transpose()?;
        let mut values = Vec::new();
        for item in self.items(ins)? {
            let (mut value, lengths) = self.padded(&item)?;
            if let Some(order) =
                order.as_ref().filter(|order| !order.is_empty() && self.graph.rank(value) > 0)
            {
                value = self.graph.permute(value, order)?;
            }
            // A block with a computed size may have more room than the destination.
            if lengths.is_some() && self.graph.rank(value) == shape.len() {
                let range = |(own, wanted): (&Size, &Size)| Range::whole(own.minimum(wanted));
                let ranges = Vec::from_iter(self.shape(value).iter().zip(&shape).map(range));
                value = self.extract(value, &ranges).and_then(|item| self.whole(&item))?;
            }
            values.push(value);
        }
        let is_unsigned = op.attribute("is_signed") == Some(&Attribute::Bool(false));
        let value = match (name, &values[..]) {
            ("brc", &[x]) => x,
            ("cast", &[x]) => self.vendor_cast(op, x, dtype)?,
            ("cmp", &[a, b]) => {
                let (a, b) = (self.unsigned_if(is_unsigned, a)?, self.unsigned_if(is_unsigned, b)?);
                let holds = self.compare(op.word("compare_mode").unwrap_or("eq"), a, b)?;
                self.graph.cast(holds, dtype)?
            }
            ("shr", _) if op.flag("round") => return unsupported("a shift that rounds"),
            (_, &[a, b]) if let Some((binary, false)) = primitive(name) => {
                self.binary(binary, is_unsigned, a, b)?
            }
            _ => self.function(name, &values)?,
        };
        self.graph.broadcast(value, &shape)
    }
}
