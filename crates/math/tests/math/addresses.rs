//! Where operands lie in memory chooses among the kernels' ways, and must not show in the results.

use seamweld_math::*;

use crate::support::*;

suite!(any_address, far_columns);

/// Loads and stores are aligned to the memory, which must not show in any bit of a result.
fn any_address<T: Field>(bench: &Bench) {
    if bench.device != Device::Cpu || bench.backend != "native" {
        return;
    }
    let (queue, number) = (&bench.queue, |x: f64| T::from_number(x.into()));
    for (length, spike) in pairs([514, 640, 1031], [0, 1, 17, 511, 512]) {
        let x = Dense::random::<T>(length, 1);
        let mut x: Vec<T> = x.elements.into_iter().map(T::from_number).collect();
        (x[spike], x[length - 1]) = (number(9.0), number(0.0));
        let results = |skipped: usize| {
            let mut memory =
                [&vec![number(f64::NAN); skipped], &x[..], &[number(f64::NAN)]].concat();
            let own = skipped..skipped + length;
            let y = &memory[own.clone()];
            assert_eq!([queue.iamax(y).unwrap(), queue.iamin(y).unwrap()], [spike, length - 1]);
            let sums = [
                queue.dot(y, &x[..]).unwrap().number(),
                queue.asum(y).unwrap().number(),
                queue.nrm2(y).unwrap().number(),
            ];
            queue.copy(&x[..], &mut memory[own.clone()]).unwrap();
            assert!(
                memory.iter().enumerate().all(|(at, y)| y.number().is_nan() != own.contains(&at))
            );
            sums
        };
        let first = results(0);
        (1..16).for_each(|skipped| assert_eq!(results(skipped), first));
    }
}

/// Columns a power of two apart are written in another order by whatever transposes.
fn far_columns<T: Field>(bench: &Bench) {
    let (queue, (one, _)) = (&bench.queue, scalar::<T>(1.0, 0.0));
    for (order, triangle) in pairs(bench.cases(0, &[19, 64, 75]), TRIANGLES) {
        let far = || bench.strided::<T>(&[Dense::nan(order, order)], [1, 256], 256 * order);
        let ([left, right], mut result) =
            ([(); 2].map(|()| Dense::random::<T>(order, order)), far());
        let [first, second] = [&left, &right].map(|x| bench.matrix::<T>(x, Order::RowMajor));
        queue.omatcopy(one, first.get(), result.get_mut()).unwrap();
        result.assert_is(&left, 0);
        let (half, mut result) = (&left * &right.t(), far());
        let stored = result.get_mut().symmetric(triangle);
        queue.syr2k(one, first.get(), second.get(), T::default(), stored).unwrap();
        result.assert_is(&(&half + &half.t()).only(triangle, f64::NAN), order);
    }
}
