"""Integer operations. Their `accumulate` methods are the specification for every back end.

Feature maps are frames x rows x columns x channels. In memory, channels vary slowest and frames
fastest, which gives NumPy long, uniform runs.
"""

from tritflow_ir.ops.base import Operation
from tritflow_ir.ops.elementwise import Add, Concat, PixelMultiply
from tritflow_ir.ops.linear import MAX_WEIGHT_MAGNITUDE, Conv, Dense, WeightedOperation
from tritflow_ir.ops.pooling import MaxPool, SumPool
from tritflow_ir.ops.upsampling import DepthToSpace, Upsample
from tritflow_ir.ops.window import POINTWISE, Window

__all__ = [
    "MAX_WEIGHT_MAGNITUDE",
    "POINTWISE",
    "Add",
    "Concat",
    "Conv",
    "Dense",
    "DepthToSpace",
    "MaxPool",
    "Operation",
    "PixelMultiply",
    "SumPool",
    "Upsample",
    "WeightedOperation",
    "Window",
]
