"""What all settings share: frozen, strict about names, and helpful about mistakes."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tracerfield.errors import TracerfieldError


def require_one_of(word: Any, choices: Collection[str], kind: str) -> None:
    """Refuse an unknown word, and name the nearest known one."""
    if isinstance(word, str) and word in choices:
        return
    nearest = get_close_matches(str(word).lower(), list(choices), n=1)
    fix = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    raise TracerfieldError(f"'{word}' is not a known {kind}. {fix}")


def as_list(names: Any) -> Any:
    """Names as the command line gives them, separated by commas or spaces."""
    return names.replace(",", " ").split() if isinstance(names, str) else names


def unwritten(default: Any, **limits: Any) -> Any:
    """A default that stays out of a job's description, so stores and models without the field keep their names."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


class Section(BaseModel):
    """A frozen group of settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, dict) else ():
            require_one_of(key, cls.model_fields, "setting")
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                raise ValueError(f"'{key}' is not a switch. Give it a value other than true or false.")
        return values
