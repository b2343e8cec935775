// A linear layer with MXFP4 weights, as a front end would write it: quantize the
// activations, dequantize both sides, multiply.
func.func @layer(%x: tensor<?x384xf32>, %w: !bfp.tensor<1536x384, mxfp4>) -> tensor<?x1536xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : tensor<?x384xf32>

  %xq = bfp.quantize %x : tensor<?x384xf32> to !bfp.tensor<?x384, mxint8>
  %xd = bfp.dequantize %xq : !bfp.tensor<?x384, mxint8> to tensor<?x384xf32>
  %wd = bfp.dequantize %w : !bfp.tensor<1536x384, mxfp4> to tensor<1536x384xf32>
  %wt_init = tensor.empty() : tensor<384x1536xf32>
  %wt = linalg.transpose ins(%wd : tensor<1536x384xf32>) outs(%wt_init : tensor<384x1536xf32>)
      permutation = [1, 0]

  %empty = tensor.empty(%m) : tensor<?x1536xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x1536xf32>) -> tensor<?x1536xf32>
  %y = linalg.matmul ins(%xd, %wt : tensor<?x384xf32>, tensor<384x1536xf32>)
      outs(%init : tensor<?x1536xf32>) -> tensor<?x1536xf32>
  return %y : tensor<?x1536xf32>
}
