import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from boostwood.parallel import mapping

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,  # the first example compiles
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def many_cores(monkeypatch):
    """Lets n_jobs exceed this machine's cores, so that five threads really are five."""
    monkeypatch.setattr(mapping, "_count_cores", lambda process: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(64, "openmp"):
        yield
