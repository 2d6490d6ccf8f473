import pytest

from edge_ml.quantize.formats import WEIGHT_FORMATS, FormatTrial, widen


def widened(agreements, **options):
    """The weights' bits that were tried, and those that were picked."""
    tried = []

    def attempt(number_format):
        agreement = agreements[len(tried)]
        tried.append(number_format.weight_bits)
        return FormatTrial(number_format.weight_bits, agreement, good_enough=agreement >= 0.995)

    return tried, widen(WEIGHT_FORMATS, attempt, **options).result


def test_no_format_is_tried_after_one_that_is_good_enough():
    assert widened([0.9, 0.996, 1.0]) == ([8, 16], 16)


@pytest.mark.parametrize(
    ("options", "bits"),
    [({}, 16), ({"margin": 0.02}, 8), ({"sufficient": 0.97}, 8), ({"eligible": lambda tried: tried[2:]}, 32)],
)
def test_if_none_is_good_enough_the_cheapest_of_the_best_is_picked(options, bits):
    assert widened([0.97, 0.98, 0.98], **options) == ([8, 16, 32], bits)
