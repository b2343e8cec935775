// RUN: bfp-opt %s --bfp-fuse-scaling=target=avx2 | FileCheck %s

!m = tensor<64x64xf32>
!q = !bfp.tensor<64x64, mxfp4>
!packed = !bfp.tensor<64x64, mxfp4, layout = panels<16>>
#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: @matmul(
// CHECK-NEXT: bfp.matmul %arg0, %arg1 acc(%arg0
// CHECK-NEXT: return
func.func @matmul(%x: !m, %q: !q) -> !m {
  %d = bfp.dequantize %q : !q to !m
  %r = linalg.matmul ins(%x, %d : !m, !m) outs(%x : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @indexing_maps_and_zero_init(
// CHECK-NEXT: bfp.matmul %arg0, %arg1 transpose_b :
// CHECK-NEXT: return
func.func @indexing_maps_and_zero_init(%x: !m, %q: !q) -> !m {
  %d = bfp.dequantize %q : !q to !m
  %zeros = arith.constant dense<0.0> : !m
  %r = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%x, %d : !m, !m) outs(%zeros : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @batch_matmul(
// CHECK-NEXT: bfp.matmul %arg0, %arg1
// CHECK-NEXT: return
func.func @batch_matmul(%x: tensor<2x8x8xf32>, %q: !bfp.tensor<2x8x8, mxfp4>) -> tensor<2x8x8xf32> {
  %d = bfp.dequantize %q : !bfp.tensor<2x8x8, mxfp4> to tensor<2x8x8xf32>
  %r = linalg.batch_matmul ins(%x, %d : tensor<2x8x8xf32>, tensor<2x8x8xf32>)
      outs(%x : tensor<2x8x8xf32>) -> tensor<2x8x8xf32>
  return %r : tensor<2x8x8xf32>
}

// CHECK-LABEL: @matvec(
// CHECK: bfp.matmul %{{.*}}, %arg1 transpose_b {{.*}} -> tensor<1x64xf32>
func.func @matvec(%x: tensor<64xf32>, %q: !q) -> tensor<64xf32> {
  %d = bfp.dequantize %q : !q to !m
  %r = linalg.matvec ins(%d, %x : !m, tensor<64xf32>) outs(%x : tensor<64xf32>) -> tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: @vecmat(
// CHECK: bfp.matmul %{{.*}}, %arg1 acc
func.func @vecmat(%x: tensor<64xf32>, %q: !q) -> tensor<64xf32> {
  %d = bfp.dequantize %q : !q to !m
  %r = linalg.vecmat ins(%x, %d : tensor<64xf32>, !m) outs(%x : tensor<64xf32>) -> tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: @batch_matvec(
// CHECK: bfp.matmul %{{.*}}, %arg1 transpose_b {{.*}} -> tensor<2x1x8xf32>
func.func @batch_matvec(%x: tensor<2x8xf32>, %q: !bfp.tensor<2x8x8, mxfp4>) -> tensor<2x8xf32> {
  %d = bfp.dequantize %q : !bfp.tensor<2x8x8, mxfp4> to tensor<2x8x8xf32>
  %r = linalg.batch_matvec ins(%d, %x : tensor<2x8x8xf32>, tensor<2x8xf32>)
      outs(%x : tensor<2x8xf32>) -> tensor<2x8xf32>
  return %r : tensor<2x8xf32>
}

// CHECK-LABEL: @weights_move_to_the_right(
// CHECK: bfp.matmul %{{.*}}, %arg1 transpose_b {{.*}} -> tensor<2x64xf32>
func.func @weights_move_to_the_right(%x: tensor<64x2xf32>, %q: !q) -> tensor<64x2xf32> {
  %d = bfp.dequantize %q : !q to !m
  %r = linalg.matmul ins(%d, %x : !m, tensor<64x2xf32>) outs(%x : tensor<64x2xf32>) -> tensor<64x2xf32>
  return %r : tensor<64x2xf32>
}

// CHECK-LABEL: @keeps_dense_matmul(
// CHECK-NEXT: linalg.matmul
func.func @keeps_dense_matmul(%x: !m) -> !m {
  %r = linalg.matmul ins(%x, %x : !m, !m) outs(%x : !m) -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_narrowed_inputs(
// CHECK: linalg.matmul
func.func @keeps_narrowed_inputs(%y: tensor<64x64xf16>, %q: !q) -> tensor<64x64xf16> {
  %d = bfp.dequantize %q : !q to !m
  %r = linalg.matmul ins(%d, %d : !m, !m) outs(%y : tensor<64x64xf16>) -> tensor<64x64xf16>
  return %r : tensor<64x64xf16>
}

// CHECK-LABEL: @keeps_f64(
// CHECK: linalg.matmul
func.func @keeps_f64(%y: tensor<64x64xf64>, %q: !q) -> tensor<64x64xf64> {
  %d = bfp.dequantize %q : !q to !m
  %r = linalg.matmul ins(%d, %d : !m, !m) outs(%y : tensor<64x64xf64>) -> tensor<64x64xf64>
  return %r : tensor<64x64xf64>
}

// CHECK-LABEL: @transposed_packed_weights(
// CHECK-NEXT: bfp.matmul %arg0, %arg1 transpose_b
// CHECK-NEXT: return
func.func @transposed_packed_weights(%x: !m, %q: !packed) -> !m {
  %d = bfp.dequantize %q : !packed to !m
  %t = linalg.transpose ins(%d : !m) outs(%x : !m) permutation = [1, 0]
  %r = bfp.matmul %x, %t : !m, !m -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_batch_transpose(
// CHECK-NEXT: bfp.transpose
func.func @keeps_batch_transpose(%x: tensor<8x8x8xf32>, %q: !bfp.tensor<8x8x8, mxfp4>) -> tensor<8x8x8xf32> {
  %t = bfp.transpose %q [1, 0, 2] : !bfp.tensor<8x8x8, mxfp4> to !bfp.tensor<8x8x8, mxfp4>
  %r = bfp.matmul %x, %t : tensor<8x8x8xf32>, !bfp.tensor<8x8x8, mxfp4> -> tensor<8x8x8xf32>
  return %r : tensor<8x8x8xf32>
}

// CHECK-LABEL: @keeps_pack(
// CHECK-NEXT: bfp.pack
func.func @keeps_pack(%x: !m, %q: !q) -> !m {
  %p = bfp.pack %q : !q to !packed
  %r = bfp.matmul %x, %p transpose_b : !m, !packed -> !m
  return %r : !m
}

// CHECK-LABEL: @collapse(
// CHECK-NEXT: bfp.reshape %arg1
// CHECK-NEXT: bfp.matmul
func.func @collapse(%x: !m, %q: !bfp.tensor<64x2x32, mxfp4>) -> !m {
  %d = bfp.dequantize %q : !bfp.tensor<64x2x32, mxfp4> to tensor<64x2x32xf32>
  %w = tensor.collapse_shape %d [[0], [1, 2]] : tensor<64x2x32xf32> into !m
  %r = bfp.matmul %x, %w : !m, !m -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_collapse_of_partial_blocks(
// CHECK-NEXT: bfp.dequantize
func.func @keeps_collapse_of_partial_blocks(%x: !m, %q: !bfp.tensor<64x4x16, mxfp4>) -> !m {
  %d = bfp.dequantize %q : !bfp.tensor<64x4x16, mxfp4> to tensor<64x4x16xf32>
  %w = tensor.collapse_shape %d [[0], [1, 2]] : tensor<64x4x16xf32> into !m
  %r = bfp.matmul %x, %w : !m, !m -> !m
  return %r : !m
}

// CHECK-LABEL: @dynamic_expand(
// CHECK-NEXT: bfp.reshape %arg1 sizes(%arg2)
// CHECK-NEXT: bfp.matmul
func.func @dynamic_expand(%x: !m, %q: !bfp.tensor<?, mxfp4>, %n: index) -> !m {
  %d = bfp.dequantize %q : !bfp.tensor<?, mxfp4> to tensor<?xf32>
  %w = tensor.expand_shape %d [[0, 1]] output_shape [%n, 64] : tensor<?xf32> into tensor<?x64xf32>
  %r = bfp.matmul %x, %w : !m, tensor<?x64xf32> -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_expand_to_unknown_rows(
// CHECK-NEXT: bfp.dequantize
func.func @keeps_expand_to_unknown_rows(%x: !m, %q: !bfp.tensor<?, mxfp4>, %n: index) -> !m {
  %d = bfp.dequantize %q : !bfp.tensor<?, mxfp4> to tensor<?xf32>
  %w = tensor.expand_shape %d [[0, 1]] output_shape [64, %n] : tensor<?xf32> into tensor<64x?xf32>
  %r = bfp.matmul %x, %w : !m, tensor<64x?xf32> -> !m
  return %r : !m
}

// CHECK-LABEL: @cast(
// CHECK-NEXT: bfp.reshape %arg1
// CHECK-NEXT: bfp.matmul
func.func @cast(%x: !m, %q: !bfp.tensor<?x64, mxfp4>) -> !m {
  %d = bfp.dequantize %q : !bfp.tensor<?x64, mxfp4> to tensor<?x64xf32>
  %w = tensor.cast %d : tensor<?x64xf32> to !m
  %r = bfp.matmul %x, %w : !m, !m -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_cast_past_the_size_limit(
// CHECK-NEXT: bfp.dequantize
func.func @keeps_cast_past_the_size_limit(%q: !bfp.tensor<?x?, mxfp4>) -> tensor<?x?xf32> {
  %d = bfp.dequantize %q : !bfp.tensor<?x?, mxfp4> to tensor<?x?xf32>
  %w = tensor.cast %d : tensor<?x?xf32> to tensor<33554432x33554432xf32>
  %r = bfp.matmul %w, %w
      : tensor<33554432x33554432xf32>, tensor<33554432x33554432xf32> -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

// CHECK-LABEL: @keeps_dequantize_that_is_requantized(
// CHECK-NEXT: bfp.dequantize
func.func @keeps_dequantize_that_is_requantized(%x: !m, %q: !q) -> !m {
  %d = bfp.dequantize %q : !q to !m
  %r = bfp.matmul %d, %x quantize_lhs = mxint8 : !m, !m -> !m
  return %r : !m
}

// CHECK-LABEL: @quantize(
// CHECK-NEXT: bfp.matmul %arg0, %arg1 quantize_lhs = nvfp4 rule = up tensor_scale(%arg2)
// CHECK-NEXT: return
func.func @quantize(%x: !m, %q: !q, %g: tensor<f32>) -> !m {
  %z = bfp.quantize %x rule = up tensor_scale(%g) : !m to !bfp.tensor<64x64, nvfp4>
  %r = bfp.matmul %z, %q : !bfp.tensor<64x64, nvfp4>, !q -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_shared_quantize(
// CHECK-NEXT: bfp.quantize
// CHECK-NOT: quantize_lhs
func.func @keeps_shared_quantize(%x: !m) -> !m {
  %z = bfp.quantize %x : !m to !q
  %r = bfp.matmul %z, %z : !q, !q -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_quantize_toward_zero(
// CHECK-NEXT: bfp.quantize
func.func @keeps_quantize_toward_zero(%x: !m, %q: !q) -> !m {
  %z = bfp.quantize %x rounding = toward_zero : !m to !q
  %r = bfp.matmul %z, %q : !q, !q -> !m
  return %r : !m
}

// CHECK-LABEL: @keeps_quantize_along_rows(
// CHECK-NEXT: bfp.quantize
func.func @keeps_quantize_along_rows(%x: !m, %q: !q) -> !m {
  %z = bfp.quantize %x : !m to !bfp.tensor<64x64, mxfp4, axis = 0>
  %r = bfp.matmul %z, %q : !bfp.tensor<64x64, mxfp4, axis = 0>, !q -> !m
  return %r : !m
}

// CHECK-LABEL: @size_of_round_trip(
// CHECK-NOT: bfp.
// CHECK: tensor.dim %arg0
func.func @size_of_round_trip(%x: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %q = bfp.quantize %x : tensor<?xf32> to !bfp.tensor<?, mxfp4>
  %d = bfp.dequantize %q : !bfp.tensor<?, mxfp4> to tensor<?xf32>
  %r = tensor.dim %d, %c0 : tensor<?xf32>
  return %r : index
}

// CHECK-LABEL: @keeps_size_of_unknown_axis(
// CHECK-NEXT: bfp.dequantize
func.func @keeps_size_of_unknown_axis(%q: !q, %i: index) -> index {
  %d = bfp.dequantize %q : !q to !m
  %r = tensor.dim %d, %i : !m
  return %r : index
}

// CHECK-LABEL: @packs_constant_resource(
// CHECK-NEXT: bfp.constant {{.*}} layout = panels<16>
// CHECK-NEXT: bfp.matmul
func.func @packs_constant_resource(%x: tensor<1x4xf32>) -> tensor<1x1xf32> {
  %q = bfp.constant [dense_resource<codes> : tensor<1x2xi8>, dense<127> : tensor<1x1xi8>] : !bfp.tensor<1x4, mxfp4>
  %r = bfp.matmul %x, %q transpose_b : tensor<1x4xf32>, !bfp.tensor<1x4, mxfp4> -> tensor<1x1xf32>
  return %r : tensor<1x1xf32>
}

// CHECK-LABEL: @packs_elided_resource_at_run_time(
// CHECK-NEXT: bfp.constant
// CHECK-NEXT: bfp.pack
// CHECK-NEXT: bfp.matmul
func.func @packs_elided_resource_at_run_time(%x: tensor<1x4xf32>) -> tensor<1x1xf32> {
  %q = bfp.constant [dense_resource<__elided__> : tensor<1x2xi8>, dense<127> : tensor<1x1xi8>]
      : !bfp.tensor<1x4, mxfp4>
  %r = bfp.matmul %x, %q transpose_b : tensor<1x4xf32>, !bfp.tensor<1x4, mxfp4> -> tensor<1x1xf32>
  return %r : tensor<1x1xf32>
}

{-# dialect_resources: {builtin: {codes: "0x010000002143"}} #-}
