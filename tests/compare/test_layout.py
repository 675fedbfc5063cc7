import re

import pytest

from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("folder", "allowed"), [("model", {"model"}), ("render", {"model", "render"})]
)
def test_no_sub_folder_imports_what_builds_on_it(folder, allowed):
    files = (ROOT / "ray_trackers" / "compare" / folder).glob("*.py")
    source = "".join(file.read_text() for file in files)
    assert set(re.findall(r"ray_trackers\.compare\.?(\w*)", source)) == allowed
