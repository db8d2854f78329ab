import pytest

from tests.support.ticket import TEAM, distribution


def test_a_constrained_read_matches_transformers(service, record, reference, tokenizer):
    answer = service.ask("Refund me!", {"q": TEAM}, model="constrained", samples=1)["answers"]["q"]
    [read] = record.take()
    assert read["diffusion_constrained"]
    masses = reference(read)[0, tokenizer.convert_tokens_to_ids(list("ABC"))]
    assert distribution(answer) == pytest.approx((masses / masses.sum()).tolist(), abs=1e-4)
    assert answer["x_certainty"]["label_mass"] is None
