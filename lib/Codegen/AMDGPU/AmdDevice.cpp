// CDNA4. The weights are every MFMA's first operand, which transposes its
// result, so that a lane's four sums lie along a row.

#include "Codegen/AMDGPU/Amd.h"
#include "Codegen/GPU/Multiplier.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

/// A buffer descriptor's flags for plain 32-bit data, and its size. An offset
/// of that much or more reads zeros.
constexpr int kRawBufferFlags = 0x27000;
constexpr uint32_t kBufferBytes = 0x80000000;
constexpr int64_t kMostVectorLoads = 63, kMostSharedAccesses = 15;

/// AMD's name of an element in a conversion: "fp" has the fewer exponent bits.
std::string getMnemonic(const Encoding &element) {
  return (element.bits > 4 && element.mantissaBits == 2 ? "bf" : "fp") +
         std::to_string(element.bits);
}

class AmdDevice final : public Device {
public:
  AmdDevice(Emitter &b, const GpuFamily &family) : Device(b, family) {
    auto domain = LLVM::AliasScopeDomainAttr::get(b.getContext());
    copyScope = b.getArrayAttr({LLVM::AliasScopeAttr::get(domain)});
    readScope = b.getArrayAttr({LLVM::AliasScopeAttr::get(domain)});
  }

  void markAsKernel(Operation *function, int64_t threads) override {
    function->setAttr("rocdl.kernel", b.getUnitAttr());
    function->setAttr("rocdl.flat_work_group_size",
                      b.getStringAttr(Twine(threads) + "," + Twine(threads)));
  }

  Val getThread() override { return call("workitem.id.x", b.i32, {}); }
  Val getWorkgroup() override { return call("workgroup.id.x", b.i32, {}); }
  Val makeUniform(Val value) override {
    return call("readfirstlane", b.i32, value);
  }

  Val exchange(Val value, int mask) override {
    return call("ds.bpermute", b.i32,
                {((getThread() % family.waveSize) ^ mask) * 4, value});
  }

  int getCopyBytes(int payload) const override { return payload; }

  void copyAsync(const AsyncCopy &copy) override {
    Val buffer =
        call("make.buffer.rsrc", LLVM::LLVMPointerType::get(b.getContext(), 8),
             {copy.base, b.constant(b.i16, 0), b.size(kBufferBytes),
              word(kRawBufferFlags)});
    Val offset = select(copy.isValid, copy.offset, kBufferBytes);
    ROCDL::RawPtrBufferLoadLdsOp::create(
        b, buffer, copy.waveTarget, word(copy.bytes), offset, copy.step,
        word(0), word(0), copyScope, readScope, ArrayAttr());
  }

  void commitCopies() override {}

  void waitForCopies(int64_t pending, int64_t copiesPerGroup) override {
    wait(std::min(pending * copiesPerGroup, kMostVectorLoads - 1),
         kMostSharedAccesses);
  }

  // A fence would also wait for the copies of later stages.
  void barrier() override {
    wait(kMostVectorLoads, 0);
    call("s.barrier", nullptr, {});
  }

  // Unless told otherwise, LLVM waits for every copy in flight before any read.
  Val loadStaged(Val address, Type type, unsigned alignment) override {
    Val value = b.load(address, type, alignment);
    auto load = cast<LLVM::LoadOp>(Value(value).getDefiningOp());
    load.setAliasScopesAttr(readScope);
    load.setNoaliasScopesAttr(copyScope);
    return value;
  }

  // 256 bytes are read at a time: rows 0 to 3 and 12 to 15 at one position,
  // with rows 4 to 11 at the next.
  Val getSwizzle(Val row, int64_t slots) override {
    return slots == 4 ? row / 8 * 2 : slots == 8 ? row / 2 : row;
  }

  std::pair<Val, Val> getRowAndQuarter(Val lane) override {
    return {lane % 16, lane / 16};
  }

  Val multiplyOctets(const MatrixAtom &atom, Val lhs, ArrayRef<Val> rhs,
                     Val sums) override {
    Type type = atom.element == "f16" ? b.f16 : b.getBF16Type();
    return call(
        "mfma.f32.16x16x32." + atom.element, sums.getType(),
        {rhs[0].as(type), lhs.as(type), sums, word(0), word(0), word(0)});
  }

