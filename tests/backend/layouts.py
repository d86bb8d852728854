"""The sizes and layouts of operands that the tests of products draw from."""

import numpy as np
import pytest
from hypothesis import strategies as st

from toolkit.backend.cpu.processor import processor

OWN_PRODUCTS = pytest.mark.skipif(
    not processor().vector_bytes, reason="this processor uses its BLAS"
)
SIZES = st.sampled_from([1, 2, 5, 7, 16, 17, 33, 48, 64, 65, 129, 390])
LAYOUTS = st.sampled_from(["rows", "columns", "strided", "reversed"])


def laid_out(x, layout):
    if layout == "columns":
        return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    if layout == "strided":
        return np.repeat(x, 2, -1)[..., ::2]
    return x[..., ::-1, :].copy()[..., ::-1, :] if layout == "reversed" else x
