// The bytes 07 03 03 are the dialect's version: section 7, of length 1, holding 1.
// RUN: bfp-opt %s --emit-bytecode | sed -e '1s/\x07\x03\x03/\x07\x03\x05/' > %t
// RUN: not bfp-opt %t 2>&1 | FileCheck %s

// CHECK: error: bytecode has version 2 of the bfp dialect, but this release reads up to 1
func.func @f(%q: !bfp.tensor<2, mxfp4>) -> index {
  %0 = bfp.dim %q axis 0 : !bfp.tensor<2, mxfp4>
  return %0 : index
}
