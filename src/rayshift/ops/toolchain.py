"""Detection of the build tools that Triton and `torch.compile` run."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path


def has_python_headers() -> bool:
    """Whether `Python.h` is installed. Linux distributions ship it in a separate package."""
    return Path(sysconfig.get_path("include"), "Python.h").is_file()


def has_compiler() -> bool:
    """Whether `torch.compile` can build its C++ extension modules."""
    return has_python_headers() and shutil.which(os.environ.get("CXX", "g++")) is not None


def has_triton() -> bool:
    """Whether Triton is installed and can build its launcher, which is a C extension module."""
    c_compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return (
        bool(find_spec("triton")) and has_python_headers() and any(map(shutil.which, c_compilers))
    )
