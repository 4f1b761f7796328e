"""Building small graphs for ONNX Runtime, which has quick 8-bit kernels for both x86 and Arm."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, on import; without it the runtime reports to its maker
import onnxruntime

_MAX_THREADS = 8
"""More would only take cores from the robot's other work."""
_CONTRIB_OPERATORS = {"MatMulIntegerToFloat", "MultiHeadAttention", "Gelu"}
"""ONNX Runtime's own operators, in the domain com.microsoft."""
_caller = threading.local()

Value = str
"""The name of a node's output."""


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else min(len(os.sched_getaffinity(0)), _MAX_THREADS)


def take_share_of_cores(sharers: int) -> None:
    """Limit the calling thread's programs to 1 / `sharers` of the cores. Side by side, they are quicker that way."""
    _caller.threads = max(thread_count() // sharers, 1)


class Program:
    def __init__(self, model: bytes) -> None:
        self._model, self._lock = model, threading.Lock()
        self._sessions: dict[int, Any] = {}

    def __call__(self, **inputs: np.ndarray) -> list[np.ndarray]:
        threads = getattr(_caller, "threads", 0) or thread_count()
        with self._lock:
            session = self._sessions.get(threads) or self._sessions.setdefault(threads, self._start(threads))
        return session.run(None, inputs)

    def _start(self, threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the robot's SLAM needs the cores
        onnxruntime.disable_telemetry_events()  # in case the user's program imported it first
        return onnxruntime.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])


class Graph:
    def __init__(self, inputs: Mapping[Value, tuple[type, Sequence[int | None]]]) -> None:
        """Each input has a type and a shape."""
        self._inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)
            for name, (kind, shape) in inputs.items()
        ]
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        """An operand is a Value, a constant, or "" for one that is left out."""
        names = [each if isinstance(each, Value) else self._constant(np.asarray(each)) for each in operands]
        result, domain = f"node{len(self._nodes)}", "com.microsoft" if operator in _CONTRIB_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain, **attributes))
        return result

    def compile(self, *outputs: Value) -> Program:
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self._nodes, "graph", self._inputs, results, self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return Program(helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString())

    def _constant(self, array: np.ndarray) -> Value:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array, name))
        return name
