#include "Codegen/GPU/TileStore.h"

using namespace mlir;
using namespace mlir::bfp;

/// The columns that a thread stores at a time.
constexpr int64_t kRun = 4;

void TileStore::emit(Val shared, const WavePlace &wave,
                     ArrayRef<Val> sums) const {
  Emitter &b = kernel.b;
  Device &device = kernel.device;
  SumLayout places = multiplier.getSumLayout();
  int64_t pitch = (tile.getColumns() + places.padding) * 4, rounds = 1;
  while (tile.getSplits() * tile.getRows() / rounds * pitch >
         device.family.sharedBytes)
    rounds *= 2;
  int64_t rows = tile.getRows() / rounds,
          waveRows = tile.getWaveRows() / rounds;
  kernel.launch.sharedBytes =
      std::max(kernel.launch.sharedBytes, tile.getSplits() * rows * pitch);

  int64_t columnAtoms = tile.getWaveColumns() / places.columns;
  int64_t runsPerRow = tile.getColumns() / kRun;
  Val ownRow = wave.split * rows + places.row;
  ownRow = ownRow + wave.row / rounds;
  Val own = shared + ownRow * pitch;
  own = own + (wave.column + places.column) * 4;
  for (int64_t round = 0; round < rounds; ++round) {
    device.barrier();
    size_t count = sums.size() / rounds;
    for (auto [atom, vector] :
         llvm::enumerate(sums.slice(round * count, count)))
      for (auto [i, start] : llvm::enumerate(places.runStarts)) {
        int64_t row = atom / columnAtoms * places.rows + start.first;
        Val address =
            own + (row * pitch +
                   (atom % columnAtoms * places.columns + start.second) * 4);
        b.store(vector.slice(i * places.run, places.run), address,
                places.run * 4);
      }
    device.barrier();

    b.emitLoop(device.getThread(), rows * runsPerRow, kernel.launch.threads,
               [&](Val index) {
                 Val row = index / runsPerRow,
                     column = index % runsPerRow * kRun, total;
                 Val address = shared + row * pitch;
                 address = address + column * 4;
                 for (int64_t split = 0; split < tile.getSplits(); ++split) {
                   Val part = b.load(address + split * rows * pitch,
                                     b.vector(b.f32, kRun), kRun * 4);
                   total = total ? total + part : part;
                 }
                 Val waveStart =
                     row / waveRows * tile.getWaveRows() + round * waveRows;
                 emitRun(total, waveStart + row % waveRows, column);
               });
  }
}

void TileStore::emitRun(Val sums, Val tileRow, Val tileColumn) const {
  Emitter &b = kernel.b;
  Val exists = b.constant(b.i1, 1);
  if (lhsRows.valid)
    exists = tileRow < lhsRows.valid;
  if (rhsRows.valid)
    exists = exists & (tileColumn < rhsRows.valid);
  b.emitIf(exists, [&] {
    Val row = lhsRows.first + tileRow.to(b.i64),
        column = firstColumn + tileColumn.to(b.i64);
    Val values = epilogue.applyTensorScales(sums, multiplier.getBoost());
    if (multiplier.needsRepair())
      values = emitRepair(sums, values, row, tileColumn);
    Val bytes = epilogue.emit(
        values, row, column, [&](Val address, const TensorView &operand) {
          return kernel.load(GlobalRows::getCodes(operand), address, column,
                             kRun);
        });
    const TensorView &result = epilogue.result;
    kernel.store(GlobalRows::getCodes(result), bytes,
                 result.getCodeAddress(row, column), column);
  });
}

Val TileStore::emitRepair(Val sums, Val values, Val row, Val tileColumn) const {
  Emitter &b = kernel.b;
  Val needsRepair = isNonFinite(sums);
  return b.emitOverride(anyOf(needsRepair), values, [&] {
    return b.emitLoop(
        b.constant(b.i32, 0), kRun, 1, values, [&](Val i, Vals sofar) -> Vals {
          Val column = rhsRows.valid ? min(tileColumn + i, rhsRows.valid - 1)
                                     : tileColumn + i;
          Val exact = epilogue.applyTensorScales(
              emitExactProduct(row, rhsRows.first + column.to(b.i64)), 0);
          return {select(needsRepair & (b.iota(kRun) == i), exact, sofar[0])};
        });
  })[0];
}

/// One sum in f64, straight from global memory.
Val TileStore::emitExactProduct(Val lhsRow, Val rhsRow) const {
  Emitter &b = kernel.b;
  auto load = [&](const TensorView &view, Val row, Val column) {
    Val wide = kernel.loadElements(view, row, column).to(b.f64);
    if (const Encoding *scale = view.getScale())
      wide = wide *
             kernel.device
                 .decode(*scale, kernel.loadScaleCodes(view, row, column))[0]
                 .to(b.f64);
    return wide;
  };
  Val depth = lhs.getRowLength();
  return b.emitLoop(
      0, depth, kOctet, b.constant(b.f64, 0.0),
      [&](Val column, Vals sum) -> Vals {
        Val left = load(lhs, lhsRow, column);
        Val products = left * load(rhs, rhsRow, column);
        products =
            select(b.iota(kOctet) < min(depth - column, kOctet).to(b.i32),
                   products, 0.0);
        return {sum[0] +
                foldHalves(products, 1, [](Val x, Val y) { return x + y; })[0]};
      })[0];
}
