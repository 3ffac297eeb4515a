//! Matrix products and Einstein summation, as contractions.

use std::collections::BTreeMap;

use crate::{Coordinate, Error, Graph, Result, Size, Value, ensure};

/// The name of an axis. Those of an ellipsis sort first, and count back from its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(isize),
    Letter(char),
}

/// A tensor with a distinct label for each axis.
struct Labelled {
    value: Value,
    labels: Vec<Label>,
}

impl Graph {
    /// NumPy's `matmul`. With a matrix on the right, all leading axes on the left are rows.
    pub fn matmul(&mut self, left: Value, right: Value) -> Result<Value> {
        let [first, second] = [left, right].map(|value| self.node(value).shape.clone());
        if first.is_empty() || second.len() <= 2 {
            return self.contract(left, right, 0, 1);
        }
        let (left_batch, rows) = first.split_at(first.len().saturating_sub(2));
        let (right_batch, columns) = second.split_at(second.len() - 2);
        let batch = self.broadcast_shapes(left_batch, right_batch)?;
        let left = self.broadcast(left, &[&batch, rows].concat())?;
        let right = self.broadcast(right, &[&batch, columns].concat())?;
        self.contract(left, right, batch.len(), 1)
    }

    /// NumPy's `einsum`. Operands are contracted from left to right.
    pub fn einsum(&mut self, equation: &str, operands: &[Value]) -> Result<Value> {
        let ranks: Vec<usize> = operands.iter().map(|&operand| self.rank(operand)).collect();
        let (terms, output) = parse(equation, &ranks)
            .map_err(|error| error.within(format_args!("equation '{equation}'")))?;
        let mut lengths: BTreeMap<Label, Size> = BTreeMap::new();
        for (labels, &operand) in terms.iter().zip(operands) {
            for (label, length) in labels.iter().zip(&self.node(operand).shape.clone()) {
                let known = lengths.entry(*label).or_insert(Size::ONE);
                *known = self
                    .broadcast_shapes(std::slice::from_ref(known), std::slice::from_ref(length))?
                    .remove(0);
            }
        }
        let mut result = self.labelled(operands[0], &terms[0], &lengths)?;
        for position in 1..operands.len() {
            let next = self.labelled(operands[position], &terms[position], &lengths)?;
            let later = [&output[..], &terms[position + 1..].concat()].concat();
            result = self.contract_labelled(result, next, &later)?;
        }
        self.arranged(&result, &output)
    }

    /// `x` with its repeated labels made diagonals, and its axes of length 1 broadcast.
    fn labelled(
        &mut self,
        x: Value,
        term: &[Label],
        lengths: &BTreeMap<Label, Size>,
    ) -> Result<Labelled> {
        let (mut labels, mut coordinates) = (Vec::new(), Vec::new());
        for (label, length) in term.iter().zip(&self.node(x).shape.clone()) {
            let axis = labels.iter().position(|own| own == label).unwrap_or(labels.len());
            labels.extend((axis == labels.len()).then_some(label));
            let follows = !length.is(1) && self.guards.equal(length, &lengths[label]);
            coordinates.push(if follows { Coordinate::axis(axis) } else { Coordinate::at(0) });
        }
        let shape: Vec<Size> = labels.iter().map(|label| lengths[label].clone()).collect();
        Ok(Labelled { value: self.view(x, coordinates, &shape)?, labels })
    }

    fn contract_labelled(
        &mut self,
        left: Labelled,
        right: Labelled,
        later: &[Label],
    ) -> Result<Labelled> {
        let select = |from: &Labelled, other: &Labelled, shared: bool, kept: bool| -> Vec<Label> {
            let fits = |label: &Label| {
                other.labels.contains(label) == shared && later.contains(label) == kept
            };
            from.labels.iter().copied().filter(fits).collect()
        };
        let (batch, depth) =
            (select(&left, &right, true, true), select(&left, &right, true, false));
        let (rows, columns) =
            (select(&left, &right, false, true), select(&right, &left, false, true));
        let left = self.arranged(&left, &[&batch[..], &rows, &depth].concat())?;
        let right = self.arranged(&right, &[&batch[..], &depth, &columns].concat())?;
        let value = self.contract(left, right, batch.len(), depth.len())?;
        Ok(Labelled { value, labels: [batch, rows, columns].concat() })
    }

    /// `x` summed over the labels that are not `wanted`, with the others in that order.
    fn arranged(&mut self, x: &Labelled, wanted: &[Label]) -> Result<Value> {
        let place = |label| wanted.iter().position(|own| own == label);
        let summed = (0..x.labels.len()).filter(|&axis| place(&x.labels[axis]).is_none());
        let sum = self.sum(x.value, &Vec::from_iter(summed))?;
        self.place(sum, &Vec::from_iter(x.labels.iter().filter_map(place)), wanted.len())
    }
}

/// The labels of each operand, and of the result.
fn parse(equation: &str, ranks: &[usize]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let equation: String = equation.split_whitespace().collect();
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(i, o)| (i, Some(o)));
    let terms: Vec<&str> = inputs.split(',').collect();
    ensure!(
        terms.len() == ranks.len(),
        "it has {} terms for {} operands",
        terms.len(),
        ranks.len()
    );
    let (mut labelled, mut widest) = (Vec::new(), 0);
    for (term, &rank) in terms.iter().zip(ranks) {
        let hidden = rank.saturating_sub(term.replacen("...", "", 1).len());
        let labels = parse_term(term, hidden)?;
        ensure!(labels.len() == rank, "'{term}' does not fit a tensor of rank {rank}");
        widest = widest.max(hidden);
        labelled.push(labels);
    }
    let mut counts = BTreeMap::new();
    labelled.iter().flatten().for_each(|&label| *counts.entry(label).or_insert(0) += 1);
    let implied =
        counts.iter().filter(|&(label, &count)| count == 1 || matches!(label, Label::Ellipsis(_)));
    let output = match output {
        Some(term) => parse_term(term, widest)?,
        None => implied.map(|(&label, _)| label).collect(),
    };
    let valid = output.iter().all(|label| counts.remove(label).is_some());
    ensure!(valid, "each label of the result must appear once there, and in an operand");
    Ok((labelled, output))
}

fn parse_term(term: &str, hidden: usize) -> Result<Vec<Label>> {
    let letter = |letter: char| match letter {
        'a'..='z' | 'A'..='Z' => Ok(Label::Letter(letter)),
        _ => Err(Error::invalid(format!("'{letter}' is not a label"))),
    };
    let (head, tail, hidden) =
        term.split_once("...").map_or((term, "", 0), |(h, t)| (h, t, hidden));
    let ellipsis = (-(hidden as isize)..0).map(|place| Ok(Label::Ellipsis(place)));
    head.chars().map(letter).chain(ellipsis).chain(tail.chars().map(letter)).collect()
}
