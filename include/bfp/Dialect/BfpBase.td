#ifndef BFP_DIALECT_BFPBASE_TD
#define BFP_DIALECT_BFPBASE_TD

include "mlir/IR/OpBase.td"

def Bfp_Dialect : Dialect {
  let name = "bfp";
  let cppNamespace = "::mlir::bfp";
  let summary = "Block-scaled tensors";
  let description = [{
    A block-scaled tensor stores narrow elements, and one scale for each block of
    them along one axis. This dialect has a type for such tensors, ops that
    convert and rearrange them, and a matmul that reads them directly.

    ```mlir
    func.func @layer(%x: tensor<?x4096xf32>, %w: !bfp.tensor<11008x4096, mxfp4>)
        -> tensor<?x11008xf32> {
      %q = bfp.quantize %x : tensor<?x4096xf32> to !bfp.tensor<?x4096, mxint8>
      %y = bfp.matmul %q, %w transpose_b
          : !bfp.tensor<?x4096, mxint8>, !bfp.tensor<11008x4096, mxfp4> -> tensor<?x11008xf32>
      return %y : tensor<?x11008xf32>
    }
    ```

    The type is not a builtin tensor, because `tensor` ops could split a block or
    drop an encoding. Folding and canonicalization never change a bit of any
    result. A constraint on dynamic sizes is checked when the program runs.
    [Numerics](numerics.md) defines every rounding.
  }];
  let dependentDialects = ["arith::ArithDialect", "tensor::TensorDialect"];
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Bfp_Op<string mnemonic, list<Trait> traits = []>
    : Op<Bfp_Dialect, mnemonic, traits>;

#endif // BFP_DIALECT_BFPBASE_TD
