"""Errors that translate the keyword arguments of NVIDIA's generators into this API."""

from collections.abc import Callable
from functools import wraps

from rayshift.errors import InvalidInputError

REPLACEMENT_BY_KEYWORD = {
    "truncation_psi": "model.latent(z, truncation=psi)",
    "truncation_cutoff": "model.latent(z, truncation=psi, truncation_cutoff=count)",
    "z": "model(model.latent(z), camera)",
    "ws": "model(latent, camera)",
    "c": "model(model.latent(z), camera)",
    "force_fp32": "model(latent, camera), which is float32 unless the model is accelerated",
    "fused_modconv": "rayshift.accelerate(model)",
    "update_emas": "model.update_w_avg(cameras)",
    "neural_rendering_resolution": 'rayshift.load(path, changes={"ray_size": resolution})',
}


def explain_nvidia_keywords[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Make `function` name the replacement of each NVIDIA keyword that it does not accept."""
    code = function.__code__
    accepted_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @wraps(function)
    def call_checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for keyword in kwargs:
            if keyword in REPLACEMENT_BY_KEYWORD and keyword not in accepted_names:
                raise InvalidInputError(
                    f"{keyword}= is an argument of NVIDIA's generators; "
                    f"use {REPLACEMENT_BY_KEYWORD[keyword]}"
                )
        return function(*args, **kwargs)

    return call_checked
