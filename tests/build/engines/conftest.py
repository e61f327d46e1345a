import pytest

from preproc_gen.build.engines.registry import ENGINES


@pytest.fixture(scope="module", params=ENGINES, ids="{}_engine".format)
def engine(request):
    return request.param
