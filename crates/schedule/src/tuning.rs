//! What a user may choose in place of the cost model.

use seamweld_fuse::Fusion;
use seamweld_graph::{Error, Size, ensure};

use crate::Schedule;

/// A user's choices. The default leaves them all to the cost model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    /// The limits of fusion.
    pub fusion: Fusion,
    /// A graph that needs more than one launch is refused.
    pub is_one_kernel: bool,
    /// The order of a sum may depend on the number of threads.
    pub may_reorder_sums: bool,
    /// Nothing is loaded ahead of its use.
    pub is_single_buffered: bool,
    /// What is added to the number of buffers that share the room of a tile.
    pub extra_buffers: i64,
    /// The rows, columns and depth of a product's tile. The nearest that a device has are taken.
    pub product_tile: Option<[i64; 3]>,
    /// Whether consecutive tiles of a product go down its rows, or else along its columns.
    pub counts_rows_first: Option<bool>,
}

impl Tuning {
    /// `size`, which suits a tile with this many buffers, for the number that the user would have counted.
    pub(crate) fn scaled(&self, size: &Size, buffers: usize) -> Size {
        let buffers = buffers as i64;
        match self.extra_buffers {
            0 => size.clone(),
            extra => (size * buffers).ceil_div((buffers + extra).max(1)),
        }
    }

    pub(crate) fn check(&self, schedule: &Schedule) -> Result<(), Error> {
        let count = schedule.launches.len();
        let reason =
            schedule.refusals.first().map_or("its results have different loops", String::as_str);
        ensure!(
            !self.is_one_kernel || count <= 1,
            "this takes {count} kernels, but enable-multi-kernel is off: {reason}"
        );
        Ok(())
    }
}
