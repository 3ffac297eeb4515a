//! Sampling an image at a grid, and its gradients.

use seamweld_graph::{Error, Filter, GridSampling, Outside, Result, Rounding, Value};

use super::Rule::{Many, One};
use super::{DEFAULT, Row};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    ("grid_sampler_2d", DEFAULT, One(sample)),
    ("grid_sampler_3d", DEFAULT, One(sample)),
    ("grid_sampler_2d_backward", DEFAULT, Many(gradients)),
    ("grid_sampler_3d_backward", DEFAULT, Many(gradients)),
    (
        "cudnn_grid_sampler",
        DEFAULT,
        One(|call| call.graph.sample_grid(call.tensor(0)?, call.tensor(1)?, CUDNN)),
    ),
    (
        "cudnn_grid_sampler_backward",
        DEFAULT,
        Many(|call| {
            let operands = [call.tensor(0)?, call.tensor(1)?];
            call.graph.sample_grid_gradients(operands, call.tensor(2)?, CUDNN).map(Vec::from)
        }),
    ),
];

/// The one way that cuDNN has. On a GPU, PyTorch names its operator for that.
const CUDNN: GridSampling =
    GridSampling { filter: Filter::Linear, outside: Outside::Zero, aligns_corners: true };

fn sample(call: &mut Call) -> Result<Value> {
    let how = sampling(call, 2)?;
    call.graph.sample_grid(call.tensor(0)?, call.tensor(1)?, how)
}

fn gradients(call: &mut Call) -> Result<Vec<Value>> {
    let (operands, how) = ([call.tensor(1)?, call.tensor(2)?], sampling(call, 3)?);
    call.graph.sample_grid_gradients(operands, call.tensor(0)?, how).map(Vec::from)
}

/// From the numbers of the two modes and the flag for corners, which start at argument `first`.
fn sampling(call: &mut Call, first: usize) -> Result<GridSampling> {
    let aligns_corners = call.flag(first + 2);
    let mirror = if aligns_corners { Outside::MirrorAtCentres } else { Outside::MirrorAtEdges };
    let filters = [Filter::Linear, Filter::Nearest(Rounding::HalfEven), Filter::Cubic(-0.75)];
    let outsides = [Outside::Zero, Outside::Edge, mirror];
    match [call.int(first)?, call.int(first + 1)?].map(|mode| mode as usize) {
        [filter @ 0..3, outside @ 0..3] => {
            Ok(GridSampling { filter: filters[filter], outside: outsides[outside], aligns_corners })
        }
        _ => Err(Error::invalid("its modes must be 0, 1 or 2")),
    }
}
