//! Factorisations and inverses of [tiny](super::tiny) square matrices.

use seamweld_kernel::{Builder, DType, Kernel, Target};

use super::reduce::{keep_higher, rank};
use super::tiny::Grid;
use super::{Beside, Lanes, Place, Recipe, buffer, require_any, write};
use crate::Element;

/// What is done to the matrix. Cholesky's factor is in the lower triangle.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Job {
    /// It ends with a fault at the first pivot that is not positive.
    Cholesky,
    InvertCholesky,
    /// The integers take the pivots, counted from 1.
    Lu,
    /// The integers say where each column of the factors' inverse goes.
    InvertLu,
}

/// Buffers: the matrix, and an integer for each row. Arguments: the steps of the [`Grid`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Square {
    pub job: Job,
    pub element: Element,
    pub order: u8,
}

/// The elements, by rows.
type Rows = Vec<Vec<Lanes>>;

impl Recipe for Square {
    fn write(self, target: Target) -> Kernel {
        write(Builder::for_target(4, target), || {
            let (grid, integers, order) =
                (Grid::new(self.element), buffer(Element::I32), usize::from(self.order));
            let width = |row: usize| {
                if matches!(self.job, Job::Lu | Job::InvertLu) { order } else { row + 1 }
            };
            let row =
                |row: usize| (0..width(row)).map(|column| grid.at(row, column).splat()).collect();
            let a = (0..order).map(row).collect();
            let result = match self.job {
                Job::Cholesky => return cholesky(a, grid),
                Job::InvertCholesky => square_of_lower(&inverse_of_lower(&a)),
                Job::Lu => eliminate(a, integers),
                Job::InvertLu => inverse_of_factors(&a),
            };
            let place = |column: usize| {
                if self.job == Job::InvertLu { integers.at(column).int() } else { column.into() }
            };
            let places: Vec<_> = (0..order).map(place).collect();
            for (row, elements) in result.into_iter().enumerate() {
                places
                    .iter()
                    .zip(elements)
                    .for_each(|(&column, x)| grid.at(row, column).store_one(x));
            }
        })
    }
}

/// The rest is updated by columns that are not scaled yet, so that no step waits for a square root.
fn cholesky(mut a: Rows, grid: Grid) {
    for step in 0..a.len() {
        let pivot = a[step][step].re();
        require_any(pivot.greater(0.0), step.into());
        grid.at(step, step).store_one(pivot.sqrt().widened(a[step][step]));
        let below: Vec<_> = a[step + 1..].iter().map(|row| row[step]).collect();
        for (row, elements) in a.iter_mut().enumerate().skip(step + 1) {
            let own = elements[step];
            for (x, mirrored) in elements[step + 1..].iter_mut().zip(&below) {
                *x = x.sub_product(mirrored.conj(), own / pivot);
            }
            grid.at(row, step).store_one(own / pivot.sqrt());
        }
    }
}

/// A zero pivot has only zeros below it, which are left.
fn eliminate(mut a: Rows, pivots: Place) -> Rows {
    for step in 0..a.len() {
        let highest = rank(a[step][step], false);
        let mut best = [highest, (step as i64).beside(highest)];
        for (row, elements) in a.iter().enumerate().skip(step + 1) {
            keep_higher(&mut best, rank(elements[step], false), (row as i64).beside(highest));
        }
        pivots.at(step).store_one(Lanes::splat(DType::I32, best[1].first() + 1));
        let falling = a[step].clone();
        for row in step + 1..a.len() {
            let is_chosen = best[1].equal(row as i64);
            for (column, &falling) in falling.iter().enumerate() {
                a[step][column] = is_chosen.select(a[row][column], a[step][column]);
                a[row][column] = is_chosen.select(falling, a[row][column]);
            }
        }
        let (done, rest) = a.split_at_mut(step + 1);
        for row in rest {
            row[step] = row[step] / done[step][step].or_one();
            for column in step + 1..row.len() {
                row[column] = row[column].sub_product(done[step][column], row[step]);
            }
        }
    }
    a
}

fn inverse_of_lower(l: &Rows) -> Rows {
    let mut inverse = Rows::new();
    for (row, own) in l.iter().enumerate() {
        let diagonal = own[row].recip();
        let entry = |column: usize| {
            let add = |sum, step: usize| inverse[step][column].mul_add(own[step], sum);
            (column + 1..row).fold(inverse[column][column] * own[column], add) * -diagonal
        };
        inverse.push((0..row).map(entry).chain([diagonal]).collect());
    }
    inverse
}

/// The lower triangle of `lᴴ l`.
fn square_of_lower(l: &Rows) -> Rows {
    let entry = |row: usize, column: usize| {
        let add = |sum, line: &Vec<Lanes>| line[column].mul_add(line[row].conj(), sum);
        let sum = l[row + 1..].iter().fold(l[row][column] * l[row][row].conj(), add);
        if row == column { sum.re().widened(sum) } else { sum }
    };
    (0..l.len()).map(|row| (0..=row).map(|column| entry(row, column)).collect()).collect()
}

/// Solves `x l = u⁻¹`.
fn inverse_of_factors(a: &Rows) -> Rows {
    let order = a.len();
    let turned = inverse_of_lower(
        &(0..order).map(|column| a[..=column].iter().map(|row| row[column]).collect()).collect(),
    );
    let solve = |row: usize| {
        let zero = a[0][0].like(0.0.beside(a[0][0]).vector);
        let mut x: Vec<_> =
            turned.iter().map(|column| column.get(row).copied().unwrap_or(zero)).collect();
        for (step, column) in
            (0..order).rev().flat_map(|step| (0..step).map(move |column| (step, column)))
        {
            x[column] = x[column].sub_product(x[step], a[step][column]);
        }
        x
    };
    (0..order).map(solve).collect()
}
