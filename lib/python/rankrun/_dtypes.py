"""What each dtype of the safetensors format is called in DLPack, NumPy and torch."""

from typing import NamedTuple


class Dtype(NamedTuple):
    dlpack_code: int
    numpy: str | None  # kind and size, as in the array interface
    torch: str | None


DTYPES = {
    "BOOL": Dtype(6, "b1", "bool"),
    "U8": Dtype(1, "u1", "uint8"),
    "I8": Dtype(0, "i1", "int8"),
    "U16": Dtype(1, "u2", "uint16"),
    "I16": Dtype(0, "i2", "int16"),
    "U32": Dtype(1, "u4", "uint32"),
    "I32": Dtype(0, "i4", "int32"),
    "U64": Dtype(1, "u8", "uint64"),
    "I64": Dtype(0, "i8", "int64"),
    "F16": Dtype(2, "f2", "float16"),
    "BF16": Dtype(4, None, "bfloat16"),
    "F32": Dtype(2, "f4", "float32"),
    "F64": Dtype(2, "f8", "float64"),
    "C64": Dtype(5, "c8", "complex64"),
    "F8_E4M3": Dtype(10, None, "float8_e4m3fn"),
    "F8_E4M3FNUZ": Dtype(11, None, "float8_e4m3fnuz"),
    "F8_E5M2": Dtype(12, None, "float8_e5m2"),
    "F8_E5M2FNUZ": Dtype(13, None, "float8_e5m2fnuz"),
    "F8_E8M0": Dtype(14, None, "float8_e8m0fnu"),
    "F6_E2M3": Dtype(15, None, None),
    "F6_E3M2": Dtype(16, None, None),
    "F4": Dtype(17, None, "float4_e2m1fn_x2"),  # one element of torch's holds two of these
}

FROM_NUMPY = {dtype.numpy: name for name, dtype in DTYPES.items() if dtype.numpy}
FROM_TORCH = {f"torch.{dtype.torch}": name for name, dtype in DTYPES.items() if dtype.torch}

AS_BYTES = -1  # in place of a DLPack code: export the tensor as a row of bytes

# The dtypes that every release of torch imports through DLPack.
TORCH_DLPACK_CODES = {
    name: DTYPES[name].dlpack_code for name in ("U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64", "C64")
}
