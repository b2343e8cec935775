// A layer that both GPUs multiply natively: MXFP8 activations and MXFP4 weights.
func.func @layer(%x: tensor<?x256xf32>, %w: !bfp.tensor<64x256, mxfp4>) -> tensor<?x64xf32> {
  %q = bfp.quantize %x : tensor<?x256xf32> to !bfp.tensor<?x256, mxfp8>
  %bias = arith.constant dense<0.5> : tensor<64xf32>
  %y = bfp.matmul %q, %w transpose_b
      : !bfp.tensor<?x256, mxfp8>, !bfp.tensor<64x256, mxfp4> -> tensor<?x64xf32>
      epilogue(%bias : tensor<64xf32>) {
  ^bb0(%sum: f32, %b: f32):
    %biased = arith.addf %sum, %b : f32
    bfp.yield %biased : f32
  }
  return %y : tensor<?x64xf32>
}
