"""Reading of pickles and `torch.save` files as plain data, without executing their content.

Each global that the supported formats refer to is replaced by an inert substitute. Any other
global is refused.
"""

import io
import math
import pickle
import zipfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayshift.errors import InvalidInputError, NotApplicableError, RayshiftError

ZIP_MAGIC = b"PK"
TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # the first pickle of a legacy `torch.save` file
TORCH_MAGIC_BYTES = pickle.dumps(TORCH_MAGIC, protocol=2)[2:-1]  # without PROTO and STOP
TORCH_MAGIC_SEARCH_BYTES = 32
STORAGE_SIZE_BYTES = 8  # the element count before each storage of a legacy file
STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# Classes whose instances are read as a `PickledObject`.
OBJECT_CLASSES = {
    "collections.OrderedDict",
    "dnnlib.util.EasyDict",
    "argparse.Namespace",
    "dnnlib.tflib.network.Network",
    "torch.nn.modules.container.Sequential",
    "torch.nn.modules.activation.Softplus",
    "training.triplane.OSGDecoder",
    "training.volumetric_rendering.renderer.ImportanceRenderer",
    "training.volumetric_rendering.ray_marcher.MipRayMarcher2",
    "training.volumetric_rendering.ray_sampler.RaySampler",
}
# Globals that are referred to but never called, and are read as their name.
OPAQUE_GLOBALS = {"numpy.ndarray", "training.plucker.plucker_embedding"}
MAX_NESTED_TUPLES = 5000
EXPANSION_LIMIT = 4  # maximum size of all decoded data, as a multiple of the file size


