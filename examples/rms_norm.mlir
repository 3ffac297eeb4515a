// RMS normalisation of any number of rows, in linalg and HFusion.
func.func @rms_norm(%x: tensor<?x256xf32>, %weight: tensor<256xf32>) -> tensor<?x256xf32>
    attributes {hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %width = arith.constant 256.0 : f32
  %epsilon = arith.constant 1.0e-6 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x256xf32>
  %wide = tensor.empty(%rows) : tensor<?x256xf32>
  %thin = tensor.empty(%rows) : tensor<?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%thin : tensor<?xf32>) -> tensor<?xf32>
  %squares = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>}
      ins(%x, %x : tensor<?x256xf32>, tensor<?x256xf32>) outs(%wide : tensor<?x256xf32>) -> tensor<?x256xf32>
  %sums = linalg.reduce { arith.addf } ins(%squares : tensor<?x256xf32>) outs(%zeros : tensor<?xf32>) dimensions = [1]
  %means = linalg.elemwise_binary {fun = #linalg.binary_fn<div>}
      ins(%sums, %width : tensor<?xf32>, f32) outs(%thin : tensor<?xf32>) -> tensor<?xf32>
  %raised = linalg.elemwise_binary {fun = #linalg.binary_fn<add>}
      ins(%means, %epsilon : tensor<?xf32>, f32) outs(%thin : tensor<?xf32>) -> tensor<?xf32>
  %scales = hfusion.elemwise_unary {fun = #hfusion.unary_fn<rsqrt>}
      ins(%raised : tensor<?xf32>) outs(%thin : tensor<?xf32>) -> tensor<?xf32>
  %down = linalg.broadcast ins(%scales : tensor<?xf32>) outs(%wide : tensor<?x256xf32>) dimensions = [1]
  %across = linalg.broadcast ins(%weight : tensor<256xf32>) outs(%wide : tensor<?x256xf32>) dimensions = [0]
  %normal = arith.mulf %x, %down : tensor<?x256xf32>
  %result = arith.mulf %normal, %across : tensor<?x256xf32>
  return %result : tensor<?x256xf32>
}
