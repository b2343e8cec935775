// RUN: bfp-opt %s --bfp-split-parts | FileCheck %s

// CHECK: @ragged(tensor<3x35xi8>, tensor<3x3xi8>)
func.func private @ragged(!bfp.tensor<3x70, mxfp4>)
// CHECK: @six_bits(tensor<4xi8>, tensor<1xi8>)
func.func private @six_bits(!bfp.tensor<5, mxfp6_e2m3>)
// CHECK: @first_axis(tensor<70x2xi8>, tensor<5x3xi8>, tensor<f32>)
func.func private @first_axis(!bfp.tensor<70x3, nvfp4, axis = 0>)
// CHECK: @wide_scales(tensor<?x?xi8>, tensor<?x?xbf16>, index, index)
func.func private @wide_scales(!bfp.tensor<?x?, #bfp.format<element = int8, block = [8], scale = bf16>>)
// CHECK: @panels(tensor<1x3x256xi8>, tensor<1x3x16xi8>)
func.func private @panels(!bfp.tensor<3x70, mxfp4, layout = panels<16>>)
// CHECK: @batched_panels(tensor<2x2x1x128xi8>, tensor<2x2x2x8xi8>, tensor<f32>)
func.func private @batched_panels(!bfp.tensor<2x5x9, nvfp4, axis = 1, layout = panels<8>>)
