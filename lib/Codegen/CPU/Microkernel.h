// The innermost loops. A microkernel adds one strip of rows times one panel,
// over a range of groups, to a tile of f32 sums that is one panel wide.
//
// A strip of height h holds its records as [group][row], so the kernel reads
// one stream of activations and broadcasts each operand to all columns.

#ifndef BFP_LIB_CODEGEN_CPU_MICROKERNEL_H
#define BFP_LIB_CODEGEN_CPU_MICROKERNEL_H

#include "Codegen/CPU/Scheme.h"

namespace mlir::bfp {

struct MicrokernelCall {
  /// The first group's records, and the strip's first row in the tile.
  Val records, tile;
  /// The panel, or for a slab kernel the slab in `codes`, and which of its
  /// groups.
  Panel weights;
  Val firstGroup, groups;
  /// Weights that are needed later. Each group prefetches there, then advances.
  Val ahead, aheadStep;
};

class Microkernel {
public:
  /// Decodes weights in registers if `streams`; else reads them from a slab.
  Microkernel(const Scheme &scheme, int64_t height, bool streams);

  void emitCall(const MicrokernelCall &call) const;

private:
  Closure function;
};

/// The bytes that one group takes in a slab.
int64_t getSlabGroupBytes(const Scheme &scheme);
/// Decodes `groups` of a panel into a slab.
void emitFillSlab(const Scheme &scheme, Panel panel, Val firstGroup, Val groups,
                  Val slab);

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_CPU_MICROKERNEL_H
