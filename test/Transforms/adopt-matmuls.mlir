// RUN: bfp-opt %s --bfp-adopt-matmuls | FileCheck %s

// CHECK-LABEL: @floats(
// CHECK: bfp.matmul
func.func @floats(%x: tensor<4x4xbf16>) -> tensor<4x4xbf16> {
  %r = linalg.matmul ins(%x, %x : tensor<4x4xbf16>, tensor<4x4xbf16>)
      outs(%x : tensor<4x4xbf16>) -> tensor<4x4xbf16>
  return %r : tensor<4x4xbf16>
}

// CHECK-LABEL: @keeps_integers(
// CHECK: linalg.matmul
func.func @keeps_integers(%x: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %r = linalg.matmul ins(%x, %x : tensor<4x4xi32>, tensor<4x4xi32>)
      outs(%x : tensor<4x4xi32>) -> tensor<4x4xi32>
  return %r : tensor<4x4xi32>
}
