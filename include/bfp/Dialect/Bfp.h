// The bfp dialect: its attributes, its type and its ops.

#ifndef BFP_DIALECT_BFP_H
#define BFP_DIALECT_BFP_H

#include "bfp/Layout/Storage.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "bfp/Dialect/BfpDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "bfp/Dialect/BfpAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "bfp/Dialect/BfpTypes.h.inc"

#define GET_OP_CLASSES
#include "bfp/Dialect/BfpOps.h.inc"

namespace mlir::bfp {

/// The logical shape of a dense or block-scaled tensor type.
ArrayRef<int64_t> getLogicalShape(Type tensorType);

/// Converts between f32, bf16 or f16 and its row in the table of encodings.
const Encoding &getDenseEncoding(Type floatType);
FloatType getFloatType(MLIRContext *context, const Encoding &encoding);

} // namespace mlir::bfp

#endif // BFP_DIALECT_BFP_H
