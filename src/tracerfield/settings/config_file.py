"""A user's config.yaml. Snakemake's own reader takes only UTF-8, and lets a repeated key replace the first unseen."""

from pathlib import Path
from typing import Any

import yaml

from tracerfield.errors import TracerfieldError
from tracerfield.textfiles import read_text

CONFIG = Path("config.yaml")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{name}' is set twice. Join the two.", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def read_config(path: Path) -> dict[str, Any]:
    """Its settings, of which a file of comments has none."""
    if not (text := read_text(path)).strip():
        raise TracerfieldError(f"{path} is empty. For the defaults, write `size: demo` in it.")
    try:
        config = yaml.load(text, _Loader) or {}
    except yaml.YAMLError as error:
        raise TracerfieldError(f"{path} is not valid YAML: {error}".replace('in "<unicode string>", ', "")) from None
    if not isinstance(config, dict):
        raise TracerfieldError(f"{path} must have lines of the form `key: value`.")
    return config
