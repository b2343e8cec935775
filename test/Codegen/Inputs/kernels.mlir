func.func @integers(%x: tensor<1x64xf32>, %w: !bfp.tensor<32x64, mxfp4>) -> tensor<1x32xf32> {
  %y = bfp.matmul %x, %w transpose_b quantize_lhs = mxint8
      : tensor<1x64xf32>, !bfp.tensor<32x64, mxfp4> -> tensor<1x32xf32>
  return %y : tensor<1x32xf32>
}

func.func @floats(%x: tensor<1x64xf32>, %w: !bfp.tensor<32x64, mxfp8>) -> tensor<1x32xf32> {
  %y = bfp.matmul %x, %w transpose_b quantize_lhs = mxfp8
      : tensor<1x64xf32>, !bfp.tensor<32x64, mxfp8> -> tensor<1x32xf32>
  return %y : tensor<1x32xf32>
}

func.func @to_e4m3(%x: tensor<64xf32>) -> !bfp.tensor<64, mxfp8_e4m3> {
  %q = bfp.quantize %x : tensor<64xf32> to !bfp.tensor<64, mxfp8_e4m3>
  return %q : !bfp.tensor<64, mxfp8_e4m3>
}

func.func @to_e5m2(%x: tensor<64xf32>) -> !bfp.tensor<64, mxfp8_e5m2> {
  %q = bfp.quantize %x : tensor<64xf32> to !bfp.tensor<64, mxfp8_e5m2>
  return %q : !bfp.tensor<64, mxfp8_e5m2>
}
