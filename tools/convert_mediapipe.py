"""Convert MediaPipe's networks to the files in src/rayshift/assets.

    pip install tflite ai-edge-litert
    pip download --no-deps mediapipe==0.10.21 && unzip mediapipe-*.whl -d wheel
    python tools/convert_mediapipe.py wheel/mediapipe/modules src/rayshift/assets

Each file holds float16 weights, and its list of operators as metadata. The weights equal
upstream's, except that those of the iris model are rounded from float32.
"""

import json
import sys
from pathlib import Path

import numpy as np
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from safetensors.numpy import save_file
from tflite.utils import opcode2name

MODEL_PATHS = {
    "face_detector": "face_detection/face_detection_full_range_sparse.tflite",
    "face_mesh": "face_landmark/face_landmark.tflite",
    "iris_landmarks": "iris_landmark/iris_landmark.tflite",
    "person_mask": "selfie_segmentation/selfie_segmentation.tflite",
    "palm_detector": "palm_detection/palm_detection_lite.tflite",
    "hand_joints": "hand_landmark/hand_landmark_lite.tflite",
}
FLOAT32_MODELS = ("iris_landmark",)  # stems of the source files
OPTION_TABLES = {
    "CONV_2D": tflite.Conv2DOptions,
    "DEPTHWISE_CONV_2D": tflite.DepthwiseConv2DOptions,
    "ADD": tflite.AddOptions,
    "MUL": tflite.MulOptions,
    "MAX_POOL_2D": tflite.Pool2DOptions,
    "AVERAGE_POOL_2D": tflite.Pool2DOptions,
    "DEPTH_TO_SPACE": tflite.DepthToSpaceOptions,
}
OPTION_KEYS = {  # by the name of the accessor in TFLite's schema
    "StrideH": "stride",
    "FilterHeight": "window",
    "BlockSize": "block",
    "FusedActivationFunction": "relu",
}
# Permutations from TFLite's channels-last kernels to PyTorch's layout.
KERNEL_AXES = {
    "FULLY_CONNECTED": (0, 1),
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CUSTOM": (3, 0, 1, 2),
}
DTYPES = {
    tflite.TensorType.FLOAT32: np.float32,
    tflite.TensorType.FLOAT16: np.float16,
    tflite.TensorType.INT32: np.int32,
}
SUPPORTED_ACTIVATIONS = (
    tflite.ActivationFunctionType.NONE,
    tflite.ActivationFunctionType.RELU,
    tflite.ActivationFunctionType.RELU6,
)
KERNEL_INPUT_POSITION = 1


def read_options(operator, kind):
    if kind not in OPTION_TABLES:
        return {}
    table = OPTION_TABLES[kind]()
    table.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
    options = {
        key: getattr(table, accessor)()
        for accessor, key in OPTION_KEYS.items()
        if hasattr(table, accessor)
    }
    if "relu" in options and options["relu"] not in SUPPORTED_ACTIVATIONS:
        raise ValueError(f"a fused activation must be ReLU or ReLU6, got code {options['relu']}")
    if hasattr(table, "Padding"):
        options["same"] = table.Padding() == tflite.Padding.SAME
    return options


def run_interpreter(content):
    """Run a model once, after which its sparse and float16 constants can be read as dense."""
    interpreter = Interpreter(
        model_content=content,
        experimental_preserve_all_tensors=True,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter


def convert_weight(value, kind, input_position, allow_rounding):
    """Return a constant as float16: a kernel in PyTorch's layout, anything else flattened."""
    is_kernel = input_position == KERNEL_INPUT_POSITION and kind in KERNEL_AXES
    value = value.transpose(KERNEL_AXES[kind]) if is_kernel else value.ravel()
    weight = np.ascontiguousarray(value, np.float16)
    if not (allow_rounding or (weight == value).all()):
        raise ValueError(f"a weight of {kind} is not exactly representable in float16")
    return weight


def convert_model(source_path, output_path):
    content = source_path.read_bytes()
    model = tflite.Model.GetRootAsModel(content, 0)
    graph = model.Subgraphs(0)
    interpreter = run_interpreter(content) if "sparse" in source_path.name else None
    allow_rounding = source_path.stem in FLOAT32_MODELS
    activation_indices = {graph.Inputs(0)}
    encoded_indices = {}  # from a decoded constant to the tensor that stores it
    steps, weights = [], {}

    def read_constant(index):
        if interpreter:
            return interpreter.get_tensor(index)
        tensor = graph.Tensors(encoded_indices.get(index, index))
        buffer = model.Buffers(tensor.Buffer()).DataAsNumpy()
        return buffer.view(DTYPES[tensor.Type()]).reshape(tensor.ShapeAsNumpy())

    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        kind = opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        output_index = operator.Outputs(0)
        if kind in ("DEQUANTIZE", "DENSIFY"):
            encoded_indices[output_index] = operator.Inputs(0)
            continue
        step = {"kind": kind, "inputs": [], "output": output_index, **read_options(operator, kind)}
        for position, index in enumerate(operator.InputsAsNumpy().tolist()):
            if index not in activation_indices:
                value = read_constant(index)
                if value.dtype == np.int32:
                    step["shape"] = value.tolist()
                    continue
                weights[f"w{index}"] = convert_weight(value, kind, position, allow_rounding)
            step["inputs"].append(index)
        if kind == "RESHAPE":
            step["shape"] = graph.Tensors(output_index).ShapeAsNumpy().tolist()
        if kind == "CUSTOM":  # MediaPipe's Convolution2DTransposeBias
            step["kind"] = "TRANSPOSE_CONV"
        activation_indices.add(output_index)
        steps.append(step)
    graph_def = {
        "input": graph.Inputs(0),
        "outputs": graph.OutputsAsNumpy().tolist(),
        "steps": steps,
    }
    save_file(weights, output_path, {"graph": json.dumps(graph_def)})


if __name__ == "__main__":
    modules_directory, assets_directory = map(Path, sys.argv[1:])
    for name, path in MODEL_PATHS.items():
        convert_model(modules_directory / path, assets_directory / f"{name}.safetensors")
