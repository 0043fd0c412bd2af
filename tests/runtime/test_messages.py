import io
import pickle
import subprocess
import sys
import traceback

import pytest

from climsignal import InputError
from climsignal.cli.main import main
from climsignal.cli.options import parse_years


def test_a_python_caller_is_told_which_argument_an_option_is():
    error = pickle.loads(pickle.dumps(InputError("Check --var.")))
    assert str(error) == "Check --var."
    assert "".join(traceback.format_exception(error)).count("--var is variables") == 1
    assert not hasattr(InputError("Cannot read a--b.nc."), "__notes__")


def test_the_command_line_is_told_of_options_alone(cli):
    message = cli("demo", "--out", ".").err
    assert "Give --out a new folder" in message and "Python" not in message


def test_the_accessor_is_there_once_the_package_is_imported():
    script = "import climsignal, xarray; assert xarray.Dataset().climsignal.plot"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_console_that_lacks_a_character_shows_the_nearest(monkeypatch, tmp_path):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit) as stopped:
        main(["inspect", str(tmp_path / "CO₂−é.nc")])
    assert stopped.value.code == 2 and "CO2-é.nc" in sys.stderr.buffer.getvalue().decode("cp1252")


def test_a_name_that_is_too_long_is_no_traceback(cli, tmp_path):
    done = cli("fetch", "gpcp", "--dry-run", "--out", tmp_path / ("a" * 300))
    assert done.code == 2 and "File name too long" in done.err


def test_absurd_years_are_refused():
    assert parse_years("1:9999", "--years") == (1, 9999)
    with pytest.raises(InputError, match="typing slip"):
        parse_years("1:999999999", "--years")
