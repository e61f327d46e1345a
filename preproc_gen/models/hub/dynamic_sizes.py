"""This module keeps the image size dynamic in two PyTorch functions that would freeze it.

While a graph is captured, a size is a symbol. `torch.as_tensor` and `torch.linspace` turn such a
symbol into the number that it happens to have, and the export then works at that size only.
Deformable DETR calls both. This module needs the `export` extra.
"""

from typing import Any

import torch


class WithDynamicSizes(torch.nn.Module):  # type: ignore[misc]
    """Runs a module with those two functions replaced by equivalents that accept symbols."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, pixel_values: Any, pixel_mask: Any = None) -> Any:
        """Run the wrapped module while the replacements are active."""
        with _Replacements():
            if pixel_mask is None:
                return self.module(pixel_values)
            return self.module(pixel_values, pixel_mask)


class _Replacements(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Replaces the calls to `torch.as_tensor` and `torch.linspace` that receive a symbol."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if function is torch.as_tensor and args and _has_symbol(args[0]):
            return _stack_numbers(args[0], options)
        if function is torch.linspace and len(args) == 3 and _has_symbol(args[2]):
            start, end, count = args
            interval_count = _stack_numbers(count - 1, options).clamp(min=1)
            step = _stack_numbers(end - start, options) / interval_count
            return start + torch.arange(count, **options) * step
        return function(*args, **options)


def _has_symbol(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_symbol, value))
    return isinstance(value, torch.SymInt)


def _stack_numbers(value: Any, options: dict[str, Any]) -> Any:
    """Return a tensor of a number, or of nested lists of numbers, any of which may be a symbol."""
    if isinstance(value, list | tuple):
        return torch.stack([_stack_numbers(item, options) for item in value])
    return torch.scalar_tensor(value, **options)
