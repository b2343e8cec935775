// RUN: bfp-opt %s --bfp-plan-kernels=target=avx2 | FileCheck %s

!m = tensor<64x64xf32>
!q = !bfp.tensor<64x64, mxfp4>
!foreign = !bfp.tensor<64x64, mxfp4, layout = panels<32>>

// CHECK-LABEL: @one_row_streams(
// CHECK: streamStrips = [1], slabStrips = []
func.func @one_row_streams(%x: tensor<1x64xf32>, %q: !q) -> tensor<1x64xf32> {
  %r = bfp.matmul %x, %q transpose_b : tensor<1x64xf32>, !q -> tensor<1x64xf32>
  return %r : tensor<1x64xf32>
}

// CHECK-LABEL: @many_rows_use_the_slab(
// CHECK: streamStrips = [], slabStrips = [6, 4, 2, 1]
func.func @many_rows_use_the_slab(%x: !m, %q: !q) -> !m {
  %r = bfp.matmul %x, %q transpose_b : !m, !q -> !m
  return %r : !m
}

// CHECK-LABEL: @dynamic_rows_get_both(
// CHECK: streamStrips = [2, 1], slabStrips = [6, 4, 2, 1]
func.func @dynamic_rows_get_both(%x: tensor<?x64xf32>, %q: !q) -> tensor<?x64xf32> {
  %r = bfp.matmul %x, %q transpose_b : tensor<?x64xf32>, !q -> tensor<?x64xf32>
  return %r : tensor<?x64xf32>
}

// CHECK-LABEL: @foreign_layout_is_unpacked(
// CHECK-NEXT: bfp.pack %arg1 {{.*}} to !bfp.tensor<64x64, mxfp4>
func.func @foreign_layout_is_unpacked(%x: !m, %q: !foreign) -> !m {
  %r = bfp.matmul %x, %q transpose_b : !m, !foreign -> !m
  return %r : !m
}

// CHECK-LABEL: @blocked_result(
// CHECK-NEXT: bfp.matmul {{.*}} -> tensor<64x64xf32>
// CHECK-NEXT: bfp.tensor_scale
// CHECK-NEXT: bfp.quantize {{.*}} tensor_scale(
func.func @blocked_result(%x: !m) -> !bfp.tensor<64x64, nvfp4> {
  %r = bfp.matmul %x, %x : !m, !m -> !bfp.tensor<64x64, nvfp4>
  return %r : !bfp.tensor<64x64, nvfp4>
}
