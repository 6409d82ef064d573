"""A builder of ONNX graphs. A value is referenced by its name, and an array becomes a constant."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import AttributeProto, helper, numpy_helper

import boostwood

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 21, ML_DOMAIN: 5}  # The first whose TreeEnsemble has a float64 output.
IR_VERSION = 10
ROWS = "rows"
MAX_BYTES = 2**31 - 2**24  # The limit of Protocol Buffers, less a margin for names.

type Value = str | np.ndarray


class Graph:
    """A graph under construction. Generated names never collide with `input_names`."""

    def __init__(self, input_names: Iterable[str] = ()) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "boostwood", [], []),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
            producer_name="boostwood",
            producer_version=boostwood.__version__,
        )
        self._graph, self._used_names, self._n_bytes = self.model.graph, set(input_names), 0

    def reserve_name(self, name: str) -> str:
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        return name

    def add_input(
        self, name: str, dtype: DTypeLike, shape: Sequence[int], description: str = ""
    ) -> str:
        self._graph.input.append(create_value_info(name, dtype, [ROWS, *shape], description))
        return name

    def add_output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        name = self.reserve_name(name)
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(create_value_info(name, dtype, [ROWS, *shape]))

    def add_node(self, operator: str, *inputs: Value, **attributes: object) -> str:
        return self.add_multi_output_node(1, operator, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, n_outputs: int, operator: str, *inputs: Value, **attributes: object
    ) -> list[str]:
        """Add an operator, and return the names of its outputs."""
        names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        outputs = [
            self.reserve_name(f"{operator}_{len(self._used_names)}") for _ in range(n_outputs)
        ]
        domain = ML_DOMAIN if operator in ("LabelEncoder", "TreeEnsemble") else ""
        node = self._graph.node.add(op_type=operator, domain=domain, input=names, output=outputs)
        for name, value in attributes.items():
            node.attribute.append(self._create_attribute(name, value))
        return outputs

    def add_constant(self, array: np.ndarray) -> str:
        self._count_bytes(array.nbytes)
        name = self.reserve_name(f"constant_{len(self._used_names)}")
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_cast(self, value: str, dtype: DTypeLike) -> str:
        return self.add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def gather_columns(self, matrix: str, columns: ArrayLike) -> str:
        """Select columns as a matrix, or as a vector if `columns` is one integer."""
        return self.add_node("Gather", matrix, to_integers(columns), axis=1)

    def concatenate_columns(self, matrices: Sequence[str]) -> str:
        return matrices[0] if len(matrices) == 1 else self.add_node("Concat", *matrices, axis=1)

    # ONNX Runtime removes an Add of 0 and a Mul by 1, and compares a scalar constant as float32,
    # so it would also remove 1e-50 and 1 + 1e-9. These two methods emit operators that it keeps.

    def add_terms(self, value: str, terms: ArrayLike) -> str:
        return self.add_node("Sum", value, to_floats(terms)) if np.any(terms) else value

    def multiply_factors(self, value: str, factors: ArrayLike) -> str:
        array = to_floats(factors)
        if (array == 1).all():
            return value
        if array.size == 1 and abs(array.item() - 1) < 1e-6:
            return self.add_node("Mul", self.add_node("Neg", value), to_floats(-array))
        return self.add_node("Mul", value, array)

    def _create_attribute(self, name: str, value: object) -> AttributeProto:
        """Convert an int64 array to a list of integers, and any other array to a tensor."""
        if not isinstance(value, np.ndarray):
            return helper.make_attribute(name, value)
        if value.dtype == np.int64:
            self._count_bytes(len(value) * (2 + int(value.max(initial=0)).bit_length() // 7))
            # `make_attribute` would check the type of each of millions of elements.
            return AttributeProto(name=name, type=AttributeProto.INTS, ints=value.tolist())
        self._count_bytes(value.nbytes)
        return helper.make_attribute(name, numpy_helper.from_array(value))

    def _count_bytes(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes
        if self._n_bytes > MAX_BYTES:
            raise ValueError(
                "This model would exceed the 2 GiB that an ONNX file can hold. Fit fewer or "
                "smaller trees."
            )


def create_value_info(
    name: str, dtype: DTypeLike, shape: Sequence[int | str | None], description: str = ""
) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape, description)


def to_floats(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float64)


def to_integers(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.int64)
