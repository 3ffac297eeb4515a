"""Replaces itself with a further module in Seamweld's native library."""

import importlib.util
import sys

from seamweld import _native

_spec = importlib.util.spec_from_file_location(__name__, _native.__file__)
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
