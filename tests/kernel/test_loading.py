"""The kernel is compiled only when that repays, and a fault in its cache costs only time."""

import json
import subprocess
import sys

import pytest

from slopewise.kernel import KernelProvider, cache, loader

TARGET = loader.list_supported_targets()[0]
FIT_SCRIPT = """
import json, sys
{setup}
import numpy as np, slopewise as sw
x = np.random.default_rng(0).normal(size=({row_count}, 4))
y = x @ [1, 2, 3, 4] + np.cos(np.arange(len(x))) / 100
fits = [sw.fit(x, y, **options) for options in {options}]
print(json.dumps([[list(fit.coefficients.values()) for fit in fits], "llvmlite.ir" in sys.modules]))
"""


@pytest.fixture
def cache_path(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOPEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return cache.compute_cache_path(TARGET)


def run_fits(*options, setup="", row_count=5_000):
    """Fit in a new process, check the slopes, and return whether the fits imported the compiler."""
    script = FIT_SCRIPT.format(setup=setup, options=options, row_count=row_count)
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    all_slopes, imported_compiler = json.loads(process.stdout)
    assert not process.stderr
    assert all_slopes == [pytest.approx([1, 2, 3, 4], abs=1e-3)] * len(options)
    return imported_compiler


def test_second_call_compiles_and_a_later_process_reads_the_cache(cache_path):
    provider = KernelProvider()
    provider.start_call(10**6)
    assert provider.get_kernel(10**6) is None and not cache_path.exists()
    provider.start_call(10**6)
    assert provider.get_kernel(10**6).lanes == TARGET.lanes
    assert bool(KernelProvider().get_kernel(10**6)) == loader.MAPS_CODE_DIRECTLY


@pytest.mark.slow
def test_huge_first_call_compiles_at_once(cache_path):
    provider = KernelProvider()
    provider.start_call(10**9)
    assert provider.get_kernel(10**6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[::-1]),
        lambda path: path.chmod(0o666),
    ],
    ids=["empty", "truncated", "scrambled", "writable by others"],
)
def test_damaged_cache_is_ignored_and_replaced(cache_path, damage):
    cache.write_cached_code(TARGET, b"some code")
    damage(cache_path)
    assert cache.read_cached_code(TARGET) is None
    provider = KernelProvider()
    provider.start_call(10**9)
    assert provider.get_kernel(10**6) and cache.read_cached_code(TARGET)


def test_code_for_another_processor_is_ignored(cache_path):
    other_target = TARGET._replace(cpu="other")
    cache.write_cached_code(other_target, b"foreign code")
    cache.compute_cache_path(other_target).rename(cache_path)
    assert cache.read_cached_code(TARGET) is None


@pytest.mark.slow
def test_fits_succeed_if_the_cache_cannot_be_written(cache_path):
    cache_path.parent.write_text("a file in place of the directory")
    assert not cache.is_writable(TARGET)
    assert run_fits({}, {})


@pytest.mark.slow
def test_first_fit_does_not_compile_but_a_large_one_fills_the_cache_on_exit(cache_path):
    assert not run_fits({}) and not cache_path.exists()
    assert not run_fits({}, row_count=2_000_000)
    assert cache.read_cached_code(TARGET) and [*cache_path.parent.iterdir()] == [cache_path]


@pytest.mark.slow
def test_fits_succeed_without_llvmlite_and_numba(cache_path):
    setup = "sys.modules.update(llvmlite=None, numba=None)"
    assert not run_fits({}, {"errors": "hc1"}, {"batch_size": 500}, setup=setup)
