#ifndef BFP_DIALECT_BFPBASE_TD
#define BFP_DIALECT_BFPBASE_TD

include "mlir/IR/OpBase.td"

def Bfp_Dialect : Dialect {
  let name = "bfp";
  let cppNamespace = "::mlir::bfp";
  let summary = "Block-scaled tensors";
  let dependentDialects = ["arith::ArithDialect", "tensor::TensorDialect"];
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Bfp_Op<string mnemonic, list<Trait> traits = []>
    : Op<Bfp_Dialect, mnemonic, traits>;

#endif // BFP_DIALECT_BFPBASE_TD
