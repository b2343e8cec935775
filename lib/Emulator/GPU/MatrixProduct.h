// The arithmetic of a matrix instruction, apart from its layout. A vendor's
// model gathers the scaled elements of A and B from the lanes, and then says
// which entry of the product each accumulator register holds.
//
// Sums are formed in double and rounded once. Hardware rounds in its own ways,
// so the two agree bit for bit only where the sums are exact.

#ifndef BFP_EMULATOR_GPU_MATRIXPRODUCT_H
#define BFP_EMULATOR_GPU_MATRIXPRODUCT_H

#include "llvm/ADT/bit.h"

#include <algorithm>
#include <cstdint>

namespace mlir::bfp::emulator {

enum class Accumulator { F32, WrappingI32, SaturatingI32 };

struct MatrixProduct {
  static constexpr unsigned kMaxSide = 32, kMaxDepth = 128;

  MatrixProduct(unsigned depth, Accumulator accumulator)
      : depth(depth), accumulator(accumulator) {}

  /// Adds one entry of the product to an accumulator register.
  uint32_t accumulate(uint32_t bits, unsigned row, unsigned column) const {
    double sum = -0.0; // The identity of addition.
    for (unsigned k = 0; k < depth; ++k)
      sum += a[row][k] * b[column][k];
    if (accumulator == Accumulator::F32)
      return llvm::bit_cast<uint32_t>(float(llvm::bit_cast<float>(bits) + sum));
    int64_t total = int32_t(bits) + int64_t(sum);
    if (accumulator == Accumulator::SaturatingI32)
      return std::clamp<int64_t>(total, INT32_MIN, INT32_MAX);
    return total;
  }

  unsigned depth;
  Accumulator accumulator;
  /// A by row and B by column, each along k.
  double a[kMaxSide][kMaxDepth], b[kMaxSide][kMaxDepth];
};

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_MATRIXPRODUCT_H
