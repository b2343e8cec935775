// RUN: bfp-opt %s --bfp-check-sizes | FileCheck %s

!m = tensor<?x?xf32>
!q = !bfp.tensor<?x?, mxfp4>

// CHECK-LABEL: @static(
// CHECK-NOT: cf.assert
func.func @static(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %r = bfp.matmul %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}

// CHECK-LABEL: @matmul(
// CHECK: cf.assert {{.*}} "bfp.matmul on line [[@LINE+2]]: the size of lhs along axis 1 differs from that of rhs along axis 0"
func.func @matmul(%x: !m, %q: !q) -> !m {
  %r = bfp.matmul %x, %q : !m, !q -> !m
  return %r : !m
}

// CHECK-LABEL: @given_scales(
// CHECK: the size of the scales along axis 0
// CHECK: the size of the scales along axis 1
func.func @given_scales(%x: !m, %s: tensor<?x?xi8>) -> !q {
  %r = bfp.quantize %x scales(%s : tensor<?x?xi8>) : !m to !q
  return %r : !q
}

// CHECK-LABEL: @reshape(
// CHECK: a size is negative
// CHECK: the number of elements changes
// CHECK: the distance between a block's elements changes
// CHECK: the new shape splits a block of 32
func.func @reshape(%q: !q, %n: index) -> !bfp.tensor<?x?, mxfp4, axis = 0> {
  %r = bfp.reshape %q sizes(%n, %n) : !q to !bfp.tensor<?x?, mxfp4, axis = 0>
  return %r : !bfp.tensor<?x?, mxfp4, axis = 0>
}

// CHECK-LABEL: @upstream(
// CHECK: cf.assert {{.*}} "tensor.cast on line
func.func @upstream(%x: !m) -> tensor<4x4xf32> {
  %r = tensor.cast %x : !m to tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}
