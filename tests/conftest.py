import functools
import itertools
import sys

import pytest

pytest.register_assert_rewrite("harness", "opencl_checks")
from harness import BUNDLE, KERNSCOPE, Run, execute  # noqa: E402

sys.path.insert(0, str(BUNDLE))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def profile_with(tmp_path):
    numbers = itertools.count()

    def run(flags, *command, status=0, **options):
        directory = tmp_path / f"run-{next(numbers)}"
        done = execute(KERNSCOPE, "run", "-o", directory, *flags, "--", *command, **options)
        assert done.returncode == status, done.stderr
        print(done.stderr)
        return Run(directory, done)

    return run


@pytest.fixture
def profile(profile_with):
    return functools.partial(profile_with, [])
