"""The geometry of a sliding window."""

from dataclasses import dataclass

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.types import Bounds, Integers, Shape


@dataclass(frozen=True)
class Window:
    """Pairs are (rows, columns); `padding` is (top, left, bottom, right)."""

    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)

    def get_output_size(self, shape: Shape) -> tuple[int, int]:
        top, left, bottom, right = self.padding
        return (
            (shape.rows + top + bottom - self.kernel[0]) // self.stride[0] + 1,
            (shape.columns + left + right - self.kernel[1]) // self.stride[1] + 1,
        )

    def infer_output_shape(self, shape: Shape, channel_count: int) -> Shape:
        if min(*self.kernel, *self.stride) < 1 or min(self.padding) < 0:
            raise TritflowError(
                f"expected a positive kernel and stride and no negative padding, got {self!r}"
            )
        output_shape = Shape(*self.get_output_size(shape), channel_count)
        if min(output_shape) < 1:
            raise TritflowError(
                f"kernel {self.kernel} is larger than the feature map {tuple(shape[:2])} "
                f"with padding {self.padding}"
            )
        return output_shape

    def pad_bounds(self, bounds: Bounds, pad_value: int) -> Bounds:
        return bounds.include_value(pad_value) if any(self.padding) else bounds

    def extract_patches(self, maps: Integers, pad_value: int) -> Integers:
        """Return a view: frames x rows x columns x kernel rows x kernel columns x channels."""
        top, left, bottom, right = self.padding
        if any(self.padding):
            frame_count, rows, columns, channels = maps.shape
            shape = frame_count, top + rows + bottom, left + columns + right, channels
            unpadded, maps = maps, np.full_like(maps, pad_value, shape=shape)
            maps[:, top : top + rows, left : left + columns] = unpadded
        view = np.lib.stride_tricks.sliding_window_view(maps, self.kernel, axis=(1, 2))
        return np.moveaxis(view[:, :: self.stride[0], :: self.stride[1]], 3, 5)

    def transpose(self) -> Window:
        top, left, bottom, right = self.padding
        return Window(self.kernel[::-1], self.stride[::-1], (left, top, right, bottom))

    def __str__(self) -> str:
        return "{}\N{MULTIPLICATION SIGN}{}".format(*self.kernel)


POINTWISE = Window((1, 1))
