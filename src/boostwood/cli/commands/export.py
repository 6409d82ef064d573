"""`boostwood export`."""

from pathlib import Path

from boostwood.cli.job import JobOptions, ModelOptions
from boostwood.cli.output import check_output_path, print_confirmation, write_file
from boostwood.cli.saved_model import SavedModel
from boostwood.cli.terminal import format_count, show_spinner
from boostwood.io.onnx.export import require_onnx


def export_model_file(model_path: Path, output: Path) -> None:
    """Convert the model in `model_path` to ONNX, and write it to `output`."""
    check_output_path(output, [model_path])
    require_onnx()
    model = SavedModel(ModelOptions(model_path, JobOptions(), None))
    try:
        with show_spinner(f"Exporting {model_path}"):
            onnx_model = model.estimator.to_onnx()
    except TypeError as error:
        raise ValueError(str(error)) from None
    write_file(output, onnx_model.SerializeToString())
    inputs = format_count(len(onnx_model.graph.input), "input")
    outputs = ", ".join(value.name for value in onnx_model.graph.output)
    print_confirmation(output, f"Wrote {output}, which takes {inputs} and gives {outputs}")
