//! Winograd's F(2x2, 3x3): a 3x3 convolution of stride one in 16 multiplications for each four results,
//! instead of 36.
//!
//! At this size the transforms only add, subtract and halve, so the error is that of the direct sum, and
//! each result still depends only on its own window: a NaN spreads no further. An infinity in a window may
//! give NaN. Larger tiles would save more, and have neither property.

use seamweld_graph::{
    Binary, Coordinate, DType, Error, Graph, Literal, Node, Op, Size, Tensor, Value,
};

use super::reductions::is_weights;
use super::views::view;
use crate::{bands, typical};

/// The axes of a convolution's windows.
const BATCH: usize = 0;
const ROW: usize = 1;
const COLUMN: usize = 2;
const TAP_ROW: usize = 3;
const TAP_COLUMN: usize = 4;
const CHANNEL: usize = 5;

/// The filter's transform along one axis.
const FILTER: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];

/// The bytes by which transformed filters, 16/9 the size, may still grow a model. Early layers have the
/// most pixels for each weight, and are served first.
pub(super) struct Allowance(i64);

impl Allowance {
    pub const NONE: Self = Self(0);

    pub fn of(graph: &Graph) -> Self {
        let weights = graph.values().filter_map(|value| match &graph.node(value).op {
            Op::Constant(tensor) => Some(tensor.bytes().len() as i64),
            _ => None,
        });
        Self((weights.sum::<i64>() / 6).max(4 << 20))
    }
}

/// The contraction `node` in Winograd's form, if it is such a convolution and gains from it.
pub(super) fn convolution(
    graph: &mut Graph,
    node: &Node,
    allowance: &mut Allowance,
) -> Result<Option<Value>, Error> {
    let (windows, filters) = (node.operands[0], node.operands[1]);
    let is_candidate = node.op == Op::Contract { batch: 0, depth: 3 }
        && node.dtype == DType::F32
        && node.shape.len() == 4;
    if !is_candidate
        || !is_3x3(graph.node(windows))
        || !is_weights(graph, filters)
        || !pays(graph, node, allowance)
    {
        return Ok(None);
    }
    let [batch, height, width, outputs] = &node.shape[..] else {
        unreachable!("the rank was checked")
    };
    let (rows, columns) = (height.ceil_div(2), width.ceil_div(2));
    let patches = transformed_patches(graph, windows, &rows, &columns)?;
    let filters = transformed_filters(graph, filters)?;
    let products = graph.contract(patches, filters, 1, 1)?;

    let shape =
        [batch.clone(), rows.clone(), Size::ONE, columns.clone(), Size::ONE, outputs.clone()];
    let product = |index: usize| {
        let axes = [0, 1, 3, 5].map(Coordinate::axis);
        view(graph, products, [Coordinate::at(index)].into_iter().chain(axes).collect(), &shape)
    };
    let products: Vec<_> = (0..16).map(product).collect();
    let results = along_both_axes(graph, &products, |graph, [a, b, c, d]| {
        let (sum, difference) =
            (graph.binary(Binary::Add, b, c)?, graph.binary(Binary::Sub, b, c)?);
        Ok(vec![graph.binary(Binary::Add, a, sum)?, graph.binary(Binary::Sub, difference, d)?])
    })?;
    let lines = [graph.concat(&results[..2], 4)?, graph.concat(&results[2..], 4)?];
    let tiles = graph.concat(&lines, 2)?;
    let image = graph.reshape(tiles, &[batch.clone(), rows * 2, columns * 2, outputs.clone()])?;
    Ok(Some(view(graph, image, (0..4).map(Coordinate::axis).collect(), &node.shape)))
}

/// Whether each tap of `windows` moves through the image exactly as the results do.
fn is_3x3(windows: &Node) -> bool {
    let Op::View(coordinates) = &windows.op else { return false };
    let step = |coordinate: &Coordinate, axis: usize| {
        coordinate.terms.iter().find(|(own, _)| *own == axis).map(|(_, step)| *step)
    };
    windows.shape.len() == 6
        && [(ROW, TAP_ROW), (COLUMN, TAP_COLUMN)].into_iter().all(|(result, tap)| {
            windows.shape[tap].is(3)
                && coordinates
                    .iter()
                    .all(|coordinate| step(coordinate, result) == step(coordinate, tap))
        })
}

