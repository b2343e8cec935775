// RUN: bfp-opt %s --bfp-legalize-floats=target=avx2 | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: bfp-opt %s --bfp-legalize-floats=target=avx10.2 | FileCheck %s --check-prefixes=CHECK,AVX10

// CHECK-LABEL: @bf16(
// CHECK-NOT: arith.extf
// CHECK: arith.shli
func.func @bf16(%x: bf16) -> f32 {
  %r = arith.extf %x : bf16 to f32
  return %r : f32
}

// CHECK-LABEL: @maximum(
// AVX2: arith.maximumf
// AVX10-NOT: arith.maximumf
// AVX10: arith.select
func.func @maximum(%x: f32, %y: f32) -> f32 {
  %r = arith.maximumf %x, %y : f32
  return %r : f32
}