  // FP6 is converted 32 at a time, which would take too many registers.
  Val widenOctet(const Encoding &element, Val bytes, Type wide,
                 Val scaleCode) override {
    if (!isNarrowFloat(element) || element.bits == 6)
      return {};
    Val words = bytes.as(b.i32), scale = scaleCode ? (scaleCode << 23).as(b.f32)
                                                   : b.constant(b.f32, 1.0);
    int64_t pairsPerWord = 16 / element.bits;
    Vals pairs;
    for (int64_t i = 0; i < 4; ++i)
      pairs.push_back(widenPair(element, wide, words[i / pairsPerWord],
                                i % pairsPerWord, scale));
    return concat(pairs);
  }

  std::unique_ptr<Multiplier>
  createScaledMultiplier(const MultiplierSetup &setup) override {
    return createScaledMfma(setup);
  }

  SumLayout getSumLayout(const MatrixAtom &, Val lane) override {
    auto [row, quarter] = getRowAndQuarter(lane);
    return {16, 16, row, quarter * 4, 4, {{0, 0}}, 4};
  }

  Val startSums() override { return b.constant(b.vector(b.f32, 4), 0.0); }

  // LLVM 22 would sink a scaled MFMA into the divergent branch that stores its
  // result, where inactive lanes would feed it stale registers.
  Val finishSums(Val sums) override {
    b.emitAssembly("", "v", nullptr, sums);
    return sums;
  }

  Val decode(const Encoding &encoding, Val codes) override {
    Val values =
        encoding.bits == 6
            ? Val()
            : mapPairs(encoding, codes, [&](Val low, Val high) {
                return widenPair(encoding, b.f32, low | (high << encoding.bits),
                                 0, b.constant(b.f32, 1.0));
              });
    return values ? values : Device::decode(encoding, codes);
  }

  // FP6 is narrowed 32 at a time, by an instruction whose registers LLVM 22
  // overlaps, so it keeps the portable steps.
  Val encode(const Encoding &encoding, Val values) override {
    Val codes =
        encoding.bits == 6
            ? Val()
            : mapPairs(encoding, values, [&](Val low, Val high) {
                // The conversions do not saturate.
                double largest = encoding.getLargest();
                Type type = encoding.bits == 4 ? b.i32 : b.vector(b.i16, 2);
                Val pair =
                    call("cvt.scalef32.pk." + getMnemonic(encoding) + ".f32",
                         type,
                         {b.constant(type, 0), clamp(low, -largest, largest),
                          clamp(high, -largest, largest),
                          b.constant(b.f32, 1.0), getSelector(encoding, 0)})
                        .as(b.i8);
                return unpack(pair.slice(0, encoding.bits / 4), encoding.bits);
              });
    return codes ? codes : Device::encode(encoding, values);
  }

private:
  Val word(int64_t number) { return b.constant(b.i32, number); }
  Val call(const Twine &name, Type result, ArrayRef<Val> arguments) {
    return b.callIntrinsic(("llvm.amdgcn." + name).str(), result, arguments);
  }

  /// Until at most so many of each are unfinished. The first count is split.
  void wait(int64_t vectorLoads, int64_t sharedAccesses) {
    constexpr int kAnyExports = 7 << 4;
    call("s.waitcnt", nullptr,
         word(vectorLoads % 16 | vectorLoads / 16 << 14 | kAnyExports |
              sharedAccesses << 8));
  }

  Val getSelector(const Encoding &element, int64_t pair) {
    return b.constant(element.bits == 4 ? b.i32 : b.i1, pair);
  }

  /// One of a word's pairs of codes, times the power of two in `scale`'s
  /// exponent.
  Val widenPair(const Encoding &element, Type wide, Val codes, int64_t pair,
                Val scale) {
    return call("cvt.scalef32.pk." + getDenseEncoding(wide).name + "." +
                    getMnemonic(element),
                b.vector(wide, 2), {codes, scale, getSelector(element, pair)});
  }

  ArrayAttr copyScope, readScope;
};

} // namespace

std::unique_ptr<Device> bfp::createAmdDevice(Emitter &b,
                                             const GpuFamily &family) {
  return std::make_unique<AmdDevice>(b, family);
}
