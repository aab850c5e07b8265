import numpy as np
import pytest

from tritflow.data import Preprocessing, load_dataset
from tritflow.runtime.formats import open_file
from tritflow.runtime.tables import read_table
from tritflow_common.errors import TritflowError

MATRIX = [[1.5, -2, 30], [4, 1500.25, 6]]


def read_matrix(tmp_path, text, decimal=None):
    (tmp_path / "a.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return open_file(tmp_path / "a.csv", Preprocessing(decimal=decimal)).frames[0]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,30\n4,1500.25,6",
        "\ufeff1.5,-2,30\r\n4,1500.25,6\r\n",
        "1.5,-2,30\r4,1500.25,6\r",
        "1.5, -2, 30,\n\n4, 1500.25, 6,\n,,,\n",
        "1,5;-2;30\n4;1500,25;6\n",
        "1.5;-2;30\n4;1500.25;6\n",
        "1,5\t\N{MINUS SIGN}2\t30\n4\t1500,25\t6\n",
        "1.5|-2|30\n4|1500.25|6\n",
        "   1.5e0  -2.0e+00  3e1\n   4  1500.25  6\n",
        "1,5 -2 30\n4 1500,25 6\n",
        '"1,5",-2,30\n4,"1500,25",6\n',
        "1,5;-2;30\n4;1\xa0500,25;6\n",
        "sep=;\nRun of 3 May\nt0;t1;t2\n1,5;-2;30\n4;1500,25;6\n",
        ",Title\n1.5,-2,30\n4,1500.25,6\n",
        "# made by hand\n1.5,-2,30\n4,1500.25,6\n",
        ",a,b,c\nlow,1.5,-2,30\nhigh,4,1500.25,6\n",
        ",0,1,2\n0,1.5,-2,30\n1,4,1500.25,6\n",
        ",1.5,-2,30\n,4,1500.25,6\n",
    ],
)
def test_csv_dialects_give_same_matrix(tmp_path, text):
    assert read_matrix(tmp_path, text).tolist() == MATRIX


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\n".encode("utf-16"), "not UTF-8"),
        ("1,2,3\n4,5\n", "line 1 has 3 values, but line 2 has 2"),
        ("1,2,3\n4,,6\n", "line 2"),
        (",2,9,3\n4,5,6,7\n", "line 1"),
        ("a,b,c\n,2,4\n5,6,7\n", "line 2 has an empty cell"),
        ("#N/A,2,4\n5,6,7\n", "line 1: .*#N/A"),
        ("1,x,3\n4,5,6\n", "line 1: .*'x'"),
        ("a,b\nc,d\n", "no numbers"),
        ("\n \n", "no numbers"),
        ("2.500;3.400\n2.750;900\n", "2.500 could be a fraction or thousands"),
        ('"2,500","3,400"\n"2,750",900\n', "2,500 could be a fraction or thousands"),
        ("2.500\t3.400\n2.750\t900\n", "2.500 could be a fraction or thousands"),
        ("2.500 3.400\n2.750 900\n", "2.500 could be a fraction or thousands"),
        ("2.500\t3.400\n1.200\t7.100\n", "2.500 could be a fraction or thousands.*--decimal"),
        ("2.500\n3.400\n", "2.500 could be a fraction or thousands"),
        ("t,I,Q\n0.5,2,\n1.5,3,\n", "line 2 has an empty cell in column 'Q'"),
        ("1+2i,3-4i\n5+1i,2i\n", "complex array of 2 x 2"),
        ("1.500,25;2\n3;4\n", "both"),
        ("0,1,2,3,4,5,6,7\n5,1,8,3,3,9,0,2\n", "first row .* looks like an axis"),
        ("".join(f"{i * 2.5},{i * i}\n" for i in range(8)), "first column .* looks like an axis"),
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, text, cause):
    with pytest.raises(TritflowError, match=cause):
        read_matrix(tmp_path, text)


def test_decimal_option_resolves_thousands_separator(tmp_path):
    assert read_matrix(tmp_path, "2.500;3.400\n", ",").tolist() == [[2500, 3400]]
    assert read_matrix(tmp_path, "2.500;3.400\n", ".").tolist() == [[2.5, 3.4]]
    assert read_matrix(tmp_path, "1.500,25;2\n", ",").tolist() == [[1500.25, 2]]
    assert read_matrix(tmp_path, "1.5,2\n", ".").tolist() == [[1.5, 2]]
    with pytest.raises(TritflowError, match="decimal mark other than ,"):
        read_matrix(tmp_path, "1.5;2\n", ",")


