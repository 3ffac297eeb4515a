"""The ONNX standard's node cases, through generated code. A case may be refused, but never wrong."""

import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
import seamweld
from onnx import numpy_helper
from onnx.backend.test.case import node

with warnings.catch_warnings():
    # The cases overflow and divide by zero on purpose.
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in node.collect_testcases(None)}
