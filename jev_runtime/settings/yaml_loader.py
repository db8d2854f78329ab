"""The YAML loader for files that people write."""

from typing import Any

import yaml


class UniqueKeyLoader(yaml.SafeLoader):
    """YAML lets the last of two equal keys win, which would drop the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, key in enumerate(keys):
            if key in keys[:index]:
                line = node.value[index][0].start_mark.line + 1
                raise yaml.YAMLError(f"{key}: given twice, the second time on line {line}")
        return super().construct_mapping(node, deep)
