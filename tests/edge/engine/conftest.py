import pytest

from tests.support.engine import TOLERANCE, watched_runner
from tests.support.models import CHATML


@pytest.fixture
def make(tiny, executor_of):
    def make_runner(shape="shared-kv", template=CHATML, context=256, script=None, kv="f32", target="cpu", **options):
        real = executor_of(tiny(shape), target, context=context, chunk=16, kv=kv)
        tolerance = None if options.get("least_shifted") else TOLERANCE.get(kv)
        return watched_runner(tiny(shape), real, template, script, tolerance, **options)

    return make_runner
