import json

import numpy as np
import pytest

from climsignal import InputError
from climsignal.runtime.writing import staged, write_json


def test_a_failure_leaves_the_earlier_result_and_nothing_else(tmp_path):
    (tmp_path / "run.nc").write_text("earlier")
    with pytest.raises(ZeroDivisionError), staged(tmp_path / "run.nc", overwrite=True) as draft:
        draft.write_text(f"half of {1 / 0}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_replacing_needs_overwrite(tmp_path):
    (tmp_path / "run.nc").write_text("earlier")
    with pytest.raises(InputError, match="--overwrite"), staged(tmp_path / "run.nc"):
        pass
    with staged(tmp_path / "run.nc", overwrite=True) as draft:
        draft.write_text("later")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["later"]


@pytest.mark.parametrize(
    ("inputs", "cause"), [(["mine/notes.txt"], "the input"), ([], "not a climsignal result")]
)
def test_overwrite_never_takes_a_users_own_folder(tmp_path, inputs, cause):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    with (
        pytest.raises(InputError, match=cause),
        staged(tmp_path / "mine", True, [tmp_path / p for p in inputs]),
    ):
        pass
    assert (tmp_path / "mine/notes.txt").read_text() == "keep"


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "a.json", {"values": np.array([1.5, np.nan]), "count": np.int64(2)})
    assert json.loads((tmp_path / "a.json").read_text()) == {"values": [1.5, None], "count": 2}
