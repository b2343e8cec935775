// A model is a C++ function that does what one GPU instruction does. It sees
// one thread, or a whole wave once the lanes that take part have arrived:
//
//   void readFirstLane(Wave &wave) {
//     uint32_t value = wave.getLeader().get<uint32_t>(0);
//     for (Thread &lane : wave.getActiveLanes())
//       lane.setResult(value);
//   }
//   ModelRow row = {"readfirstlane", onWave<Lanes::Active, readFirstLane>};

#ifndef BFP_EMULATOR_GPU_MODEL_H
#define BFP_EMULATOR_GPU_MODEL_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Twine.h"
#include "llvm/Support/Regex.h"

#include <functional>

namespace mlir::bfp::emulator {

class Thread;
class Wave;

/// The lanes that must reach an instruction together.
enum class Lanes {
  /// Whichever ones control flow brings there.
  Active,
  /// Those in the member mask, an operand, that have not exited.
  Masked,
  /// All that have not exited.
  Live,
  /// All.
  Whole,
};

struct Model {
  explicit Model(std::function<void(Thread &)> run)
      : runThread(std::move(run)) {}
  Model(Lanes lanes, std::function<void(Wave &)> run, unsigned maskOperand = 0)
      : runWave(std::move(run)), lanes(lanes), maskOperand(maskOperand) {}

  /// Exactly one of these is set.
  std::function<void(Thread &)> runThread;
  std::function<void(Wave &)> runWave;
  Lanes lanes = Lanes::Active;
  unsigned maskOperand = 0;
};

/// What the parentheses of a pattern matched, from 1; 0 is the whole name.
using Groups = llvm::ArrayRef<llvm::StringRef>;

struct ModelRow {
  /// A regular expression for intrinsic names, less the vendor's prefix and
  /// the suffixes of overloaded types.
  llvm::StringLiteral pattern;
  Model (*bind)(Groups);
};

using ModelTable = llvm::ArrayRef<ModelRow>;

template <void (*Run)(Thread &)>
Model onThread(Groups) {
  return Model(Run);
}

template <Lanes Who, void (*Run)(Wave &)>
Model onWave(Groups) {
  return Model(Who, Run);
}

/// For hints that change no value.
inline Model doNothing(Groups) {
  return Model([](Thread &) {});
}

/// The value of a group of digits.
inline unsigned toNumber(llvm::StringRef digits) {
  return std::stoul(digits.str());
}

/// The first row whose `pattern` matches all of `name`, or null.
template <typename Row>
const Row *findRow(llvm::ArrayRef<Row> rows, llvm::StringRef name,
                   llvm::SmallVectorImpl<llvm::StringRef> &groups) {
  for (const Row &row : rows)
    if (llvm::Regex(("^" + row.pattern + "$").str()).match(name, &groups))
      return &row;
  return nullptr;
}

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_MODEL_H
