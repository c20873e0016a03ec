import random
import string

import pytest

_letters = random.Random(0)
_VOCABULARY = ["".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(3, 9))) for _ in range(1500)]
_WEIGHTS = [1 / rank for rank in range(1, len(_VOCABULARY) + 1)]


@pytest.fixture(scope="session")
def prose():
    """Words drawn from one vocabulary, the common ones as often as in real text."""
    return lambda seed, words=400: " ".join(random.Random(seed).choices(_VOCABULARY, _WEIGHTS, k=words))
