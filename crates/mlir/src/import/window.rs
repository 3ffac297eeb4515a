//! linalg's convolutions and poolings, whose names spell their layouts.

use seamweld_graph::{Binary, Coordinate, Error, Result, Value, ensure};

use super::{Importer, Item, ints, unknown};
use crate::syntax::Operation;

/// The axes that windows move along. Each one's position within a window has the letter in the same place here.
const SPATIAL: [&str; 2] = ["dhw", "xyz"];

fn within(letter: char) -> Option<char> {
    SPATIAL[1].chars().nth(SPATIAL[0].find(letter)?)
}

impl Importer<'_> {
    pub(super) fn windowed(&mut self, op: &Operation, name: &str, out: &Item) -> Result<Value> {
        let words = Vec::from_iter(name.split('_'));
        let (image, filter) = match words[..] {
            ["conv", "1d"] => ("w", "w"),
            ["conv", "2d"] => ("hw", "hw"),
            ["conv", "3d"] => ("dhw", "dhw"),
            ["conv", _, image, filter] | ["depthwise", "conv", _, image, filter] => (image, filter),
            ["pooling", image, _] => (image, ""),
            _ => return unknown(),
        };
        let spatial = String::from_iter(image.chars().filter(|letter| within(*letter).is_some()));
        let filter = if filter.is_empty() { &spatial } else { filter };
        let result = match words[0] {
            "conv" => image.replace('c', "f"),
            _ => [image, if filter.contains('m') { "m" } else { "" }].concat(),
        };
        let (x, weights, shape) =
            (self.argument(op, 0)?, self.argument(op, 1)?, self.capacity(out)?);
        let ranks = [self.graph.rank(x), self.graph.rank(weights), shape.len()];
        ensure!(
            ranks == [image.len(), filter.len(), result.len()],
            "its operands have {ranks:?} axes"
        );
        let (mut lengths, mut coordinates) =
            (self.shape(x), Vec::from_iter((0..image.len()).map(Coordinate::axis)));
        let factors = |name| op.attribute(name).map_or(Ok(vec![1]), |_| ints(op, name));
        let (strides, dilations) = (factors("strides")?, factors("dilations")?);
        for (number, letter) in spatial.chars().enumerate() {
            let wrong = || Error::invalid("its strides, dilations or layouts do not fit its axes");
            let factor =
                |list: &[i64]| list.get(number).or(list.first()).copied().ok_or_else(wrong);
            let [axis, own] = [image, filter].map(|layout| layout.find(letter).ok_or_else(wrong));
            let axis = axis?;
            coordinates[axis].terms =
                vec![(axis, factor(&strides)?), (lengths.len(), factor(&dilations)?)];
            lengths[axis] = shape[axis].clone();
            lengths.push(self.graph.length(weights, own?)?);
        }
        let (windows, dtype) =
            (self.graph.view(x, coordinates, &lengths)?, self.element_type(out)?);
        if let ["pooling", _, function] = words[..] {
            return self.pool(function, windows, image.len(), out);
        }
        let [taps, filter] = [&spatial, filter]
            .map(|word| String::from_iter(word.chars().map(|own| within(own).unwrap_or(own))));
        let sums = self.product(
            &format!("{image}{taps},{filter}->{result}"),
            [windows, weights],
            dtype,
            false,
        )?;
        self.accumulate(out, sums, Binary::Add)
    }

    /// Combines the axes of `windows` that follow the first `rank`.
    fn pool(&mut self, name: &str, windows: Value, rank: usize, out: &Item) -> Result<Value> {
        let (function, binary) = match name {
            "sum" => ("add", Binary::Add),
            "max" => ("max", Binary::Max),
            "min" => ("min", Binary::Min),
            _ => return unknown(),
        };
        let (dtype, axes) =
            (self.element_type(out)?, Vec::from_iter(rank..self.graph.rank(windows)));
        let windows = self.graph.cast(windows, dtype)?;
        let pooled = self.reduce_by(function, windows, &axes)?;
        self.accumulate(out, pooled, binary)
    }
}
