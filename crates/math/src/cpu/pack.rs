//! Lays a block of a product's first operand out in panels, each as tall as a tile.

use std::ops::Range;

use super::code::Kernels;
use super::tiles::tile_height;
use super::{Cpu, pieces};
use crate::engine::Engine;
use crate::kernels::pack::Pack;
use crate::{Operand, View};

/// Writes out these rows and columns of `a`, with what is not stored. The panels lie side by side in `packed`.
pub(super) fn pack(a: &Operand, rows: Range<usize>, columns: Range<usize>, packed: View) {
    let (height, depth) = (tile_height(packed.element), columns.len());
    let is_plain = a.view.element == packed.element && a.view.row_step == 1;
    let whole = if is_plain { rows.len() >> height.ilog2() } else { 0 };
    if whole > 0 {
        let view = a.view.block(rows.start..rows.start + whole * height, columns.clone());
        copy_panels(&Operand { view, band: a.band.from(rows.start, columns.start), ..*a }, packed);
    }
    for (panel, rows) in pieces(rows, height).enumerate() {
        let target = packed.block(0..rows.len(), panel * depth..(panel + 1) * depth);
        if panel >= whole {
            Cpu::SERIAL.expand(a, [rows.start, columns.start], target);
        } else if !a.is_general() {
            Cpu::SERIAL.complete(a, [rows.start, columns.start], target);
        }
    }
}

/// Copies what is stored of whole panels. One at a time, each would take a cache line or a few from every column.
fn copy_panels(Operand { view, band, .. }: &Operand, packed: View) {
    static KERNELS: Kernels<Pack> = Kernels::new();
    assert!(
        view.len() <= packed.len() && packed.column_step == packed.rows as isize,
        "they do not fit"
    );
    let recipe = Pack { element: view.element, is_conjugated: view.is_conjugated };
    let [rows, columns] = view.shape().map(|size| size as i64);
    let arguments = [rows, columns, view.steps()[1], band.below as i64, band.above as i64];
    // SAFETY: the kernel reads elements of the view, which is a full one, and writes as many of `packed`.
    unsafe { KERNELS.run(recipe, [view.start, packed.start], &arguments) };
}
