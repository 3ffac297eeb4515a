//! What a user or a measurement may choose in place of the cost model.

use std::fmt;

use seamweld_fuse::{Body, Fusion, Nest};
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
    /// How a group departs from all that.
    pub candidate: Candidate,
}

/// One way to schedule a group. Any is right for any group, though most change only some kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Candidate {
    /// The cost model's choice.
    #[default]
    Best,
    /// The tile of a product that this many others beat in the cost model.
    Rank(usize),
    /// Tiles with this many times the work.
    Larger(i64),
    /// This many times as many tiles.
    Smaller(i64),
    /// Whether consecutive tiles of a product go down its rows.
    RowsFirst(bool),
    /// Loops prefetch where they would not, and the reverse.
    OtherPrefetching,
    /// Stores pass by the caches where they would not, and the reverse.
    OtherStreaming,
}

impl Candidate {
    /// Those that are worth timing for `body`, from the cost model's choice on.
    pub fn all(body: &Body, is_gpu: bool) -> &'static [Self] {
        use Candidate::*;
        match (&body.nest, is_gpu) {
            (Nest::Serial(_), _) => &[Best],
            (Nest::Product(_), false) => {
                &[Best, Rank(1), Rank(2), Larger(2), Smaller(2), RowsFirst(true)]
            }
            (Nest::Product(_), true) => {
                &[Best, Rank(1), Rank(2), Rank(3), Rank(4), RowsFirst(true), RowsFirst(false)]
            }
            (Nest::Rows { .. }, false) => {
                &[Best, Larger(4), Smaller(4), OtherPrefetching, OtherStreaming]
            }
            (Nest::Rows { .. }, true) => &[Best, Larger(2), Larger(4), Smaller(2), Smaller(4)],
        }
    }

    /// The work of a tile, if the cost model's has `size`.
    pub(crate) fn resize(self, size: Size) -> Size {
        match self {
            Self::Larger(factor) => size * factor,
            Self::Smaller(factor) => size.ceil_div(factor),
            _ => size,
        }
    }

    /// Its choice among `ranked`, of which the cheapest comes first.
    pub(crate) fn pick<T>(self, ranked: impl IntoIterator<Item = T>) -> Option<T> {
        let rank = if let Self::Rank(rank) = self { rank } else { 0 };
        ranked.into_iter().take(rank + 1).last()
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Best => write!(out, "the cost model's choice"),
            Self::Rank(rank) => write!(out, "the cost model's tile number {}", rank + 1),
            Self::Larger(factor) => write!(out, "tiles {factor} times as large"),
            Self::Smaller(factor) => write!(out, "tiles {factor} times as small"),
            Self::RowsFirst(true) => write!(out, "tiles in order down the rows"),
            Self::RowsFirst(false) => write!(out, "tiles in order along the columns"),
            Self::OtherPrefetching => write!(out, "the other choice of prefetching"),
            Self::OtherStreaming => write!(out, "the other choice of streaming stores"),
        }
    }
}

impl Tuning {
    /// `size`, which suits a tile with this many buffers, for the number that the user would have counted.
    pub(crate) fn scaled(&self, size: &Size, buffers: usize) -> Size {
        let buffers = buffers as i64;
        self.candidate.resize(match self.extra_buffers {
            0 => size.clone(),
            extra => (size * buffers).ceil_div((buffers + extra).max(1)),
        })
    }

    /// Whether consecutive tiles of a product go down its rows, if that has been chosen.
    pub(crate) fn rows_first(&self) -> Option<bool> {
        let tried =
            if let Candidate::RowsFirst(is_so) = self.candidate { Some(is_so) } else { None };
        self.counts_rows_first.or(tried)
    }

    pub(crate) fn check(&self, schedule: &Schedule) -> Result<(), Error> {
        let count = schedule.launches.len();
        let reason =
            || schedule.reasons().next().unwrap_or("its results have different loops".into());
        ensure!(
            !self.is_one_kernel || count <= 1,
            "this takes {count} kernels, but enable-multi-kernel is off: {}",
            reason()
        );
        Ok(())
    }
}
