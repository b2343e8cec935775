// Passes that run out of order, or for another target, say so.
// RUN: not bfp-opt %s --bfp-split-parts 2>&1 | FileCheck %s --check-prefix=UNPLANNED
// RUN: bfp-opt %s --bfp-plan-kernels=target=avx512 --bfp-split-parts -o %t.split
// RUN: not bfp-opt %t.split --bfp-generate-kernels 2>&1 | FileCheck %s --check-prefix=TENSORS
// RUN: bfp-opt %t.split --bfp-bufferize -o %t
// RUN: not bfp-opt %t --bfp-generate-kernels=target=generic 2>&1 | FileCheck %s
// RUN: not bfp-opt %s --bfp-bufferize 2>&1 | FileCheck %s --check-prefix=UNSPLIT

// A plan that was edited is refused, too.
// RUN: sed -e 's/vfmadd231ps/vpdpbusd/' %t > %t.edited
// RUN: not bfp-opt %t.edited --bfp-generate-kernels=target=avx512 2>&1 | FileCheck %s

// UNPLANNED: error: 'bfp.matmul' op needs --bfp-plan-kernels first
// TENSORS: error: 'bfp.kernel' op needs --bfp-bufferize first
// UNSPLIT: error: op was not bufferized
// CHECK: error: 'bfp.matmul' op was not planned for the target
func.func @f(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = bfp.matmul %x, %x : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
