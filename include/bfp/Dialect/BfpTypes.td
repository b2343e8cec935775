#ifndef BFP_DIALECT_BFPTYPES_TD
#define BFP_DIALECT_BFPTYPES_TD

include "bfp/Dialect/BfpBase.td"
include "bfp/Format/Rules.td"
include "mlir/IR/AttrTypeBase.td"

def Bfp_FormatAttr : AttrDef<Bfp_Dialect, "Format"> {
  let mnemonic = "format";
  let summary = "A block-scaled number format";
  let parameters = (ins "Format":$value);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Bfp_ScaleRuleAttr : EnumAttr<Bfp_Dialect, Bfp_ScaleRule, "rule"> {
  let assemblyFormat = "`<` $value `>`";
}
def Bfp_RoundingAttr : EnumAttr<Bfp_Dialect, Bfp_Rounding, "rounding"> {
  let assemblyFormat = "`<` $value `>`";
}
def Bfp_PrecisionAttr : EnumAttr<Bfp_Dialect, Bfp_Precision, "precision"> {
  let assemblyFormat = "`<` $value `>`";
}

def Bfp_TensorType : TypeDef<Bfp_Dialect, "BlockTensor"> {
  let mnemonic = "tensor";
  let summary = "block-scaled tensor";
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "Format":$format,
                        "int64_t":$axis, "Layout":$layout);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxRank = 16;

    int64_t getRank() const { return getShape().size(); }
    Storage getStorage() const;
    /// The builtin tensor type of each part, in storage order.
    SmallVector<RankedTensorType, 3> getPartTypes() const;
    BlockTensorType withLayout(Layout layout) const;
  }];
}

def Bfp_DenseTensor : RankedTensorOf<[F32, BF16, F16]>;
def Bfp_AnyTensor : AnyTypeOf<[Bfp_DenseTensor, Bfp_TensorType]>;
def Bfp_TensorScale : 0DTensorOf<[F32]>;

#endif // BFP_DIALECT_BFPTYPES_TD
