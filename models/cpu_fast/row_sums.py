"""A fixed sparse matrix, applied to each item of a batch."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag


class RowSums:
    """`matrix` [outputs, inputs] times each of up to `items` matrices [inputs, width].

    Torch's embedding kernel computes just this, weighted sums of chosen rows, and is three times as fast as its
    sparse product.
    """

    def __init__(self, matrix: sparse.sparray, items: int = 1) -> None:
        self.outputs = matrix.shape[0]
        whole = sparse.kron(sparse.eye_array(items), matrix, format="csr")
        self.rows, self.starts = whole.indices.astype(np.int32), whole.indptr.astype(np.int32)
        self.weights = whole.data.astype(np.float32)

    def __call__(self, x: Tensor) -> Tensor:
        """[N, inputs, width] -> [N, outputs, width]."""
        starts = self.starts[: len(x) * self.outputs + 1]
        rows = torch.from_numpy(self.rows[: starts[-1]])
        weights = torch.from_numpy(self.weights[: starts[-1]])
        sums = embedding_bag(
            rows,
            x.contiguous().flatten(0, 1),
            torch.from_numpy(starts),
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        return sums.view(len(x), self.outputs, -1)
