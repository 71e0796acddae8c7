import json
import shlex

import pytest

from phistar.cli import cache, main

FIELDS = "field,x,sigma\n<b>,0.1,0.1\n$a^$,0.6,0.1\nC,-0.4,0.2\nD,0.2,0.1\nE,0.9,0.3\n"


@pytest.fixture(autouse=True)
def _away_from_the_users_files(monkeypatch, tmp_path):
    monkeypatch.setenv(cache.VARIABLE, "off")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fields.csv").write_text(FIELDS)


@pytest.fixture
def run(capsys):
    def call(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return call
