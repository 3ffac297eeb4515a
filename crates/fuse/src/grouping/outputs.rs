//! Gives the caller's buffers to the values that fill them.

use seamweld_graph::{Op, Size, Value};

use super::Grouper;
use crate::Home;
use crate::domain::wide_axes;
use crate::layout::row_major;
use crate::simplify::innermost_axis;

impl Grouper<'_> {
    /// Makes the caller's buffer the storage of `value`, or copies into it if the value has another home.
    pub(super) fn bind_output(&mut self, index: usize, value: Value) {
        let storage = self.add_storage(value, Home::Output(index));
        if self.graph.shape(value).iter().any(|extent| extent.is(0)) {
            return;
        }
        if !self.is_homeless(value) {
            return self.write_copy(value, storage, false);
        }
        let is_update = self.updates.iter().any(|(_, output)| *output == Some(index));
        let source = self.shared_source(value).filter(|_| !is_update);
        let own = &mut self.result.storage[storage];
        if let Some(source) = source {
            (own.value, own.strides) = source;
        }
        self.result.storage_of[own.value.index()] = Some(storage);
    }

    /// Takes an output's buffer from `value` again if a reshape needs it in another order.
    pub(super) fn keep_flat_readers_apart(&mut self, value: Value) {
        if let Some(storage) = self.result.storage_of[value.index()]
            && self.is_read_flat[value.index()]
            && !self.is_row_major(value, &self.result.storage[storage].strides)
        {
            self.result.storage_of[value.index()] = None;
            self.write_copy(value, storage, false);
        }
    }

    fn is_homeless(&self, value: Value) -> bool {
        !matches!(self.graph.node(value).op, Op::Input(_))
            && !self.facts[value.index()].is_static
            && self.result.storage_of[value.index()].is_none()
    }

    /// The value that an output merely rearranges, with its strides there, if that has other users and would be laid
    /// out much the same anyway. It is then stored once, and by a group that is there already.
    fn shared_source(&self, mut value: Value) -> Option<(Value, Vec<Size>)> {
        let (mut strides, mut is_shared) = (row_major(self.graph.shape(value)), false);
        while let Some(earlier) = self.operand_strides(value, &strides) {
            (value, strides) = (self.graph.node(value).operands[0], earlier);
            is_shared |= self.facts[value.index()].users > 1;
        }
        let is_natural = innermost_axis(self.graph, value).is_none_or(|axis| strides[axis].is(1));
        let is_computed =
            !matches!(self.graph.node(value).op, Op::View(_) | Op::Reshape | Op::Pack);
        (is_shared && is_natural && is_computed && self.is_homeless(value))
            .then_some((value, strides))
    }

    /// The strides that put the operand of `value` where these put `value`, if both have the same elements.
    fn operand_strides(&self, value: Value, strides: &[Size]) -> Option<Vec<Size>> {
        let node = self.graph.node(value);
        let shape = self.graph.shape(*node.operands.first()?);
        let coordinates = match &node.op {
            Op::Reshape => return self.is_row_major(value, strides).then(|| row_major(shape)),
            Op::View(coordinates) => coordinates,
            _ => return None,
        };
        let (mut earlier, mut unmatched) = (row_major(shape), wide_axes(&node.shape));
        for axis in wide_axes(shape) {
            let own = coordinates[axis].as_axis().filter(|own| node.shape[*own] == shape[axis])?;
            unmatched.remove(unmatched.binary_search(&own).ok()?);
            earlier[axis] = strides[own].clone();
        }
        unmatched.is_empty().then_some(earlier)
    }

    fn is_row_major(&self, value: Value, strides: &[Size]) -> bool {
        let shape = self.graph.shape(value);
        let dense = row_major(shape);
        wide_axes(shape).into_iter().all(|axis| strides[axis] == dense[axis])
    }
}
