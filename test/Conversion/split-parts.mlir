// RUN: bfp-opt %s --bfp-split-parts --canonicalize | FileCheck %s

!q = !bfp.tensor<?x64, mxfp4>

// CHECK-LABEL: @select(
// CHECK-SAME: -> (tensor<?x32xi8>, tensor<?x2xi8>, index)
// CHECK-COUNT-3: arith.select
func.func @select(%c: i1, %a: !q, %b: !q) -> !q {
  %r = arith.select %c, %a, %b : !q
  return %r : !q
}

// CHECK-LABEL: @call(
// CHECK-NEXT: %0:3 = call @select
func.func @call(%c: i1, %a: !q) -> !q {
  %r = call @select(%c, %a, %a) : (i1, !q, !q) -> !q
  return %r : !q
}

// CHECK-LABEL: @loop(
// CHECK: scf.for {{.*}} -> (tensor<?x32xi8>, tensor<?x2xi8>, index)
func.func @loop(%n: index, %end: index, %c: i1, %a: !q) -> !q {
  %r = scf.for %i = %n to %end step %n iter_args(%x = %a) -> !q {
    %y = func.call @call(%c, %x) : (i1, !q) -> !q
    scf.yield %y : !q
  }
  return %r : !q
}

// CHECK-LABEL: @quantize(
// CHECK: bfp.kernel ins(%arg0 : tensor<?x64xf32>) outs(%{{.*}} : tensor<?x32xi8>, tensor<?x2xi8>)
// CHECK: bfp.quantize
func.func @quantize(%x: tensor<?x64xf32>) -> !q {
  %r = bfp.quantize %x : tensor<?x64xf32> to !q
  return %r : !q
}

// CHECK-LABEL: @slice_moves_bytes(
// CHECK-NEXT: tensor.extract_slice %arg0[0, 16] [8, 16]
// CHECK-NEXT: tensor.extract_slice %arg1[0, 1] [8, 1]
func.func @slice_moves_bytes(%q: !bfp.tensor<8x64, mxfp4>) -> !bfp.tensor<8x32, mxfp4> {
  %r = bfp.slice %q axis 1 offset 32 : !bfp.tensor<8x64, mxfp4> to !bfp.tensor<8x32, mxfp4>
  return %r : !bfp.tensor<8x32, mxfp4>
}

// CHECK-LABEL: @transpose_gathers_codes(
// CHECK: linalg.generic
// CHECK: linalg.transpose ins(%arg1
func.func @transpose_gathers_codes(%q: !q) -> !bfp.tensor<64x?, mxfp4, axis = 0> {
  %r = bfp.transpose %q [1, 0] : !q to !bfp.tensor<64x?, mxfp4, axis = 0>
  return %r : !bfp.tensor<64x?, mxfp4, axis = 0>
}

// CHECK-LABEL: @loop_that_is_only_measured(
// CHECK-NOT: bfp.kernel
func.func @loop_that_is_only_measured(%start: index, %end: index, %a: !q) -> index {
  %last = scf.for %i = %start to %end step %start iter_args(%q = %a) -> !q {
    %x = bfp.dequantize %q : !q to tensor<?x64xf32>
    %next = bfp.quantize %x : tensor<?x64xf32> to !q
    scf.yield %next : !q
  }
  %r = bfp.dim %last axis 1 : !q
  return %r : index
}
