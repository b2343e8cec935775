// RUN: bfp-opt %s --bfp-fuse-scaling --bfp-lower \
// RUN:   | mlir-runner -e main -entry-point-result=void \
// RUN:     -shared-libs=%llvm_lib/libmlir_c_runner_utils.so,%gomp | FileCheck %s

func.func @layer(%x: tensor<?x2xf32>, %w: !bfp.tensor<2x2, mxfp4>) -> tensor<?x2xf32> {
  %q = bfp.quantize %x : tensor<?x2xf32> to !bfp.tensor<?x2, mxint8>
  %y = bfp.matmul %q, %w transpose_b : !bfp.tensor<?x2, mxint8>, !bfp.tensor<2x2, mxfp4> -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %row = arith.constant dense<[[1.0, 10.0]]> : tensor<1x2xf32>
  %x = tensor.cast %row : tensor<1x2xf32> to tensor<?x2xf32>
  // [[0.5, 1], [3, -4]]
  %w = bfp.constant [dense<[[0x21], [0xC3]]> : tensor<2x1xi8>, dense<[[127], [128]]> : tensor<2x1xi8>]
      : !bfp.tensor<2x2, mxfp4>
  %y = call @layer(%x, %w) : (tensor<?x2xf32>, !bfp.tensor<2x2, mxfp4>) -> tensor<?x2xf32>
  %v = vector.transfer_read %y[%c0, %c0], %zero : tensor<?x2xf32>, vector<2xf32>
  // CHECK: ( 10.5, -37 )
  vector.print %v : vector<2xf32>
  return
}
