"""`lingsched convert`."""

from tests.config.tools.support import rate
from tests.support import public


def test_a_lingvo_dump_converts_to_the_same_rate(cli, tmp_path):
    converted = tmp_path / "p.yaml"
    steps = [0, 1000, 10**5]
    for dump in public("lingvo_dumps").glob("*.txt*"):
        code, _, err = cli("convert", dump, "-o", converted)
        assert code == 0, err
        assert rate(converted)(steps).tolist() == rate(dump)(steps).tolist()
        assert len(converted.read_text().splitlines()) < 40


def test_yaml_is_not_written_to_a_toml_file(cli, write, tmp_path):
    config = write("schedules: {learning_rate: {cls: Constant, value: 1}}")
    code, _, err = cli("convert", config, "-o", tmp_path / "plan.TOML")
    assert (code, "Name a .yaml or .json file" in err) == (2, True)
    assert not (tmp_path / "plan.TOML").exists()
