#rows = affine_map<(m, n, k) -> (m, k)>
#columns = affine_map<(m, n, k) -> (k, n)>
#result = affine_map<(m, n, k) -> (m, n)>
!matrix = tensor<?x?xf32>
func.func private @product(%a: !matrix, %b: !matrix, %c: !matrix) -> !matrix
    attributes {hacc.function_kind = #hacc.function_kind<DEVICE>} {
  %0 = linalg.generic {indexing_maps = [#rows, #columns, #result], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : !matrix, !matrix) outs(%c : !matrix) attrs = {some.note = [1, "two", {three}]} {
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %p = arith.mulf %x, %y fastmath<none> : f32
    %s = arith.addf %sum, %p : f32
    linalg.yield %s : f32
  } -> !matrix loc(#place)
  return %0 : !matrix
}
func.func @host(%a: !matrix, %b: !matrix, %c: !matrix) -> !matrix attributes {hacc.function_kind = #hacc.function_kind<HOST>} {
  %0 = call @product(%a, %b, %c) : (!matrix, !matrix, !matrix) -> !matrix
  %1 = math.tanh %0 : !matrix
  return %1 : !matrix
}
#place = loc("model.py":12:3)

// -----

"builtin.module"() ({
  "func.func"() <{function_type = (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xi1>), sym_name = "generic_syntax"}> ({
  ^bb0(%x: tensor<2x3xf32>):
    %0 = "arith.constant"() <{value = dense<[[1.0, 2.0, 3.0], [-4.0, 5.0e-1, 0x7F800000]]> : tensor<2x3xf32>}> : () -> tensor<2x3xf32>
    %1 = "arith.constant"() <{value = dense_resource<weights> : tensor<2x3xf32>}> : () -> tensor<2x3xf32>
    %2 = "arith.addf"(%x, %1) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32> loc(unknown)
    %3 = "arith.cmpf"(%x, %0) <{predicate = 4 : i64}> : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xi1>
    "func.return"(%2, %3) : (tensor<2x3xf32>, tensor<2x3xi1>) -> ()
  }) : () -> ()
}) : () -> ()
{-# dialect_resources: { builtin: { weights: "0x04000000000000000000803F0000004000004040000080400000A040" } } #-}

// -----

func.func @movement(%x: tensor<4x6xf32>) -> (tensor<2x3xf32>, tensor<4x6xf32>, tensor<5x8xf32>, tensor<12x4xf32>, tensor<4x3xf32>) {
  %half = arith.constant 0.5 : f32
  %slice = tensor.extract_slice %x[1, 0] [2, 3] [1, 2] : tensor<4x6xf32> to tensor<2x3xf32>
  %inserted = tensor.insert_slice %slice into %x[0, 3] [2, 3] [1, 1] : tensor<2x3xf32> into tensor<4x6xf32>
  %padded = tensor.pad %x low[1, 0] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %half : f32
  } : tensor<4x6xf32> to tensor<5x8xf32>
  %room = tensor.empty() : tensor<6x4xf32>
  %turned = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%room : tensor<6x4xf32>) permutation = [1, 0]
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<4x6xf32> into tensor<24xf32>
  %folded = tensor.expand_shape %flat [[0, 1]] output_shape [6, 4] : tensor<24xf32> into tensor<6x4xf32>
  %both = tensor.concat dim(0) %turned, %folded : (tensor<6x4xf32>, tensor<6x4xf32>) -> tensor<12x4xf32>
  %odd = hfusion.deinterleave %x channel<1> : tensor<4x6xf32> -> tensor<4x3xf32>
  return %slice, %inserted, %padded, %both, %odd : tensor<2x3xf32>, tensor<4x6xf32>, tensor<5x8xf32>, tensor<12x4xf32>, tensor<4x3xf32>
}

// -----

func.func @rounding(%x: tensor<8xf32>) -> (tensor<8xi32>, tensor<8xi32>, tensor<8xi32>, tensor<8xf16>) {
  %whole = tensor.empty() : tensor<8xi32>
  %short = tensor.empty() : tensor<8xf16>
  %0 = hfusion.cast {round_mode = #hfusion.round_mode<rint>} ins(%x : tensor<8xf32>) outs(%whole : tensor<8xi32>) -> tensor<8xi32>
  %1 = hfusion.cast {round_mode = #hfusion.round_mode<round>} ins(%x : tensor<8xf32>) outs(%whole : tensor<8xi32>) -> tensor<8xi32>
  %2 = hfusion.cast {round_mode = #hfusion.round_mode<floor>} ins(%x : tensor<8xf32>) outs(%whole : tensor<8xi32>) -> tensor<8xi32>
  %3 = hfusion.cast {round_mode = #hfusion.round_mode<ceil>} ins(%x : tensor<8xf32>) outs(%short : tensor<8xf16>) -> tensor<8xf16>
  return %0, %1, %2, %3 : tensor<8xi32>, tensor<8xi32>, tensor<8xi32>, tensor<8xf16>
}

// -----

func.func @loops(%x: tensor<5xf32>, %trips: index, %is_negated: i1) -> tensor<5xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %sum = scf.for %trip = %c0 to %trips step %c1 iter_args(%so_far = %x) -> (tensor<5xf32>) {
    %number = arith.index_cast %trip : index to i32
    %real = arith.sitofp %number : i32 to f32
    %all = tensor.splat %real : tensor<5xf32>
    %next = arith.addf %so_far, %all : tensor<5xf32>
    scf.yield %next : tensor<5xf32>
  }
  %result = scf.if %is_negated -> (tensor<5xf32>) {
    %negated = arith.negf %sum : tensor<5xf32>
    scf.yield %negated : tensor<5xf32>
  } else {
    scf.yield %sum : tensor<5xf32>
  }
  return %result : tensor<5xf32>
}

// -----

func.func @into_empty(%x: tensor<?x7xf32>) -> (tensor<7xf32>, tensor<7xf32>, tensor<7xi32>) {
  %room = tensor.empty() : tensor<7xf32>
  %places = tensor.empty() : tensor<7xi32>
  %product = linalg.reduce ins(%x : tensor<?x7xf32>) outs(%room : tensor<7xf32>) dimensions = [0]
    (%in: f32, %init: f32) {
      %0 = arith.mulf %in, %init : f32
      linalg.yield %0 : f32
    }
  %best:2 = hfusion.reduce_with_index {tie_break_left = true} <min> ins(%x : tensor<?x7xf32>)
      outs(%room, %places : tensor<7xf32>, tensor<7xi32>) dimensions = [0] -> tensor<7xf32>, tensor<7xi32>
  return %product, %best#0, %best#1 : tensor<7xf32>, tensor<7xf32>, tensor<7xi32>
}

// -----

func.func @torch(%x: !torch.vtensor<[?,4],f32>, %y: !torch.vtensor<[?],f32>) -> (!torch.vtensor<[?],f32>, !torch.vtensor<[?,4],si32>) {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %int32 = torch.constant.int 3
  %two = torch.constant.float 2.000000e+00
  %axes = torch.prim.ListConstruct %one : (!torch.int) -> !torch.list<int>
  %rows = torch.aten.size.int %x, %zero : !torch.vtensor<[?,4],f32>, !torch.int -> !torch.int
  %shape = torch.prim.ListConstruct %rows : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.sigmoid %x : !torch.vtensor<[?,4],f32> -> !torch.vtensor<[?,4],f32>
  %1 = torch.aten.sum.dim_IntList %0, %axes, %false, %none : !torch.vtensor<[?,4],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[?],f32>
  %2 = torch.aten.broadcast_to %y, %shape : !torch.vtensor<[?],f32>, !torch.list<int> -> !torch.vtensor<[?],f32>
  %3 = torch.aten.sub.Tensor %1, %2, %two : !torch.vtensor<[?],f32>, !torch.vtensor<[?],f32>, !torch.float -> !torch.vtensor<[?],f32>
  %4 = torch.aten.to.dtype %x, %int32, %false, %false, %none : !torch.vtensor<[?,4],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[?,4],si32>
  return %3, %4 : !torch.vtensor<[?],f32>, !torch.vtensor<[?,4],si32>
}

// -----

func.func @windows(%x: tensor<1x2x7x8xf32>, %filter: tensor<3x2x3x2xf32>) -> (tensor<1x3x3x3xf32>, tensor<1x2x3x4xf32>) {
  %sums = tensor.empty() : tensor<1x3x3x3xf32>
  %greatest = tensor.empty() : tensor<1x2x3x4xf32>
  %window = tensor.empty() : tensor<2x2xf32>
  %0 = linalg.conv_2d_nchw_fchw {dilations = dense<[1, 3]> : vector<2xi64>, strides = dense<2> : vector<2xi64>}
      ins(%x, %filter : tensor<1x2x7x8xf32>, tensor<3x2x3x2xf32>) outs(%sums : tensor<1x3x3x3xf32>) -> tensor<1x3x3x3xf32>
  %1 = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
      ins(%x, %window : tensor<1x2x7x8xf32>, tensor<2x2xf32>) outs(%greatest : tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
  return %0, %1 : tensor<1x3x3x3xf32>, tensor<1x2x3x4xf32>
}

// -----

func.func @whole_buffers(%x: memref<?x?xf32>, %y: memref<?x?xf32>) {
  hivm.hir.vmul ins(%x, %y : memref<?x?xf32>, memref<?x?xf32>) outs(%y : memref<?x?xf32>)
  return
}

// -----

func.func @torch_layers(%x: !torch.vtensor<[2,4,5,5],f32>, %weights: !torch.vtensor<[2,2,3,3],f32>, %scale: !torch.vtensor<[2],f32>, %mean: !torch.vtensor<[2],f32>)
    -> (!torch.vtensor<[2,2,1,1],f32>, !torch.vtensor<[2,2,1,1],f32>, !torch.vtensor<[],f32>) {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %true = torch.constant.bool true
  %half = torch.constant.float 5.000000e-01
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %three = torch.constant.int 3
  %zeros = torch.prim.ListConstruct %zero, %zero : (!torch.int, !torch.int) -> !torch.list<int>
  %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !torch.list<int>
  %twos = torch.prim.ListConstruct %two, %two : (!torch.int, !torch.int) -> !torch.list<int>
  %axes = torch.prim.ListConstruct %two, %three : (!torch.int, !torch.int) -> !torch.list<int>
  %variance = torch.aten.exp %mean : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  %0 = torch.aten.conv2d %x, %weights, %none, %twos, %zeros, %ones, %two
      : !torch.vtensor<[2,4,5,5],f32>, !torch.vtensor<[2,2,3,3],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.int -> !torch.vtensor<[2,2,2,2],f32>
  %1 = torch.aten.batch_norm %0, %scale, %mean, %mean, %variance, %false, %half, %half, %false
      : !torch.vtensor<[2,2,2,2],f32>, !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>, !torch.vtensor<[2],f32>, !torch.bool, !torch.float, !torch.float, !torch.bool -> !torch.vtensor<[2,2,2,2],f32>
  %2 = torch.aten.adaptive_avg_pool2d %1, %ones : !torch.vtensor<[2,2,2,2],f32>, !torch.list<int> -> !torch.vtensor<[2,2,1,1],f32>
  %3 = torch.aten.var.dim %1, %axes, %true, %true : !torch.vtensor<[2,2,2,2],f32>, !torch.list<int>, !torch.bool, !torch.bool -> !torch.vtensor<[2,2,1,1],f32>
  %4 = torch.aten.std %1, %false : !torch.vtensor<[2,2,2,2],f32>, !torch.bool -> !torch.vtensor<[],f32>
  return %2, %3, %4 : !torch.vtensor<[2,2,1,1],f32>, !torch.vtensor<[2,2,1,1],f32>, !torch.vtensor<[],f32>
}

// -----

func.func @parallel_loops(%x: tensor<6x8xf32>) -> (tensor<6x8xf32>, f32) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %six = arith.constant 6 : index
  %start = arith.constant 0.5 : f32
  %empty = tensor.empty() : tensor<6x8xf32>
  %tiled = scf.forall (%row, %column) = (0, %zero) to (%six, 8) step (3, 4) shared_outs(%out = %empty) -> (tensor<6x8xf32>) {
    %tile = tensor.extract_slice %x[%row, %column] [3, 4] [1, 1] : tensor<6x8xf32> to tensor<3x4xf32>
    %grown = math.exp %tile : tensor<3x4xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %grown into %out[%row, %column] [3, 4] [1, 1] : tensor<3x4xf32> into tensor<6x8xf32>
    }
  }
  %patched = scf.forall (%row) in (2) shared_outs(%out = %tiled) -> (tensor<6x8xf32>) {
    %line = tensor.extract_slice %x[%row, 0] [1, 8] [1, 1] : tensor<6x8xf32> to tensor<8xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %line into %out[%row, 0] [1, 8] [1, 1] : tensor<8xf32> into tensor<6x8xf32>
    }
  } {mapping = [#gpu.block<x>]}
  %sum = scf.parallel (%row, %column) = (%zero, %one) to (%six, %six) step (%one, %two) init (%start) -> f32 {
    %element = tensor.extract %x[%row, %column] : tensor<6x8xf32>
    scf.reduce(%element : f32) {
    ^bb0(%a: f32, %b: f32):
      %both = arith.addf %a, %b : f32
      scf.reduce.return %both : f32
    }
  }
  return %patched, %sum : tensor<6x8xf32>, f32
}
