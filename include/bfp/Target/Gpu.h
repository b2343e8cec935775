// What each GPU can do. Chips of one family run the same kernels.

#ifndef BFP_TARGET_GPU_H
#define BFP_TARGET_GPU_H

#include "bfp/Format/Encoding.h"
#include "llvm/ADT/ArrayRef.h"

namespace mlir::bfp {

/// One matrix instruction, which a whole wave executes.
struct MatrixAtom {
  StringLiteral name;
  int depth;
  /// The element type of both operands. Empty for any mix of FP8, FP6 and FP4.
  StringLiteral element;
  /// The scale type and block size that it applies itself, if any.
  StringLiteral scale = "";
  int block = 0;
  /// Whether it takes every element in a byte of its own.
  bool takesBytes = false;

  bool isScaled() const { return block != 0; }
  /// The bits that an element of `encoding` takes up in shared memory.
  int getStagedBits(const Encoding &encoding) const {
    return takesBytes || encoding.bits == 6 ? 8 : encoding.bits;
  }
};

struct GpuFamily {
  enum class Vendor : uint8_t { Nvidia, Amd };

  Vendor vendor;
  StringLiteral triple, features;
  int waveSize;
  int sharedBytes;
  /// Consecutive workgroups go to this many dies in turn, each with its own L2.
  int dies;
  /// Fastest first. The last one takes bf16, into which anything can be split.
  ArrayRef<MatrixAtom> atoms;

  /// Null if there is no atom of this name.
  const MatrixAtom *getAtom(StringRef name) const;
};

struct Gpu {
  StringLiteral name;
  const GpuFamily &family;
  /// The multiprocessors or compute units of a typical product.
  int processors;

  static ArrayRef<Gpu> getAll();
  static const Gpu *lookup(StringRef name);
};

} // namespace mlir::bfp

#endif // BFP_TARGET_GPU_H
