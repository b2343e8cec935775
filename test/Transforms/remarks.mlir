// RUN: bfp-opt %s --bfp-plan-kernels=target=avx2 --remarks-filter-passed=bfp 2>&1 | FileCheck %s
// RUN: bfp-opt %s --bfp-plan-kernels="target=avx2 require-native" --verify-diagnostics

func.func @f(%x: tensor<4x4xf32>, %w: !bfp.tensor<4x4, mxfp4>) {
  // CHECK: remarks.mlir:[[@LINE+1]]:{{.*}} remark: {{.*}}instruction=vfmadd231ps, scaling=none
  %0 = bfp.matmul %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  // CHECK: remark: {{.*}}target avx2 has no block-scaled instruction{{.*}}scaling=decoded
  // expected-error @+1 {{would be decoded into vfmadd231ps, which require-native forbids}}
  %1 = bfp.matmul %x, %w : tensor<4x4xf32>, !bfp.tensor<4x4, mxfp4> -> tensor<4x4xf32>
  return
}
