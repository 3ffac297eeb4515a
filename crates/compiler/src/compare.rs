//! How near a result must be to the expected one.

use seamweld_graph::{DType, Tensor};

/// The relative error allowed of a computation whose narrowest type is `dtype`.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 4e-2,
        DType::F16 => 5e-3,
        DType::F32 => 1e-4,
        _ => 1e-10,
    }
}

/// The norm of the difference over the norm if that is within `tolerance`, or else what differs. Integers, NaNs and
/// infinities must match exactly.
pub fn compare(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Result<f64, String> {
    /// Masks are filled with numbers this large, which would hide every error beside them.
    const MASK: f64 = 1e30;
    let describe = |index: usize| {
        format!(
            "element {index} of {expected:?} is {}, not {}",
            actual.get(index),
            expected.get(index)
        )
    };
    let (mut difference, mut norm, mut worst) = (0_f64, 0_f64, (0.0, 0));
    for (index, (ours, theirs)) in actual.iter().zip(expected.iter()).enumerate() {
        let (found, wanted) = (ours.to_f64(), theirs.to_f64());
        let is_number = ours.dtype.is_float() && found.is_finite() && wanted.is_finite();
        if is_number && (found != wanted || wanted.abs() < MASK) {
            difference = difference.hypot(found - wanted);
            norm = norm.hypot(wanted);
            if (found - wanted).abs() > worst.0 {
                worst = ((found - wanted).abs(), index);
            }
        } else if ours != theirs && !(found.is_nan() && wanted.is_nan()) {
            return Err(describe(index));
        }
    }
    match if difference == 0.0 { 0.0 } else { difference / norm } {
        error if error <= tolerance => Ok(error),
        error => Err(format!(
            "the relative error is {error:.1e}, over {tolerance:.0e}, and {}",
            describe(worst.1)
        )),
    }
}
