// The table of multiply-accumulate instructions.

#include "bfp/Target/Target.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

using enum Atom::Operand;

/// Fastest first.
constexpr Atom kAtoms[] = {
    {"vpdpbssd", I8, Avx10v2, 16, "llvm.x86.avx10.vpdpbssd.512"},
    {.name = "vpdpbusd",
     .operand = I8,
     .features = Avx512Vnni,
     .lanes = 16,
     .intrinsic = "llvm.x86.avx512.vpdpbusd.512",
     .hasUnsignedWeights = true},
    {.name = "vpdpbusd",
     .operand = I8,
     .features = AvxVnni,
     .lanes = 8,
     .intrinsic = "llvm.x86.avx512.vpdpbusd.256",
     .hasUnsignedWeights = true},
    {.name = "vpmaddubsw",
     .operand = I8,
     .features = Avx512,
     .lanes = 16,
     .intrinsic = "llvm.x86.avx512.pmaddubs.w.512",
     .accumulates = false,
     .hasUnsignedWeights = true,
     .hasNarrowSums = true},
    {.name = "vpmaddubsw",
     .operand = I8,
     .features = Avx2,
     .lanes = 8,
     .intrinsic = "llvm.x86.avx2.pmadd.ub.sw",
     .accumulates = false,
     .hasUnsignedWeights = true,
     .hasNarrowSums = true},
    {"vdpphps", F16, Avx10v2, 16, "llvm.x86.avx10.vdpphps.512"},
    {"vdpbf16ps", BF16, Avx512Bf16 | Avx512Vbmi, 16,
     "llvm.x86.avx512bf16.dpbf16ps.512"},
    {.name = "vpmaddwd",
     .operand = I16,
     .features = Avx512,
     .lanes = 16,
     .intrinsic = "llvm.x86.avx512.pmaddw.d.512",
     .accumulates = false},
    {.name = "vpmaddwd",
     .operand = I16,
     .features = Avx2,
     .lanes = 8,
     .intrinsic = "llvm.x86.avx2.pmadd.wd",
     .accumulates = false},
    {"vfmadd231ps", F32, Avx512, 16, ""},
    {"vfmadd231ps", F32, Avx2, 8, ""},
    {"fmuladd", F32, 0, 4, ""},
};

} // namespace

SmallVector<const Atom *> Target::getAtoms() const {
  SmallVector<const Atom *> atoms;
  for (const Atom &atom : kAtoms)
    if (has(atom.features) && atom.lanes == getLanes())
      atoms.push_back(&atom);
  return atoms;
}

const Atom *Target::getAtom(StringRef name) const {
  for (const Atom *atom : getAtoms())
    if (atom->name == name)
      return atom;
  return nullptr;
}
