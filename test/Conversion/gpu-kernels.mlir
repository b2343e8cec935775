// RUN: bfp-opt %examples/gpu_layer.mlir --bfp-plan-kernels=target=sm_120a --bfp-split-parts \
// RUN:   --bfp-bufferize --buffer-deallocation-pipeline --bfp-generate-gpu-kernels=target=sm_120a -o %t
// RUN: FileCheck %s < %t
// RUN: bfp-opt %t --bfp-lower-gpu-host | FileCheck %s --check-prefix=HOST --implicit-check-not=gpu.launch_func
// RUN: not bfp-opt %t --bfp-generate-gpu-kernels=target=avx2 2>&1 | FileCheck %s --check-prefix=CPU

// CHECK-LABEL: func.func @layer
// CHECK: %[[CODES:.*]] = gpu.alloc
// CHECK: gpu.launch_func @bfp_kernels::@bfp_quantize0_kernel
// CHECK: gpu.launch_func @bfp_kernels::@bfp_matmul1_small
// CHECK: gpu.launch_func @bfp_kernels::@bfp_matmul1_large
// CHECK: gpu.dealloc %[[CODES]]
// CHECK: gpu.module @bfp_kernels
// CHECK: llvm.func @bfp_matmul1_small{{.*}}bfp.manifest{{.*}}nvvm.kernel
// CHECK: llvm.nvvm.cp.async.wait.group
// CHECK: nvvm.mma.block_scale

// HOST: llvm.call @bfpGpuGetConstant
// HOST: llvm.call @bfpGpuAllocate
// HOST: llvm.call @bfpGpuLaunch
// HOST: llvm.call @bfpGpuFree

// CPU: error: target avx2 is not a GPU
