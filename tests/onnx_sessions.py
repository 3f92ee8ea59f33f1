"""Running exported policies. The extra onnx needs a newer torch than the rest, so it may be absent."""

from importlib.util import find_spec

import pytest

needs_onnx = pytest.mark.skipif(not find_spec("onnxscript"), reason="the extra onnx is not installed")


def session_of(model):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
