//! Operations that only move elements.

use seamweld_graph::{Combiner, Comparison, Coordinate, DType, Literal, Pick};

use super::{Operand, Writer, element, is_unsigned, list, typed};

/// Which axes of `long` make each axis of `short`, if whole axes do.
fn groups(long: &[i64], short: &[i64]) -> Option<String> {
    let (mut groups, mut next) = (Vec::new(), 0);
    for (index, length) in short.iter().enumerate() {
        let (first, mut count) = (next, *long.get(next)?);
        next += 1;
        while count != *length || index + 1 == short.len() && next < long.len() {
            count *= long.get(next)?;
            next += 1;
        }
        groups.push(format!("[{}]", list(first..next)));
    }
    Some(list(groups))
}

fn map(rank: usize, results: impl IntoIterator<Item = String>) -> String {
    format!(
        "affine_map<({}) -> ({})>",
        list((0..rank).map(|axis| format!("d{axis}"))),
        list(results)
    )
}

fn identity(rank: usize) -> String {
    map(rank, (0..rank).map(|axis| format!("d{axis}")))
}

impl Writer<'_> {
    pub(super) fn reshape(&mut self, x: Operand, shape: &[i64]) -> Operand {
        // The vendor's compiler stumbles over chains of reshapes.
        let source = self
            .reshaped
            .get(&x.name)
            .map_or(x.clone(), |first| Operand { dtype: x.dtype, ..first.clone() });
        let result = self.regroup(source.clone(), shape);
        self.reshaped.insert(result.name.clone(), source);
        result
    }

    fn regroup(&mut self, x: Operand, shape: &[i64]) -> Operand {
        let (old, name) = (x.lengths(), &x.name);
        if old == shape {
            x
        } else if let Some(groups) = groups(old, shape) {
            self.define(x.dtype, shape, |own| {
                format!("tensor.collapse_shape {name} [{groups}] : {x} into {own}")
            })
        } else if let Some(groups) = groups(shape, old) {
            let lengths = list(shape);
            self.define(x.dtype, shape, |own| format!("tensor.expand_shape {name} [{groups}] output_shape [{lengths}] : {x} into {own}"))
        } else {
            let flat = self.regroup(x, &[shape.iter().product()]);
            self.regroup(flat, shape)
        }
    }

    /// A slice, a transposition and a broadcast, unless the view reverses an axis or takes windows.
    pub(super) fn view(
        &mut self,
        mut x: Operand,
        coordinates: &[Coordinate],
        shape: &[i64],
    ) -> Operand {
        let long = |own: &Coordinate| {
            Vec::from_iter(own.terms.iter().copied().filter(|term| shape[term.0] != 1))
        };
        let terms = Vec::from_iter(coordinates.iter().map(long));
        let starts =
            Vec::from_iter(coordinates.iter().map(|own| own.offset.evaluate(self.symbols)));
        let used = Vec::from_iter(terms.iter().flatten().map(|term| term.0));
        let kept = Vec::from_iter((0..shape.len()).filter(|axis| used.contains(axis)));
        if kept.len() < used.len() || !terms.iter().all(|own| matches!(own[..], [] | [(_, 1..)])) {
            let sum = |(start, terms): (&i64, &Vec<(usize, i64)>)| {
                terms.iter().fold(start.to_string(), |sum, (axis, step)| {
                    format!("{sum} + d{axis} * {step}")
                })
            };
            let read = map(shape.len(), starts.iter().zip(&terms).map(sum));
            return self.generic(&[x.clone()], vec![read], x, shape, "linalg.yield %in0");
        }
        let (lengths, steps): (Vec<_>, Vec<_>) = terms
            .iter()
            .map(|own| own.first().map_or((1, 1), |term| (shape[term.0], term.1)))
            .unzip();
        if lengths != x.lengths() {
            let [starts, sizes, steps] = [&starts, &lengths, &steps].map(list);
            x = self.define(x.dtype, &lengths, |own| {
                format!(
                    "tensor.extract_slice {}[{starts}] [{sizes}] [{steps}] : {x} to {own}",
                    x.name
                )
            });
        }
        let lengths = |axes: &[usize]| Vec::from_iter(axes.iter().map(|axis| shape[*axis]));
        let is_broadcast = (0..shape.len()).any(|axis| shape[axis] != 1 && !kept.contains(&axis));
        if used != kept || is_broadcast {
            x = self.reshape(x, &lengths(&used));
        }
        if used != kept {
            let order = kept.iter().filter_map(|axis| used.iter().position(|own| own == axis));
            x = self.rearranged("transpose", x, &lengths(&kept), "permutation", list(order));
        }
        if !is_broadcast {
            return self.reshape(x, shape);
        }
        self.rearranged(
            "broadcast",
            x,
            shape,
            "dimensions",
            list((0..shape.len()).filter(|axis| !kept.contains(axis))),
        )
    }

    fn rearranged(
        &mut self,
        name: &str,
        x: Operand,
        shape: &[i64],
        keyword: &str,
        axes: String,
    ) -> Operand {
        let (dtype, out) = (x.dtype, self.empty(x.dtype, shape));
        self.define(dtype, shape, |_| {
            format!(
                "linalg.{name} ins({}) outs({}) {keyword} = [{axes}]",
                typed(&[x]),
                typed(&[out])
            )
        })
    }

    /// A parallel `linalg.generic` with the elements of `like`. `body` ends in its yield, less the type.
    fn generic(
        &mut self,
        inputs: &[Operand],
        mut maps: Vec<String>,
        like: Operand,
        shape: &[i64],
        body: &str,
    ) -> Operand {
        let (out, own_type) = (self.empty(like.dtype, shape), element(like.dtype));
        maps.push(identity(shape.len()));
        let arguments = inputs
            .iter()
            .enumerate()
            .map(|(index, own)| format!("%in{index}: {}, ", element(own.dtype)));
        let (arguments, maps, loops) =
            (String::from_iter(arguments), list(maps), list(shape.iter().map(|_| "\"parallel\"")));
        let inputs =
            if inputs.is_empty() { String::new() } else { format!("ins({}) ", typed(inputs)) };
        self.is_one_kernel = false;
        self.define(like.dtype, shape, |own| {
            format!(
                "linalg.generic {{indexing_maps = [{maps}], iterator_types = [{loops}]}} {inputs}outs({}) {{\n    \
                 ^bb0({arguments}%out: {own_type}):\n      {body} : {own_type}\n    }} -> {own}",
                typed(&[out])
            )
        })
    }

    /// The vendor's compiler schedules no gather, so one along a single axis sums the elements that match.
    fn matching(
        &mut self,
        source: Operand,
        index: Operand,
        picks: &[Pick],
        whole_shape: &[i64],
    ) -> Operand {
        let axis =
            picks.iter().position(|pick| matches!(pick, Pick::Index(_))).expect("it has one index");
        let (length, dtype) = (source.lengths()[axis], source.dtype);
        let long = Vec::from_iter((0..whole_shape.len()).filter(|own| whole_shape[*own] != 1));
        let shape = &Vec::from_iter(long.iter().map(|own| whole_shape[*own]))[..];
        let index = self.reshape(index, shape);
        let index = self.cast(index, DType::I32);
        let [zero, whole] =
            [0, length].map(|number| self.scalar(Literal::from_i64(DType::I32, number)));
        let (is_negative, raised) = (
            self.compare(Comparison::Less, &[index.clone(), zero]),
            self.elementwise("linalg", "add", &[index.clone(), whole]),
        );
        let index = self.named("hfusion.select", &[is_negative, raised, index], DType::I32, shape);
        // The summed axis goes where the source has it, so that nothing is transposed.
        let followed = |pick: &Pick| long.iter().position(|own| *pick == Pick::Axis(*own));
        let place = picks[axis..].iter().filter_map(followed).min().unwrap_or(shape.len());
        let (wide, moved) =
            ([&shape[..place], &[length], &shape[place..]].concat(), |own: usize| {
                Coordinate::axis(own + usize::from(own >= place))
            });
        let along = |pick: &Pick| {
            if let Pick::Index(_) = pick {
                Coordinate::axis(place)
            } else {
                followed(pick).map_or(Coordinate::at(0), moved)
            }
        };
        let source = self.view(source, &Vec::from_iter(picks.iter().map(along)), &wide);
        let positions = self.iota(DType::I32, length);
        let sides = [
            self.view(index, &Vec::from_iter((0..shape.len()).map(moved)), &wide),
            self.view(positions, &[Coordinate::axis(place)], &wide),
        ];
        let operands = [
            self.compare(Comparison::Equal, &sides),
            source,
            self.scalar(Literal::from_i64(dtype, 0)),
        ];
        let terms = self.named("hfusion.select", &operands, dtype, &wide);
        let sums = self.reduce(terms, Combiner::Sum, &[place], shape);
        self.reshape(sums, whole_shape)
    }

    pub(super) fn iota(&mut self, dtype: DType, length: i64) -> Operand {
        let [start, step] = [0, 1].map(|number| self.scalar_of("index", &number.to_string()));
        let out = typed(&[self.empty(dtype, &[length])]);
        self.define(dtype, &[length], |own| {
            format!("hfusion.arange offset[{start}] strides[{step}] outs({out}) -> {own}")
        })
    }

    pub(super) fn gather(
        &mut self,
        operands: &[Operand],
        picks: &[Pick],
        shape: &[i64],
    ) -> Operand {
        if let ([source, index], 1) =
            (operands, picks.iter().filter(|pick| matches!(pick, Pick::Index(_))).count())
        {
            return self.matching(source.clone(), index.clone(), picks, shape);
        }
        let (source, indices, mut lines) = (&operands[0], &operands[1..], Vec::new());
        for (axis, (pick, length)) in picks.iter().zip(source.lengths()).enumerate() {
            match *pick {
                Pick::Axis(own) => lines.push(format!("%at{axis} = linalg.index {own} : index")),
                Pick::Index(index) => {
                    let dtype = indices[index].dtype;
                    let cast = if is_unsigned(dtype) { "index_castui" } else { "index_cast" };
                    lines.push(format!(
                        "%given{axis} = arith.{cast} %in{index} : {} to index",
                        element(dtype)
                    ));
                    // A negative index counts from the end.
                    lines.push(format!("%at{axis} = affine.apply affine_map<(d0) -> (d0 mod {length})>(%given{axis})"));
                }
            }
        }
        let at = list((0..picks.len()).map(|axis| format!("%at{axis}")));
        lines.push(format!("%element = tensor.extract {}[{at}] : {source}", source.name));
        lines.push("linalg.yield %element".to_owned());
        self.generic(
            indices,
            vec![identity(shape.len()); indices.len()],
            source.clone(),
            shape,
            &lines.join("\n      "),
        )
    }

    pub(super) fn pad(
        &mut self,
        x: Operand,
        before: &[i64],
        fill: Literal,
        shape: &[i64],
    ) -> Operand {
        let after =
            list((0..shape.len()).map(|axis| shape[axis] - before[axis] - x.lengths()[axis]));
        let (fill, arguments) = (
            typed(&[self.scalar(fill)]),
            list((0..shape.len()).map(|axis| format!("%at{axis}: index"))),
        );
        self.define(x.dtype, shape, |own| {
            format!(
                "tensor.pad {} low[{}] high[{after}] {{\n    ^bb0({arguments}):\n      tensor.yield {fill}\n    }} : {x} to {own}",
                x.name,
                list(before)
            )
        })
    }
}