/// Whether the multiplications saved outweigh storing the patches and the products, each four times the
/// size of an image. If so, takes the growth of the filters from `allowance`.
fn pays(graph: &mut Graph, node: &Node, allowance: &mut Allowance) -> bool {
    /// Fewer pixels would not keep up with the larger filters' stream from memory.
    const FEWEST_PIXELS: i64 = 49;
    const CACHED_BYTES: i64 = 16 << 20;
    let channels = graph.shape(node.operands[0])[CHANNEL].as_constant();
    let (Some(inputs), Some(outputs)) = (channels, node.shape[3].as_constant()) else {
        return false;
    };
    let (pixels, reuse) =
        (&node.shape[ROW] * &node.shape[COLUMN], inputs * outputs / (inputs + outputs));
    let growth = 7 * 4 * inputs * outputs;
    let stored = &node.shape[BATCH] * &pixels * (16 * (inputs + outputs));
    let symbols = graph.symbol_names().len();
    // In a chain of bands, the patches and the products never leave the cache.
    let runs_in_bands = typical(&node.shape[COLUMN].ceil_div(2), symbols) >= bands::FEWEST_ROWS;
    let pays = growth <= allowance.0
        && typical(&pixels, symbols) >= FEWEST_PIXELS
        && (reuse >= 64
            || (reuse >= 16 && runs_in_bands)
            || (reuse >= 32 && graph.guards.at_most(&stored, &CACHED_BYTES.into())));
    allowance.0 -= if pays { growth } else { 0 };
    pays
}

/// The 16 transformed elements of each 4x4 patch: `[16, batch, rows, columns, channels]`.
fn transformed_patches(
    graph: &mut Graph,
    windows: Value,
    rows: &Size,
    columns: &Size,
) -> Result<Value, Error> {
    let Node { op: Op::View(mut coordinates), operands, shape, dtype, .. } =
        graph.node(windows).clone()
    else {
        unreachable!("the windows were checked")
    };
    for coordinate in &mut coordinates {
        coordinate.terms.retain(|(axis, _)| ![TAP_ROW, TAP_COLUMN].contains(axis));
        coordinate.terms.iter_mut().for_each(|(axis, _)| *axis = (*axis).min(3));
    }
    let (batch, channels) = (shape[BATCH].clone(), shape[CHANNEL].clone());
    let image = view(
        graph,
        operands[0],
        coordinates,
        &[batch.clone(), &shape[ROW] + 2, &shape[COLUMN] + 2, channels.clone()],
    );
    let to_even = [Size::ZERO, rows * 2 - &shape[ROW], columns * 2 - &shape[COLUMN], Size::ZERO];
    let image = graph.pad(image, &[Size::ZERO; 4], &to_even, Literal::from_f64(dtype, 0.0))?;

    let shape = [Size::ONE, batch, rows.clone(), columns.clone(), channels];
    let element = |index: usize| {
        let strided = |offset: usize, axis: usize| Coordinate {
            offset: offset.into(),
            terms: vec![(axis, 2)],
        };
        view(
            graph,
            image,
            vec![
                Coordinate::axis(1),
                strided(index / 4, 2),
                strided(index % 4, 3),
                Coordinate::axis(4),
            ],
            &shape,
        )
    };
    let elements: Vec<_> = (0..16).map(element).collect();
    let transformed = along_both_axes(graph, &elements, |graph, [a, b, c, d]| {
        let steps =
            [(Binary::Sub, a, c), (Binary::Add, b, c), (Binary::Sub, c, b), (Binary::Sub, b, d)];
        steps.into_iter().map(|(binary, left, right)| graph.binary(binary, left, right)).collect()
    })?;
    graph.concat(&transformed, 0)
}

/// `[3, 3, inputs, outputs]` as `[16, inputs, outputs]`.
fn transformed_filters(graph: &mut Graph, filters: Value) -> Result<Value, Error> {
    let factor =
        |index: usize| FILTER[index / 36][index / 3 % 3] * FILTER[index / 9 % 4][index % 3];
    let transform = graph
        .constant(Tensor::from_slice(&[16, 3, 3], &(0..144).map(factor).collect::<Vec<_>>())?)?;
    graph.contract(transform, filters, 0, 2)
}

/// Applies `transform` to the columns of a row-major 4x4 square, and then to the rows of the result.
fn along_both_axes(
    graph: &mut Graph,
    square: &[Value],
    transform: impl Fn(&mut Graph, [Value; 4]) -> Result<Vec<Value>, Error>,
) -> Result<Vec<Value>, Error> {
    let columns =
        (0..4).map(|column| transform(graph, std::array::from_fn(|row| square[4 * row + column])));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let rows = (0..columns[0].len())
        .map(|row| transform(graph, std::array::from_fn(|column| columns[column][row])));
    Ok(rows.collect::<Result<Vec<_>, _>>()?.concat())
}
