// RUN: bfp-opt %s | bfp-opt | FileCheck %s

// CHECK: a = #bfp.format<mxfp4>
// CHECK-SAME: b = #bfp.format<mxfp8_e4m3>
// CHECK-SAME: c = #bfp.format<nvfp4>
// CHECK-SAME: d = #bfp.format<element = int8, block = [128], scale = bf16>
// CHECK-SAME: e = #bfp.format<element = e5m2, block = [8], scale = f32, tensor_scale = f32>
func.func private @spellings() attributes {
  a = #bfp.format<MXFP4>,
  b = #bfp.format<mxfp8>,
  c = #bfp.format<element = e2m1, block = [16], scale = e4m3, tensor_scale = f32>,
  d = #bfp.format<scale = bf16, block = [128], element = int8>,
  e = #bfp.format<element = E5M2, block = [8], scale = f32, tensor_scale = f32>
}
