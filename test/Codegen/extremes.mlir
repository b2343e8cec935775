// LLVM 22 gives vminmax an immediate under which max(-1, 2) is -2, so none may appear.
// RUN: bfp-compile %s --target=avx10.2 --emit=asm | FileCheck %s --implicit-check-not=vminmax

// CHECK: epilogue:
func.func @epilogue(%x: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %y = bfp.matmul %x, %x : tensor<1x1xf32>, tensor<1x1xf32> -> tensor<1x1xf32> epilogue {
  ^bb0(%sum: f32):
    %low = arith.constant -3.0 : f32
    %high = arith.constant 6.0 : f32
    %0 = arith.maximumf %sum, %low : f32
    %1 = arith.minnumf %0, %high : f32
    %2 = math.clampf %1 to [%low, %sum] : f32
    bfp.yield %2 : f32
  }
  return %y : tensor<1x1xf32>
}

// CHECK: elementwise:
func.func @elementwise(%x: tensor<64xbf16>, %y: tensor<64xbf16>) -> tensor<64xbf16> {
  %0 = arith.maximumf %x, %y : tensor<64xbf16>
  %1 = arith.minimumf %0, %x : tensor<64xbf16>
  %2 = arith.maxnumf %1, %y : tensor<64xbf16>
  %more = arith.cmpf ogt, %2, %x : tensor<64xbf16>
  %3 = arith.select %more, %2, %x : tensor<64xi1>, tensor<64xbf16>
  return %3 : tensor<64xbf16>
}

// CHECK: linalg_reduction:
func.func @linalg_reduction(%x: tensor<?xf32>, %start: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce { arith.maxnumf } ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}

// CHECK: vectors:
func.func @vectors(%x: tensor<16xf32>, %pad: f32, %n: index) -> (f32, f32, f32, f32) {
  %c0 = arith.constant 0 : index
  %v = vector.transfer_read %x[%c0], %pad : tensor<16xf32>, vector<16xf32>
  %0 = vector.reduction <maximumf>, %v : vector<16xf32> into f32
  %1 = vector.multi_reduction <minimumf>, %v, %pad [0] : vector<16xf32> to f32
  %mask = vector.create_mask %n : vector<16xi1>
  %2 = vector.mask %mask { vector.reduction <maximumf>, %v : vector<16xf32> into f32 }
      : vector<16xi1> -> f32
  %3 = math.clampf %0 to [%1, %pad] : f32
  return %0, %1, %2, %3 : f32, f32, f32, f32
}
