import pytest


@pytest.fixture
def console(capsys):
    """Return a function that returns all lines so far that have these words."""
    lines = []

    def having(words):
        lines.extend(capsys.readouterr().err.splitlines())
        return [line for line in lines if words in line]

    return having
