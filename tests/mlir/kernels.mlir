// As the Ascend adapter leaves it: each instance sums up to 64 elements.
func.func @adapted(%lock: memref<?xi8>, %workspace: memref<?xi8>, %x: memref<?xf32>, %sums: memref<?xf32>, %count: i32,
    %wide: i32, %high: i32, %deep: i32, %id: i32, %id_y: i32, %id_z: i32)
    attributes {SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, global_kernel = "local", mix_mode = "aiv"} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %number = arith.index_cast %id : i32 to index
  %first = arith.muli %number, %c64 : index
  %end = arith.index_cast %count : i32 to index
  %rest = arith.subi %end, %first : index
  %some = arith.maxsi %rest, %c0 : index
  %length = arith.minsi %some, %c64 : index
  %view = memref.reinterpret_cast %x to offset: [%first], sizes: [64], strides: [1] : memref<?xf32> to memref<64xf32, strided<[1], offset: ?>>
  %local = memref.alloc() : memref<64xf32>
  %is_short = arith.cmpi slt, %length, %c64 : index
  scf.if %is_short {
    linalg.fill ins(%zero : f32) outs(%local : memref<64xf32>)
  }
  %from = memref.subview %view[0] [%length] [1] : memref<64xf32, strided<[1], offset: ?>> to memref<?xf32, strided<[1], offset: ?>>
  %to = memref.subview %local[0] [%length] [1] : memref<64xf32> to memref<?xf32, strided<[1]>>
  memref.copy %from, %to : memref<?xf32, strided<[1], offset: ?>> to memref<?xf32, strided<[1]>>
  %block = bufferization.to_tensor %local restrict writable : memref<64xf32>
  %room = tensor.empty() : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%block : tensor<64xf32>) outs(%room : tensor<f32>) dimensions = [0]
  %one = tensor.expand_shape %sum [] output_shape [1] : tensor<f32> into tensor<1xf32>
  %place = memref.reinterpret_cast %sums to offset: [%number], sizes: [1], strides: [1] : memref<?xf32> to memref<1xf32, strided<[1], offset: ?>>
  bufferization.materialize_in_destination %one in writable %place : (tensor<1xf32>, memref<1xf32, strided<[1], offset: ?>>) -> ()
  return
}

// -----

!global = memref<4x8x32xf32, #hivm.address_space<gm>>
!view = memref<8x32xf32, strided<[32, 1], offset: ?>, #hivm.address_space<gm>>
!block = memref<8x32xf32, #hivm.address_space<ub>>
!column = memref<8x1xf32, #hivm.address_space<ub>>
// Each block takes the softmax of eight rows, in place.
func.func @vector(%x: !global) attributes {hacc.entry} {
  %id = hivm.hir.get_block_idx -> i64
  %number = arith.index_cast %id : i64 to index
  %own = memref.subview %x[%number, 0, 0] [1, 8, 32] [1, 1, 1] : !global to !view
  %rows = memref.alloc() : !block
  %sums = memref.alloc() : !column
  hivm.hir.load ins(%own : !view) outs(%rows : !block)
  hivm.hir.vexp ins(%rows : !block) outs(%rows : !block)
  hivm.hir.vreduce <sum> ins(%rows : !block) outs(%sums : !column) reduce_dims = [1]
  hivm.hir.vdiv ins(%rows, %sums : !block, !column) outs(%rows : !block) broadcast = [1]
  hivm.hir.store ins(%rows : !block) outs(%own : !view)
  return
}

// -----

!global = memref<256xi32, #hivm.address_space<gm>>
!block = memref<256xi32, #hivm.address_space<ub>>
// It copies x to y, and then makes x twice its reverse. It has a barrier of its own.
func.func @synchronised(%x: !global, %y: !global) attributes {hacc.entry} {
  %block = memref.alloc() : !block
  hivm.hir.load ins(%x : !global) outs(%block : !block)
  hivm.hir.store ins(%block : !block) outs(%y : !global)
  hivm.hir.pipe_barrier[<PIPE_ALL>]
  %backwards = memref.reinterpret_cast %y to offset: [255], sizes: [256], strides: [-1] : !global to memref<256xi32, strided<[-1], offset: 255>>
  hivm.hir.load ins(%backwards : memref<256xi32, strided<[-1], offset: 255>>) outs(%block : !block)
  hivm.hir.store ins(%block : !block) outs(%x : !global)
  hivm.hir.store ins(%block : !block) outs(%x : !global) atomic = <add>
  return
}

// -----

!left = memref<64x64xf16, #hivm.address_space<cbuf>>
!sums = memref<64x64xf32, #hivm.address_space<cc>>
!across = memref<64x64xf16, strided<[256, 1], offset: ?>, #hivm.address_space<gm>>
!down = memref<64x64xf16, strided<[64, 1], offset: ?>, #hivm.address_space<gm>>
func.func @matrix(%a: memref<64x256xf16, #hivm.address_space<gm>>, %b: memref<256x64xf16, #hivm.address_space<gm>>,
    %c: memref<64x64xf16, #hivm.address_space<gm>>) attributes {hacc.entry} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c256 = arith.constant 256 : index
  %sums = memref.alloc() : !sums
  scf.for %k = %c0 to %c256 step %c64 {
    %x = memref.alloc() : !left
    %y = memref.alloc() : !left
    %from_a = memref.subview %a[0, %k] [64, 64] [1, 1] : memref<64x256xf16, #hivm.address_space<gm>> to !across
    %from_b = memref.subview %b[%k, 0] [64, 64] [1, 1] : memref<256x64xf16, #hivm.address_space<gm>> to !down
    hivm.hir.nd2nz {dst_continuous} ins(%from_a : !across) outs(%x : !left)
    hivm.hir.nd2nz {dst_continuous} ins(%from_b : !down) outs(%y : !left)
    %is_first = arith.cmpi eq, %k, %c0 : index
    hivm.hir.mmadL1 ins(%x, %y, %is_first, %c64, %c64, %c64 : !left, !left, i1, index, index, index) outs(%sums : !sums)
  }
  hivm.hir.fixpipe {enable_nz2nd, pre_quant = #hivm.fixpipe_pre_quant_mode<F322F16>, pre_relu = #hivm.fixpipe_pre_relu_mode<NORMAL_RELU>}
      ins(%sums : !sums) outs(%c : memref<64x64xf16, #hivm.address_space<gm>>)
  return
}
