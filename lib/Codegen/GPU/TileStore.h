// The end of a GPU matmul. Sums pass through shared memory, where the waves
// that split K are added in a fixed order, and from where threads store whole
// runs of a row. A tile that is too large for that goes in rounds.

#ifndef BFP_LIB_CODEGEN_GPU_TILESTORE_H
#define BFP_LIB_CODEGEN_GPU_TILESTORE_H

#include "Codegen/Common/Epilogue.h"
#include "Codegen/GPU/Staging.h"

namespace mlir::bfp {

/// A wave's place in its workgroup, as i32: its first row and column in the
/// tile.
struct WavePlace {
  Val row, column, split, lane;
};

struct TileStore {
  DeviceKernel &kernel;
  const Multiplier &multiplier;
  GpuTileAttr tile;
  Epilogue epilogue;
  const TensorView &lhs, &rhs;
  TileRows lhsRows, rhsRows;
  /// The result's column at which the tile starts.
  Val firstColumn;

  /// Takes over the kernel's shared memory, and asks for more if it needs it.
  void emit(Val shared, const WavePlace &wave, ArrayRef<Val> sums) const;

private:
  void emitRun(Val sums, Val tileRow, Val tileColumn) const;
  Val emitRepair(Val sums, Val values, Val row, Val tileColumn) const;
  Val emitExactProduct(Val lhsRow, Val rhsRow) const;
};

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_GPU_TILESTORE_H
