"""Signals, closed streams and exhausted resources end the command without a traceback."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import HOUSES_CSV

import slopewise as sw

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell and signals")

FIT_ARGUMENTS = f"fit '{HOUSES_CSV}' -y price"
PREDICT_ARGUMENTS = f"predict model.json '{HOUSES_CSV}'"


@pytest.fixture
def run_in_shell(tmp_path):
    """Return a function that runs the command in a subprocess, with shell redirections."""
    sw.fit(HOUSES_CSV, "price", save=tmp_path / "model.json")

    def run_command(arguments, setup_code=""):
        """Run `setup_code` and then the command. Assert no traceback and no temporary file."""
        code = f"import os, signal, sys\n{setup_code}\nfrom slopewise.cli import main\nmain()"
        command = ["sh", "-c", f'exec "$0" -c "$1" {arguments}', sys.executable, code]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in result.stderr and "Exception" not in result.stderr
        assert not list(tmp_path.glob(".*"))
        return result

    return run_command


@pytest.mark.slow
@pytest.mark.parametrize("output", ["/dev/stdout >> log", "/dev/fd/3 3>> log"])
def test_predict_appends_to_open_file_descriptor(run_in_shell, tmp_path, output):
    (tmp_path / "log").write_text("earlier\n")
    assert run_in_shell(f"{PREDICT_ARGUMENTS} -o {output}").returncode == 0
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines[0] == "earlier" and len(lines) == 202


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", [FIT_ARGUMENTS, f"{FIT_ARGUMENTS} --json", PREDICT_ARGUMENTS, "--help"]
)
def test_command_reports_full_stdout(run_in_shell, arguments):
    result = run_in_shell(f"{arguments} > /dev/full")
    assert result.returncode == 1 and result.stderr.startswith("Error: Cannot write")


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">&-", "2>&-", ">&- 2>&-"])
def test_fit_saves_model_with_closed_streams(run_in_shell, tmp_path, redirection):
    assert run_in_shell(f"{FIT_ARGUMENTS} --save new.json {redirection}").returncode == 0
    assert sw.load(tmp_path / "new.json").target == "price"


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [FIT_ARGUMENTS, PREDICT_ARGUMENTS])
def test_command_exits_silently_on_broken_pipe(run_in_shell, arguments):
    result = run_in_shell(arguments, "read, write = os.pipe(); os.close(read); os.dup2(write, 1)")
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.slow
@pytest.mark.parametrize("module", ["click", "numpy", "datetime", "polars"])
def test_command_handles_interrupt_during_import(run_in_shell, module):
    setup_code = (
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.addaudithook(lambda event, args: event == 'import' and args[0] == {module!r}"
        " and signal.raise_signal(signal.SIGINT))"
    )
    assert run_in_shell(FIT_ARGUMENTS, setup_code).returncode == 128 + signal.SIGINT


@pytest.mark.slow
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGTERM", "SIGINT"])
@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_predict_handles_signal_during_write(run_in_shell, tmp_path, signal_name, handler):
    setup_code = (
        f"signal.signal(signal.{signal_name}, signal.{handler})\n"
        "sys.addaudithook(lambda event, args: event == 'os.rename' and '.partial' in str(args[0])"
        f" and signal.raise_signal(signal.{signal_name}))"
    )
    is_ignored = handler == "SIG_IGN"
    result = run_in_shell(f"{PREDICT_ARGUMENTS} -o out.csv", setup_code)
    assert result.returncode == (0 if is_ignored else 128 + getattr(signal, signal_name))
    assert (tmp_path / "out.csv").exists() == is_ignored


@pytest.mark.slow
@pytest.mark.parametrize("thread_owner", ["python", "polars"])
def test_fit_handles_thread_creation_failure(run_in_shell, thread_owner):
    """A stack too large to map makes every attempt to create a thread fail."""
    setup_code = f"import threading; threading.stack_size({2**50})"
    if thread_owner == "polars":
        setup_code = f"os.environ['RUST_MIN_STACK'] = '{2**50}'"
    result = run_in_shell(FIT_ARGUMENTS, setup_code)
    assert result.returncode == 0 or "no more threads" in result.stderr


@pytest.mark.slow
def test_minibatch_fit_runs_without_numba_cache(run_in_shell):
    setup_code = "from numba.core.caching import CacheImpl; CacheImpl._locator_classes = []"
    assert "Converged" in run_in_shell(f"{FIT_ARGUMENTS} --batch-size 16", setup_code).stdout