def test_leading_zero_identifies_fractions(tmp_path):
    assert read_matrix(tmp_path, "-2.500\t0.125\n").tolist() == [[-2.5, 0.125]]
    assert read_matrix(tmp_path, "volts\n1,5\n2,05\n3\n").tolist() == [[1.5], [2.05], [3]]
    assert read_matrix(tmp_path, "1,5\n2,50\n").tolist() == [[1, 5], [2, 50]]


FRAME = np.random.default_rng(0).integers(0, 256, (32, 32))
AXES = {
    "index": np.arange(32.0),
    "rounded": np.round(np.arange(32) * 0.0469, 2),
    "repeated": np.round(np.arange(32) * 0.0469, 1),
    "descending": np.linspace(200, -200, 32).round(),
    "logarithmic": np.geomspace(1, 500, 32),
    "fft_order": np.fft.fftfreq(32, 1 / 400),
}


@pytest.mark.parametrize("axis", AXES.values(), ids=AXES)
def test_axes_are_rejected_unless_cropped(tmp_path, axis):
    path = tmp_path / "a.csv"
    tables = {
        "1:,:": np.vstack([axis, FRAME]),
        ":32,:": np.vstack([FRAME, axis]),
        ":,1:": np.column_stack([axis, FRAME]),
        ":,2:": np.column_stack([np.arange(32), axis, FRAME]),
        "1:,1:": np.vstack([np.append(0, axis), np.column_stack([axis, FRAME])]),
    }
    for crop, table in tables.items():
        np.savetxt(path, table, "%g", ",")
        with pytest.raises(TritflowError, match="looks like an axis"):
            load_dataset(path)
        np.testing.assert_array_equal(load_dataset(path, crop=crop).x[0], FRAME)
        np.save(tmp_path / "a.npy", table)
        with pytest.raises(TritflowError, match="looks like an axis"):
            load_dataset(tmp_path / "a.npy", size=FRAME.shape)


@pytest.mark.parametrize("corner", ["", "Hz/s"])
@pytest.mark.parametrize("axis", AXES.values(), ids=AXES)
def test_axes_with_non_numeric_corner_are_removed(tmp_path, axis, corner):
    header = ",".join([corner, *(f"{value:g}" for value in axis)])
    table = np.column_stack([axis, FRAME])
    np.savetxt(tmp_path / "a.csv", table, "%g", ",", header=header, comments="")
    np.testing.assert_array_equal(load_dataset(tmp_path / "a.csv").x[0], FRAME)


def test_gradients_are_not_rejected_as_axes(tmp_path):
    ramp = np.arange(400).reshape(20, 20)
    noisy_ramp = 10.0 * np.arange(32) + np.random.default_rng(0).normal(0, 4, (32, 32))
    noisy_ramp[0] = 10 * np.arange(32)
    for frame in (ramp, ramp.T // 7, noisy_ramp):
        np.savetxt(tmp_path / "a.csv", frame, delimiter=",")
        np.testing.assert_array_equal(load_dataset(tmp_path / "a.csv").x[0], frame)


@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
def test_long_tables_are_parsed_like_short_ones(tmp_path, separator):
    values = np.random.default_rng(0).normal(size=(2000, 2)).round(4)
    text = f"I{separator}Q\n" + "".join(f"{i}{separator}{q}\n" for i, q in values)
    path = tmp_path / "a.csv"
    for variant in [text, text + "# end\n"] + [text.replace(".", ",")] * (separator != ","):
        path.write_text(variant)
        table = read_table(path)
        np.testing.assert_array_equal(table.values, values)
        assert table.column_names == ("I", "Q")
    with pytest.raises(TritflowError, match=r"line 2002: .*'x'"):
        read_matrix(tmp_path, f"{text}1{separator}x\n1{separator}2\n")
    with pytest.raises(TritflowError, match="fraction or thousands"):
        read_matrix(tmp_path, "900\t800\n" * 3000 + "2.500\t900\n")
