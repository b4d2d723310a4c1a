"""One-line messages for pydantic's validation errors: the key, the constraint and the value."""

import reprlib

from pydantic import ValidationError

# Unions of configurations are discriminated by `family`, and pydantic inserts its value into an
# error's location, where it is not part of the key.
FAMILY_TAGS = frozenset(
    {"stylegan", "stylegan2", "stylegan3", "graf", "triplane", "patch", "radiance"}
)

# pydantic's error type -> the constraint, as a template over the error's context.
CONSTRAINTS = {
    "greater_than": "must be greater than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than": "must be less than {lt:g}",
    "less_than_equal": "must be at most {le:g}",
    "literal_error": "must be one of {expected}",
    "too_long": "must have {max_length} entries",
    "bool_type": "must be true or false",
    "int_type": "must be an integer",
    "string_type": "must be a string",
    "tuple_type": "must be a list",
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "must be a finite number"),
    **dict.fromkeys(("model_type", "model_attributes_type", "dataclass_type"), "must be a mapping"),
}


def format_validation_error(error: ValidationError, skip_levels: int = 0) -> str:
    """Describe the first invalid value.

    Args:
        error: The error that pydantic raised.
        skip_levels: Number of leading elements of the error's location to omit from the key.
    """
    details = error.errors(include_url=False)[0]
    error_type, context = details["type"], details.get("ctx", {})
    location = details["loc"][skip_levels:]
    names = [part for part in location if isinstance(part, str) and part not in FAMILY_TAGS]
    key = ".".join(names)
    prefix = f"{key}." if key else ""
    value = reprlib.repr(details["input"])
    is_list_entry = bool(location) and isinstance(location[-1], int)

    match error_type:
        case "value_error":  # raised by a validator, with a message that starts with a field name
            message = str(context["error"])
            return message if message.startswith(prefix) else prefix + message
        case "extra_forbidden" | "unexpected_keyword_argument":
            return f"unknown setting {key!r}"
        case "missing" if is_list_entry:
            return f"{key} has too few entries, got {value}"
        case "missing":
            return f"{key} is missing"
        case "union_tag_not_found":
            return f"{prefix}family is missing"
        case "union_tag_invalid":
            tag = reprlib.repr(context["tag"])
            return f"{prefix}family must be one of {context['expected_tags']}, got {tag}"
    if error_type in CONSTRAINTS:
        constraint = CONSTRAINTS[error_type].format(**context)
    else:
        constraint = details["msg"].replace("Input should", "must")
    subject = f"{key}[{location[-1]}]" if is_list_entry else key or "the settings"
    return f"{subject} {constraint}, got {value}"
