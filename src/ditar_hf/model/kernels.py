"""Linear layers packed for inference. Every private torch operator that we use is here."""

import warnings
from functools import partial
from typing import Literal, get_args

import torch
from torch import nn

Precision = Literal["float32", "float16", "bfloat16", "int8"]
PRECISIONS = ("auto", *get_args(Precision))

_HAS_FBGEMM = "fbgemm" in torch.backends.quantized.supported_engines
_SMALLEST_INT8_SIDE = 256  # Narrow layers hold inputs and outputs: they cost little and rounding hurts them most.


def has_native_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def choose_precision(requested: str, dtype: torch.dtype, device: torch.device) -> Precision:
    """`"auto"` is the fastest arithmetic on `device` that keeps all the bits of weights stored as `dtype`."""
    if requested not in PRECISIONS:
        raise ValueError(f"precision is {requested!r}, but must be one of {', '.join(PRECISIONS)}.")
    if requested == "int8" and not (device.type == "cpu" and _HAS_FBGEMM):
        raise ValueError("precision='int8' needs an x86 CPU. Leave it at 'auto'.")
    if requested != "auto":
        return requested  # type: ignore[return-value]
    if dtype == torch.bfloat16 and (device.type != "cpu" or has_native_bfloat16()):
        return "bfloat16"
    return "float16" if dtype.itemsize == 2 and device.type == "cpu" and _HAS_FBGEMM else "float32"


def activation_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """On a CPU only the matrix products are narrow: everything else there is fastest in float32."""
    return torch.float32 if device.type == "cpu" else getattr(torch, precision)


class PackedLinear(nn.Module):
    """A frozen linear layer in the layout that its kernel reads fastest."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, precision: Precision) -> None:
        super().__init__()
        dtype = activation_dtype(precision, weight.device)
        weight, bias = weight.detach(), None if bias is None else bias.detach().to(dtype)
        if precision == "int8" and min(weight.shape) < _SMALLEST_INT8_SIDE:
            precision = "float16"
        if weight.is_cpu and precision == "bfloat16" and has_native_bfloat16():
            packed = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), 16)
            self.forward = partial(_bfloat16, packed, None if bias is None else bias.bfloat16())
        elif weight.is_cpu and precision == "int8":
            self.forward = partial(_int8, _pack_int8(weight.float()), bias)
        elif weight.is_cpu and precision != "float32" and _HAS_FBGEMM:
            # Half the memory traffic, with float32 arithmetic.
            self.forward = partial(_float16, torch.ops.quantized.linear_prepack_fp16(weight.float(), bias))
        else:
            self.forward = partial(nn.functional.linear, weight=weight.to(dtype), bias=bias)


def _float16(packed: torch.ScriptObject, hidden: torch.Tensor) -> torch.Tensor:
    return torch.ops.quantized.linear_dynamic_fp16.default._op(hidden, packed)  # Past a slow check for tracing.


def _bfloat16(packed: torch.Tensor, bias: torch.Tensor | None, hidden: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(hidden.bfloat16(), packed, bias, "none", [], "").float()


def _pack_int8(weight: torch.Tensor) -> torch.ScriptObject:
    scales = weight.abs().amax(1).clamp(min=1e-12).double() / 127
    with warnings.catch_warnings(action="ignore"):  # Quantised tensors are deprecated, but fbgemm takes nothing else.
        quantized = torch.quantize_per_channel(
            weight, scales, torch.zeros(len(scales), dtype=torch.long), 0, torch.qint8
        )
    return torch.ops.quantized.linear_prepack(quantized, None)


def _int8(packed: torch.ScriptObject, bias: torch.Tensor | None, hidden: torch.Tensor) -> torch.Tensor:
    # The kernel has one scale for the whole input, so a loud row would round the others away.
    scale = hidden.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
    seven_bits = not torch.cpu._is_vnni_supported()  # Older instructions saturate on full bytes.
    output = torch.ops.quantized.linear_dynamic.default(hidden / scale, packed, seven_bits).mul_(scale)
    return output if bias is None else output.add_(bias)


def pack[M: nn.Module](module: M, precision: Precision) -> M:
    """Replace every `nn.Linear` inside `module`, in place."""
    for name, child in list(module.named_children()):
        packed = (
            PackedLinear(child.weight, child.bias, precision) if type(child) is nn.Linear else pack(child, precision)
        )
        setattr(module, name, packed)
    return module.eval()
