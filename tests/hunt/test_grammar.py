import pytest

from hunt.grammar import PRODUCTIONS, production


def test_a_kind_cannot_replace_another_of_its_name():
    def published_t(draft):
        pass

    before = dict(PRODUCTIONS)
    with pytest.raises(ValueError, match="two kinds of study are called published_t"):
        production(1)(published_t)
    assert before == PRODUCTIONS
