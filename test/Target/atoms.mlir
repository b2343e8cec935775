// RUN: bfp-opt %s --bfp-plan-kernels=target=generic | FileCheck %s --check-prefixes=CHECK,GENERIC
// RUN: bfp-opt %s --bfp-plan-kernels=target=avx2 | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: bfp-opt %s --bfp-plan-kernels=target=avx512 | FileCheck %s --check-prefixes=CHECK,AVX512
// RUN: bfp-opt %s --bfp-plan-kernels=target=avx10.2 | FileCheck %s --check-prefixes=CHECK,AVX10
// RUN: bfp-opt %s --bfp-plan-kernels=target=AVX2,+avxvnni | FileCheck %s --check-prefix=VNNI
// RUN: bfp-opt %s --bfp-plan-kernels=target=avx10.2,-avx512f | FileCheck %s --check-prefix=AVX2

// VNNI: atom = "vpdpbusd"

// CHECK-LABEL: @mxint8_mxfp4
// GENERIC: atom = "fmuladd"
// AVX2: atom = "vpmaddubsw"
// AVX512: atom = "vpdpbusd"
// AVX10: atom = "vpdpbssd"
func.func @mxint8_mxfp4(%x: !bfp.tensor<?x64, mxint8>, %w: !bfp.tensor<?x64, mxfp4>) {
  %y = bfp.matmul %x, %w transpose_b : !bfp.tensor<?x64, mxint8>, !bfp.tensor<?x64, mxfp4> -> tensor<?x?xf32>
  return
}

// CHECK-LABEL: @mxint8_mxint8
// GENERIC: atom = "fmuladd"
// AVX2: atom = "vpmaddwd"
// AVX512: atom = "vpdpbusd"
// AVX10: atom = "vpdpbssd"
func.func @mxint8_mxint8(%x: !bfp.tensor<?x64, mxint8>, %w: !bfp.tensor<?x64, mxint8>) {
  %y = bfp.matmul %x, %w transpose_b : !bfp.tensor<?x64, mxint8>, !bfp.tensor<?x64, mxint8> -> tensor<?x?xf32>
  return
}

// CHECK-LABEL: @mxfp8_mxfp8
// GENERIC: atom = "fmuladd"
// AVX2: atom = "vfmadd231ps"
// AVX512: atom = "vdpbf16ps"
// AVX10: atom = "vdpphps"
func.func @mxfp8_mxfp8(%x: !bfp.tensor<?x64, mxfp8>, %w: !bfp.tensor<?x64, mxfp8>) {
  %y = bfp.matmul %x, %w transpose_b : !bfp.tensor<?x64, mxfp8>, !bfp.tensor<?x64, mxfp8> -> tensor<?x?xf32>
  return
}

// CHECK-LABEL: @bf16_mxfp4
// GENERIC: atom = "fmuladd"
// AVX2: atom = "vfmadd231ps"
// AVX512: atom = "vdpbf16ps"
// AVX10: atom = "vdpbf16ps"
func.func @bf16_mxfp4(%x: tensor<?x64xbf16>, %w: !bfp.tensor<?x64, mxfp4>) {
  %y = bfp.matmul %x, %w transpose_b : tensor<?x64xbf16>, !bfp.tensor<?x64, mxfp4> -> tensor<?x?xf32>
  return
}

// CHECK-LABEL: @f16_mxfp8
// GENERIC: atom = "fmuladd"
// AVX2: atom = "vfmadd231ps"
// AVX512: atom = "vfmadd231ps"
// AVX10: atom = "vdpphps"
func.func @f16_mxfp8(%x: tensor<?x64xf16>, %w: !bfp.tensor<?x64, mxfp8>) {
  %y = bfp.matmul %x, %w transpose_b : tensor<?x64xf16>, !bfp.tensor<?x64, mxfp8> -> tensor<?x?xf32>
  return
}

// CHECK-LABEL: @f32_nvfp4
// GENERIC: atom = "fmuladd"
// AVX2: atom = "vfmadd231ps"
// AVX512: atom = "vfmadd231ps"
// AVX10: atom = "vfmadd231ps"
func.func @f32_nvfp4(%x: tensor<?x64xf32>, %w: !bfp.tensor<?x64, nvfp4>) {
  %y = bfp.matmul %x, %w transpose_b : tensor<?x64xf32>, !bfp.tensor<?x64, nvfp4> -> tensor<?x?xf32>
  return
}
