import pytest

from preproc_gen.build.engines.registry import ENGINES


@pytest.fixture(scope="module", params=ENGINES, ids="{}_engine".format)
def engine(request):
    """Run a test once with the name of each engine."""
    return request.param
