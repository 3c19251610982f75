"""The table of named columns, and the text of its cells."""

import decimal
import math

import pytest

from lingsched import ConfigError, Run
from lingsched.logs import digits, series
from lingsched.logs.formats import read_table


def test_a_gap_is_absent_and_a_nan_is_present(write):
    path = write("A title\nstep,loss\n1,2.5\n\n2,NA\n3,\n4,nan\n")
    table = read_table(path)
    rows, values = table.numbers("loss")
    assert [table.place(row) for row in rows] == [f"{path}:3", f"{path}:7"]
    assert values[0] == 2.5
    assert math.isnan(values[1])


@pytest.mark.parametrize(
    "cell",
    [
        "tensor(0.001)",
        "tensor([0.0010], device='cuda:0')",
        "tf.Tensor(0.001, shape=(), dtype=float32)",
        "np.float64(0.001)",
        "[0.001]",
        " 1,0E\u221203 ",
    ],
)
def test_numbers_as_programs_print_them(write, cell):
    assert read_table(write(f"step;lr\n1;{cell}\n")).numbers("lr").values.tolist() == [0.001]


def test_only_a_column_that_is_used_must_hold_numbers(write):
    table = read_table(write("step,note\n1,fine\n"), keep=["note"])
    assert table.numbers("step").values.tolist() == [1]
    with pytest.raises(ConfigError, match=":2: note must be a number, got 'fine'"):
        table.numbers("note")


def test_the_last_digit_is_where_decimal_finds_it(write):
    written = "0 5. .5 -0.250 +12.75 1e5 1E-5 2.50e-05 -1.5e+100 3e-308 1234.5678e2 100"
    texts = written.split()
    expected = [decimal.Decimal(text).as_tuple().exponent for text in texts]
    assert digits.of_texts(texts).last.tolist() == expected
    plain = write("step,x\n" + "".join(f"1,{text}\n" for text in texts))
    assert read_table(plain, keep=["x"]).columns["x"].digits().last.tolist() == expected


def test_a_long_table_of_numbers_reads_like_one_with_words(write):
    rows = [f"{step},{step / 7e8:.8g}" for step in range(20_000)]
    plain = read_table(write("step,lr\n" + "\n".join(rows), "plain.csv"))
    worded = read_table(write("who,step,lr\nme," + "\nme,".join(rows), "worded.csv"))
    assert plain.places.tolist() == worded.places.tolist()
    assert plain.open_cell == worded.open_cell == "lr"
    assert plain.numbers("lr").values.tolist() == worded.numbers("lr").values.tolist()
    for one, other in zip(plain.columns["lr"].digits(), worded.columns["lr"].digits(), strict=True):
        assert one.tolist() == other.tolist()


def test_any_column_can_be_taken_by_step(write):
    table = read_table(write("step,lr,loss\n1,0.1,\n1,,5\n2,,9\n3,,9\n2,,4\n3,,3\n"))
    loss = series.read(table, ["loss"], Run())
    assert loss.steps.tolist() == [1, 2, 3]
    assert loss.values.tolist() == [5, 4, 3]