class PickledObject(dict[Any, Any]):
    """A pickled mapping or instance: its items, and its `__setstate__` argument as `state`."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class PickledArray(PickledObject):
    """A pickled NumPy array, which stays undecoded until `to_tensor` is called."""

    axis_order: Any = None  # the permutation from the stored axes to the array's, if any

    def to_tensor(self) -> Tensor:
        """Decode the array as a float32 tensor of the same shape."""
        _, shape, dtype, is_fortran_order, data = self.state
        values = _decode_array(dtype, data).reshape(shape, order="F" if is_fortran_order else "C")
        if self.axis_order is not None:
            values = values.transpose(self.axis_order)
        return torch.from_numpy(values.astype(np.float32, order="C"))


def is_state_dict(content: Any) -> bool:
    """Return whether `content` is a non-empty mapping of names to tensors."""
    return (
        isinstance(content, dict)
        and bool(content)
        and all(
            isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items()
        )
    )


def read_pickle(content: bytes) -> Any:
    """Return the object in a plain pickle, or in a zip or legacy `torch.save` file."""
    if not content:
        raise InvalidInputError("the file is empty")
    if content.lstrip().startswith(b"<"):
        raise InvalidInputError("this is a web page, not a model; did a download fail?")
    if not content.startswith((pickle.PROTO, ZIP_MAGIC)):
        raise InvalidInputError("this is not a model file")
    reader = _CheckpointReader(max_bytes=EXPANSION_LIMIT * len(content))
    try:
        if content.startswith(ZIP_MAGIC):
            return reader.read_torch_zip(content)
        if TORCH_MAGIC_BYTES in content[:TORCH_MAGIC_SEARCH_BYTES]:
            return reader.read_torch_legacy(content)
        return reader.unpickle(io.BytesIO(content))
    except RayshiftError:
        raise
    except Exception as error:  # `pickle` documents no bound on what damaged input can raise
        raise InvalidInputError(
            f"the file is truncated or damaged ({type(error).__name__})"
        ) from error


def _rebuild_array(
    data: bytes, dtype: PickledObject, shape: Any, order: str, axis_order: Any = None
) -> PickledArray:
    """Substitute for the function by which NumPy pickles an array from protocol 5."""
    array = PickledArray()
    array.state, array.axis_order = (None, shape, dtype, order == "F", data), axis_order
    return array


def _decode_array(pickled_dtype: PickledObject, data: bytes) -> np.ndarray:
    dtype = np.dtype(pickled_dtype["name"])
    if dtype.kind not in "biuf":
        raise InvalidInputError(f"refused: arrays must be numeric, got dtype {dtype}")
    byte_order = pickled_dtype.state[1]
    return np.frombuffer(data, dtype.newbyteorder(byte_order))


def _fill_storage(storage: Tensor, data: bytes) -> None:
    storage.view(torch.uint8).numpy()[:] = np.frombuffer(data, np.uint8).reshape(storage.nbytes)


class _RestrictedUnpickler(pickle._Unpickler):
    """The pure Python unpickler, since the C one allocates any memo size that a file declares."""

    stack: list[Any]

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        # id of a tuple -> the number of tuples in it, and the tuple, which keeps that id in use.
        self.tuple_counts: dict[int, tuple[int, Any]] = {}
        default_handlers: dict[int, Any] = self.dispatch

        def load_build(_: Any) -> None:
            # `Tensor.__setstate__` would allocate any size that the file declares.
            if not isinstance(self.stack[-2], PickledObject):
                raise InvalidInputError("refused: the file sets the state of a tensor")
            default_handlers[pickle.BUILD[0]](self)

        def load_tuple(opcode: int, _: Any) -> None:
            # Hashing a tuple visits shared elements repeatedly, which can take exponential time.
            default_handlers[opcode](self)
            items = self.stack[-1]
            count = 1 + sum(self.tuple_counts.get(id(item), (0,))[0] for item in items)
            if count >= MAX_NESTED_TUPLES:
                raise InvalidInputError(
                    f"refused: a tuple exceeds the limit of {MAX_NESTED_TUPLES} nested tuples"
                )
            self.tuple_counts[id(items)] = count, items

        handlers = default_handlers | {pickle.BUILD[0]: load_build}
        for opcode in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3:
            handlers[opcode] = partial(load_tuple, opcode)
        # The default handler allocates the declared length before it reads.
        handlers[pickle.BYTEARRAY8[0]] = default_handlers[pickle.BINBYTES8[0]]
        self.__dict__["dispatch"] = handlers


class _CheckpointReader:
    """Unpickles one file, and limits the total size of the data that it decodes."""

    def __init__(self, max_bytes: int) -> None:
        self.remaining_bytes = max_bytes
        self.is_reading_nested_storage = False
        self.allowed_globals: dict[str, Callable[..., Any]] = {
            "torch_utils.persistence._reconstruct_persistent_obj": lambda metadata: metadata,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_tensor": self.rebuild_tensor,
            "torch._utils._rebuild_tensor_v2": self.rebuild_tensor,
            "torch.storage._load_from_bytes": self.read_nested_storage,
            "builtins.set": lambda *_: None,
            "__builtin__.set": lambda *_: None,
            "_codecs.encode": self.encode_latin1,
            "numpy.dtype": lambda name, *_: PickledObject(name=str.__str__(name)),
            "numpy.core.multiarray._reconstruct": lambda *_: PickledArray(),
            "numpy.core.numeric._frombuffer": _rebuild_array,
            "numpy.core.multiarray.scalar": lambda dtype, data: _decode_array(dtype, data).item(),
        }

    def consume_bytes(self, byte_count: int) -> None:
        if not 0 <= byte_count <= self.remaining_bytes:
            raise InvalidInputError(
                f"checkpoint declares {byte_count} bytes of data, but only {self.remaining_bytes} "
                f"remain of the limit ({EXPANSION_LIMIT} x the file size); "
                "the file may be truncated"
            )
        self.remaining_bytes -= byte_count

    def encode_latin1(self, text: str, _encoding: str) -> bytes:
        self.consume_bytes(len(text))
        return text.encode("latin1")

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        # A pickle can set attributes on the result, so it is never a shared mutable object.
        if qualified_name in OBJECT_CLASSES:
            return type(name, (PickledObject,), {})
        if qualified_name in self.allowed_globals:
            return partial(self.allowed_globals[qualified_name])
        if module == "torch" and name in STORAGE_DTYPES:
            return name
        if qualified_name in OPAQUE_GLOBALS:
            return qualified_name
        if module == "training.plucker":
            raise NotApplicableError(f"the ray embedding {name} is not supported")
        raise InvalidInputError(f"refused: loading the file would run {qualified_name!r}")

    def unpickle(self, stream: io.BytesIO, storages: dict[str, Tensor] | None = None) -> Any:
        """Read one pickle. Each storage that it refers to is added to `storages`, as zeros."""

        def allocate_storage(persistent_id: tuple[Any, ...]) -> Tensor:
            if storages is None:
                raise pickle.UnpicklingError("a storage is referred to outside a torch.save file")
            _, storage_type, key, _, numel = persistent_id[:5]
            if key not in storages:
                dtype = STORAGE_DTYPES[storage_type]
                self.consume_bytes(int(numel) * dtype.itemsize)
                storages[key] = torch.zeros(numel, dtype=dtype)
            return storages[key]

        unpickler: Any = _RestrictedUnpickler(stream)
        unpickler.find_class, unpickler.persistent_load = self.find_class, allocate_storage
        return unpickler.load()

    def rebuild_tensor(
        self, storage: Tensor, offset: int, shape: Any, strides: Any, *_: Any
    ) -> Tensor:
        tensor = Tensor.as_strided(storage, shape, strides, offset)  # checks the storage's bounds
        self.consume_bytes(math.prod(tensor.shape) * tensor.itemsize)
        return tensor

    def read_nested_storage(self, content: bytes) -> Any:
        """Read a storage of a plain pickle, which is a legacy `torch.save` file of its own."""
        if self.is_reading_nested_storage:
            raise InvalidInputError("refused: the file's storages are nested in each other")
        self.is_reading_nested_storage = True
        storage = self.read_torch_legacy(content)
        self.is_reading_nested_storage = False
        return storage

    def read_torch_legacy(self, content: bytes) -> Any:
        """Read five pickles (magic, version, system, object, storage keys), then the storages."""
        stream = io.BytesIO(content)
        magic, _, system_info = (self.unpickle(stream) for _ in range(3))
        if magic != TORCH_MAGIC or not system_info["little_endian"]:
            raise InvalidInputError("the storages are not in little-endian torch.save format")
        storages: dict[str, Tensor] = {}
        result = self.unpickle(stream, storages)
        for key in self.unpickle(stream):
            storage = storages.pop(key)
            stream.read(STORAGE_SIZE_BYTES)
            _fill_storage(storage, stream.read(storage.nbytes))
        if storages:
            raise InvalidInputError(f"{len(storages)} of the file's storages have no data")
        return result

    def read_torch_zip(self, content: bytes) -> Any:
        """Read the object in NAME/data.pkl, and each of its storages from NAME/data/KEY."""
        archive = zipfile.ZipFile(io.BytesIO(content))
        self.consume_bytes(sum(entry.file_size for entry in archive.infolist()))
        pickle_name = next(
            (name for name in archive.namelist() if name.endswith("/data.pkl")), None
        )
        if pickle_name is None:
            raise InvalidInputError("this zip is not a model file")
        storages: dict[str, Tensor] = {}
        result = self.unpickle(io.BytesIO(archive.read(pickle_name)), storages)
        for key, storage in storages.items():
            _fill_storage(storage, archive.read(f"{pickle_name.removesuffix('.pkl')}/{key}"))
        return result
