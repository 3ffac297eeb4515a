//! Activations, norms and products that an optimiser has fused. They are taken apart, and fuse again.

use seamweld_graph::{
    Combiner, DType, Elementwise, Error, Formula, Function, Result, Unary, Value, ensure,
};

use crate::call::Call;
use crate::operators::normalize::rms_norm;
use crate::operators::window::{convolution, windowed};
use crate::operators::{Operator, linear, one, several};

const CONVOLUTION: &str = windowed!(
    "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid|Clip activation_params dilations group"
);
const GEMM: &str = "activation=Relu|Tanh|Sigmoid|LeakyRelu|HardSigmoid activation_alpha activation_beta \
    alpha beta transA transB";

pub(crate) const OPERATORS: &[Operator] = &[
    one("SimplifiedLayerNormalization", 2, "axis epsilon stash_type", rms_norm),
    one("com.microsoft.BiasGelu", 2, "", |call| activate_sum(call, Function::Gelu)),
    several("com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type", embed),
    one("com.microsoft.FastGelu", 2, "", |call| activate_sum(call, Function::GeluTanh)),
    one("com.microsoft.FusedConv", 4, CONVOLUTION, fused_convolution),
    one("com.microsoft.FusedGemm", 3, GEMM, fused_gemm),
    one(
        "com.microsoft.FusedMatMul",
        2,
        "alpha transA transB transBatchA=0 transBatchB=0",
        fused_matmul,
    ),
    one("com.microsoft.Gelu", 1, "", |call| activate_sum(call, Function::Gelu)),
    one("com.microsoft.QuickGelu", 1, "alpha", |call| {
        activate_sum(call, Function::Swish { alpha: call.float("alpha", 1.702)? })
    }),
    several("com.microsoft.SkipLayerNormalization", 5, "epsilon", |call| skip_norm(call, true)),
    several("com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon", |call| {
        skip_norm(call, false)
    }),
];

/// The sum of `first` and of those of these inputs that are given.
pub(super) fn plus(
    call: &mut Call,
    first: impl Into<Formula>,
    positions: &[usize],
) -> Result<Value> {
    let add = |sum: Formula, position: &usize| {
        Ok(call.optional(*position)?.into_iter().fold(sum, |sum, term| sum + term))
    };
    let sum: Result<Formula> = positions.iter().try_fold(first.into(), add);
    call.build(sum?)
}

fn activate_sum(call: &mut Call, function: Function) -> Result<Value> {
    plus(call, call.operand(0)?, &[1]).and_then(|sum| call.apply(function, sum))
}

/// The norm of a sum, its two statistics, and the sum.
fn skip_norm(call: &mut Call, is_centred: bool) -> Result<Vec<Value>> {
    let ([x, _, scale], epsilon) = (call.operands()?, call.float("epsilon", 1e-12)?);
    let sum = plus(call, x, &[1, 3 + usize::from(is_centred)])?;
    ensure!(call.rank(sum) > 0, "the input must have an axis");
    let (axes, dtype) = ([call.rank(sum) - 1], call.dtype(sum));
    let (result, mean, spread) = if is_centred {
        let (normalized, bias) = (call.normalize(sum, &axes, epsilon)?, call.optional(3)?);
        (
            call.affine(normalized.value, Some(scale), bias, dtype)?,
            normalized.mean.into(),
            normalized.inverse_deviation.into(),
        )
    } else {
        let square = call.widen(sum).and_then(|wide| call.mean(wide * wide, &axes))?;
        (
            call.rms_norm(sum, &axes, Some(scale), epsilon)?,
            square.less(0).cast(DType::F32),
            1.0 / (square + epsilon).sqrt(),
        )
    };
    let [mean, spread] = [mean, spread].map(|own: Formula| {
        call.build(own.cast(DType::F32)).and_then(|own| call.unsqueeze(own, &axes))
    });
    Ok(vec![result, mean?, spread?, sum])
}

/// The normalised embeddings, each sequence's length, and the embeddings' sum.
fn embed(call: &mut Call) -> Result<Vec<Value>> {
    let (ids, epsilon) = (call.operand(0)?, call.float("epsilon", 1e-12)?);
    let counted = call.length(ids, 1).and_then(|length| call.iota(length))?;
    let mut sum = Formula::from(call.operand(2).and_then(|words| call.take(words, 0, ids))?);
    for (table, indices) in [(3, call.optional(8)?.or(Some(counted))), (4, call.optional(1)?)] {
        if let Some((table, indices)) = call.optional(table)?.zip(indices) {
            sum = sum + call.take(table, 0, indices)?;
        }
    }
    let (sum, scale, bias) = (call.build(sum)?, call.operand(5)?, call.optional(6)?);
    let is_token = call.optional(7)?.map_or(ids.less(ids), |mask| mask.equals(1));
    let lengths = call
        .build(is_token.cast(DType::I32))
        .and_then(|ones| call.reduce(ones, Combiner::Sum, &[1]))?;
    Ok(vec![call.layer_norm(sum, &[2], Some(scale), bias, epsilon)?, lengths, sum])
}

fn fused_matmul(call: &mut Call) -> Result<Value> {
    let (left, right) =
        (linear::transposed_if(call, 0, "transA")?, linear::transposed_if(call, 1, "transB")?);
    let product = call.matmul(left, right)? * call.float("alpha", 1.0)?;
    call.build(product)
}

fn fused_gemm(call: &mut Call) -> Result<Value> {
    let parameters = [call.float("activation_alpha", 0.01)?, call.float("activation_beta", 0.5)?];
    linear::gemm(call).and_then(|x| activate(call, x, &parameters))
}

fn fused_convolution(call: &mut Call) -> Result<Value> {
    let parameters = Vec::from_iter(
        call.floats("activation_params")?.unwrap_or_default().iter().copied().map(f64::from),
    );
    let sum =
        convolution(call, call.operands()?, call.optional(2)?).and_then(|x| plus(call, x, &[3]))?;
    activate(call, sum, &parameters)
}

fn activate(call: &mut Call, x: Value, parameters: &[f64]) -> Result<Value> {
    match (call.text("activation")?, parameters) {
        (None, _) => Ok(x),
        (Some("Relu"), _) => call.apply(Function::Relu, x),
        (Some("Tanh"), _) => call.unary(Unary::Tanh, x),
        (Some("Sigmoid"), _) => call.unary(Unary::Sigmoid, x),
        (Some("LeakyRelu"), &[slope, ..]) => call.apply(Function::LeakyRelu { slope }, x),
        (Some("HardSigmoid"), &[slope, offset]) => {
            call.apply(Function::HardSigmoid { slope, offset }, x)
        }
        (Some("Clip"), &[low, high]) => call.build(x.maximum(low).minimum(high)),
        (Some(name), _) => Err(Error::invalid(format!("{name} lacks its parameters"))),
    }
}
