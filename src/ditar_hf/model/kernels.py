from typing import Literal

Precision = Literal["float32", "bfloat16", "int8"]


def pack(module, precision):
    return module
