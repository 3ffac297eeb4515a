//! The operators that ONNX Runtime's optimisers and quantisers write, most of them in the domain `com.microsoft`.

pub(super) mod attention;
pub(super) mod fused;
pub(super) mod quantized;
