import ast
from collections import Counter
from pathlib import Path

import thermal4d_ros


def test_no_two_classes_share_a_name():
    """A reader who searches for a name finds one thing."""
    names = Counter(
        node.name
        for path in Path(thermal4d_ros.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert names["Scene"] == 1
    assert [name for name, count in names.items() if count > 1] == []
