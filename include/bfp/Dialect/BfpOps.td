#ifndef BFP_DIALECT_BFPOPS_TD
#define BFP_DIALECT_BFPOPS_TD

include "bfp/Dialect/BfpTypes.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Bfp_QuantizeOp : Bfp_Op<"quantize", [Pure, AttrSizedOperandSegments]> {
  let arguments = (ins Bfp_DenseTensor:$source,
                       Optional<AnyRankedTensor>:$scales,
                       Optional<Bfp_TensorScale>:$tensor_scale,
                       Optional<I64>:$seed,
                       OptionalAttr<Bfp_ScaleRuleAttr>:$rule,
                       DefaultValuedAttr<Bfp_RoundingAttr, "Rounding::NearestEven">:$rounding);
  let results = (outs Bfp_TensorType:$result);
  let extraClassDeclaration = [{
    /// The rule as written, or else the format's default.
    ScaleRule getEffectiveRule();
  }];
}

def Bfp_TensorScaleOp : Bfp_Op<"tensor_scale", [Pure]> {
  let arguments = (ins Bfp_DenseTensor:$source, Bfp_FormatAttr:$format,
                       OptionalAttr<Bfp_ScaleRuleAttr>:$rule);
  let results = (outs Bfp_TensorScale:$result);
  let extraClassDeclaration = [{
    ScaleRule getEffectiveRule();
  }];
}

def Bfp_DequantizeOp : Bfp_Op<"dequantize", [Pure]> {
  let arguments = (ins Bfp_TensorType:$source);
  let results = (outs Bfp_DenseTensor:$result);
}

def Bfp_ConstantOp : Bfp_Op<"constant", [Pure, ConstantLike]> {
  let arguments = (ins ArrayAttr:$parts);
  let results = (outs Bfp_TensorType:$result);
}

def Bfp_FromPartsOp : Bfp_Op<"from_parts", [Pure, AttrSizedOperandSegments]> {
  let arguments = (ins Variadic<AnyRankedTensor>:$parts,
                       Variadic<Index>:$dynamic_sizes);
  let results = (outs Bfp_TensorType:$result);
}

def Bfp_ToPartsOp : Bfp_Op<"to_parts", [Pure]> {
  let arguments = (ins Bfp_TensorType:$source);
  let results = (outs Variadic<AnyRankedTensor>:$parts);
}

def Bfp_PackOp : Bfp_Op<"pack", [Pure]> {
  let arguments = (ins Bfp_TensorType:$source);
  let results = (outs Bfp_TensorType:$result);
}

def Bfp_DimOp : Bfp_Op<"dim", [Pure]> {
  let arguments = (ins Bfp_TensorType:$source, I64Attr:$axis);
  let results = (outs Index:$result);
}

def Bfp_SliceOp : Bfp_Op<"slice", [Pure, AttrSizedOperandSegments]> {
  let arguments = (ins Bfp_TensorType:$source, I64Attr:$axis,
                       OptionalAttr<I64Attr>:$offset,
                       Optional<Index>:$dynamic_offset,
                       Optional<Index>:$dynamic_size);
  let results = (outs Bfp_TensorType:$result);
}

def Bfp_ReshapeOp : Bfp_Op<"reshape", [Pure]> {
  let arguments = (ins Bfp_TensorType:$source, Variadic<Index>:$dynamic_sizes);
  let results = (outs Bfp_TensorType:$result);
}

def Bfp_TransposeOp : Bfp_Op<"transpose", [Pure]> {
  let arguments = (ins Bfp_TensorType:$source, DenseI64ArrayAttr:$permutation);
  let results = (outs Bfp_TensorType:$result);
}

def Bfp_MatmulOp : Bfp_Op<"matmul", [Pure, AttrSizedOperandSegments, IsolatedFromAbove]> {
  let arguments = (ins Bfp_AnyTensor:$lhs, Bfp_AnyTensor:$rhs,
                       Optional<Bfp_DenseTensor>:$acc,
                       Optional<Bfp_TensorScale>:$lhs_tensor_scale,
                       Variadic<Bfp_DenseTensor>:$epilogue_operands,
                       UnitAttr:$transpose_b,
                       OptionalAttr<Bfp_FormatAttr>:$lhs_format,
                       OptionalAttr<Bfp_ScaleRuleAttr>:$lhs_rule,
                       DefaultValuedAttr<Bfp_PrecisionAttr, "Precision::Full">:$precision);
  let results = (outs Bfp_AnyTensor:$result);
  let regions = (region MaxSizedRegion<1>:$epilogue);
  let extraClassDeclaration = [{
    /// The rule that quantizes `lhs`. Requires `lhs_format`.
    ScaleRule getEffectiveLhsRule();
    /// The axes of `rhs` that hold K and N.
    int64_t getRhsDepthAxis();
    int64_t getRhsColumnAxis();
  }];
}

def Bfp_YieldOp : Bfp_Op<"yield", [Pure, ReturnLike, Terminator]> {
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif // BFP_DIALECT_BFPOPS_TD
