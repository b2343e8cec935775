#include "Codegen/GPU/Staging.h"

using namespace mlir;
using namespace mlir::bfp;

/// Offsets within a tile of at most 256 rows must fit an i32.
constexpr int64_t kMostRowBytes = 1 << 22;

StagedPart::StagedPart(DeviceKernel &kernel, GlobalRows source, TileRows rows)
    : kernel(&kernel), source(source), rows(rows) {}

void StagedPart::finishSetup() {
  Emitter &b = kernel->b;
  Device &device = kernel->device;
  Val wideRowBytes = ceilDiv(source.length * source.bits, 8);
  kernel->launch.limits.emplace_back(
      wideRowBytes <= kMostRowBytes,
      "on a GPU, a row along K may take at most 4 MiB");
  base = source.start + rows.first * wideRowBytes;
  rowBytes = wideRowBytes.to(b.i32);
  thread = device.getThread();
  waveStart = device.makeUniform(thread & -device.family.waveSize);
  isAsync = segmentBytes % pieceBytes == 0
                ? kernel->holdsWholePieces(source, pieceBytes)
                : b.constant(b.i1, 0);
}

StagedPart StagedPart::forCodes(DeviceKernel &kernel,
                                const Multiplier &multiplier,
                                const OperandTile &tile, int64_t splits,
                                const TensorView &view, TileRows rows) {
  StagedPart part(kernel, GlobalRows::getCodes(view), rows);
  part.splits = part.segments = splits;
  part.segmentBytes = tile.slots * tile.slotPayload;
  part.rowCount = tile.rows;
  part.pieceBytes = kernel.device.getCopyBytes(tile.slotPayload);
  part.laneBytes = llvm::PowerOf2Ceil(part.pieceBytes);
  // Lanes that fall on a slot's padding write zeros, so that a wave's writes
  // stay contiguous and meet no bank twice.
  int64_t lanesPerSlot = kSlotBytes / part.laneBytes;
  part.lanesPerRow = tile.slots * lanesPerSlot;
  part.locator = [&kernel, &multiplier, tile, lanesPerSlot,
                  piece = part.pieceBytes](Val row, Val lane) {
    Val swizzle = kernel.device.getSwizzle(row % 16, tile.slots);
    Val slot = multiplier.getSourceSlot(tile, (lane / lanesPerSlot) ^ swizzle);
    Val within = lane % lanesPerSlot * piece;
    return std::pair{slot * tile.slotPayload + within,
                     within < tile.slotPayload};
  };
  part.finishSetup();
  return part;
}

StagedPart StagedPart::forScales(DeviceKernel &kernel,
                                 const Multiplier &multiplier,
                                 const OperandTile &tile, int64_t splits,
                                 const TensorView &view, TileRows rows) {
  StagedPart part(kernel, GlobalRows::getScales(view), rows);
  part.splits = splits;
  part.lanesPerRow = multiplier.getScaleWordsTogether(tile);
  part.segments = splits * tile.getScaleWords() / part.lanesPerRow;
  part.segmentBytes = std::min(part.lanesPerRow * 4, tile.scaleBytes);
  part.rowCount = tile.rows;
  part.pieceBytes = part.laneBytes = 4;
  part.getSourceRow = [&multiplier, tile](Val row) {
    return multiplier.getScaleSourceRow(tile, row);
  };
  part.locator = [](Val, Val lane) {
    return std::pair{lane * 4,
                     lane.getEmitter().constant(lane.getEmitter().i1, 1)};
  };
  part.finishSetup();
  return part;
}

Val StagedPart::getRowOffset(Val split, Val row) const {
  Val start = split * (getBytes() / splits);
  return start + row * (lanesPerRow * laneBytes);
}

int64_t StagedPart::countCopies() const {
  return isAsync.getConstant().value_or(0)
             ? countLanes() / kernel->launch.threads
             : 0;
}

StagedPart::Piece StagedPart::locate(Val pass) const {
  // Every count is a power of two, so the thread's share of each index and the
  // pass's never carry, and the pass's becomes a constant offset.
  Val passStart = pass * kernel->launch.threads;
  Val threadRow = thread / lanesPerRow, passRow = passStart / lanesPerRow;
  // A row may take several passes.
  Val lane = thread % lanesPerRow;
  lane = lane | (passStart % lanesPerRow);
  Val ownRow = getSourceRow(threadRow % rowCount),
      addedRow = passRow % rowCount;
  Val ownSegment = threadRow / rowCount;
  Val segment = ownSegment + passRow / rowCount;
  auto [within, hasSource] = locator(ownRow | addedRow, lane);
  Val column = segment * segmentBytes + within;
  if (rows.valid)
    return {min(ownRow | addedRow, rows.valid - 1) * rowBytes, column,
            hasSource};
  Val ownOffset = ownRow * rowBytes;
  return {ownOffset + addedRow * rowBytes, column, hasSource};
}

void StagedPart::emitAsyncCopies(Val step, Val target, Val stage) const {
  Emitter &b = kernel->b;
  int64_t threads = kernel->launch.threads;
  Val start = step * getStepBytes();
  // Whole steps need no bounds. Past the end they copy the last one again.
  int64_t knownBytes = rowBytes.getConstant().value_or(0);
  bool hasWholeSteps = knownBytes > 0 && knownBytes % getStepBytes() == 0;
  if (hasWholeSteps)
    start = min(start, knownBytes - getStepBytes());
  Val remaining = rowBytes - start;

  for (int64_t first = 0; first < countLanes(); first += threads) {
    Piece piece = locate(b.constant(b.i32, first / threads));
    Val isValid = hasWholeSteps ? piece.hasSource
                                : piece.hasSource & (piece.column < remaining);
    // A branch that whole waves take keeps the loop's counters in scalar
    // registers.
    Val own =
        countLanes() >= kernel->device.family.waveSize ? waveStart : thread;
    Val takesPart =
        countLanes() >= threads ? b.constant(b.i1, 1) : own < countLanes();
    b.emitIf(takesPart, [&] {
      kernel->device.copyAsync(
          {base, start, piece.rowOffset + piece.column,
           target + waveStart * laneBytes + stage + first * laneBytes,
           target + thread * laneBytes + stage + first * laneBytes,
           static_cast<int>(pieceBytes), isValid});
    });
  }
}

void StagedPart::emitPlainCopies(Val step, Val target, Val stage) const {
  Emitter &b = kernel->b;
  int64_t threads = kernel->launch.threads;
  b.emitLoop(thread, countLanes(), threads, [&](Val index) {
    Piece piece = locate(index / threads);
    Val column = step * getStepBytes() + piece.column;
    Val validBits = (source.length * source.bits).to(b.i32) - column * 8;
    validBits = select(piece.hasSource, min(validBits, segmentBytes * 8), 0);
    Val address = base + (piece.rowOffset + column);
    Val bytes =
        kernel->loadPiecemeal(address, validBits, pieceBytes, source.bits);
    b.store(bytes.as(b.i32), target + index * laneBytes + stage, laneBytes);
  });
}

void StagedPart::emitCopies(Val step, Val target, Val stage) const {
  kernel->b.emitIf(
      isAsync, [&] { emitAsyncCopies(step, target, stage); },
      [&] { emitPlainCopies(step, target, stage); });
}
