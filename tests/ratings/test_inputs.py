import numpy as np
import polars as pl
import pytest
from scipy import sparse

from edgewise.errors import InputError
from edgewise.ratings import read_ratings
from edgewise.ratings.columns import as_ratings


def rows(ratings):
    return list(zip(ratings.users.series(), ratings.items.series(), ratings.values, strict=True))


def read(tmp_path, text, **options):
    (tmp_path / "r.txt").write_text(text)
    return rows(read_ratings(tmp_path / "r.txt", **options))


@pytest.mark.parametrize(
    "text",
    [
        "id,user,movie,rating\n0,1,2,3\n1,4,50,1\n",
        "film,person,rating\n2,1,3\n50,4,1\n",
        "2:\n1,3,2005-09-06\n1,3,2005-09-07\n50:\n4,1,2005-05-13\n",
        "item_id:token\tuser_id:token\trating:float\ttimestamp:float\n2\t1\t3\t9\n50\t4\t1\t9\n",
        f"{1:.18e} {2:.18e} {3:.18e}\n{4:.18e} {50:.18e} {1:.18e}\n",
    ],
    ids=["counting row", "names", "netflix", "recbole", "savetxt"],
)
def test_layouts(tmp_path, text):
    assert set(read(tmp_path, text)) == {(1, 2, 3), (4, 50, 1)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item,rating\n" + "1,2,4\n" * 3000 + "1,3,3,5\n", "line 3002, column 4"),
        ("1,Heat,3\n2,Up,4\n3,Oceans,11,4\n", "line 3, column 4"),
        ("1,2,3\nNaN,3,4\n", "line 2, column 1: each user needs an id"),
        ("user,item,created_at\n1,2,881250949\n", "no rating column"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 1\n1 1 5\n", "Matrix Market"),
    ],
    ids=["late long row", "long row", "missing id", "times", "matrix market"],
)
def test_what_would_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_events_are_no_implicit_ratings(tmp_path):
    assert read(tmp_path, "user,item,event\n1,2,view\n", implicit=True) == [(1, 2, 1)]
    frame = pl.LazyFrame({"user": [1], "item": [2], "event": ["view"]})
    assert rows(as_ratings(frame, None, None, implicit=True)) == [(1, 2, 1)]


def test_a_zero_is_a_rating_unless_it_pads_a_block():
    matrix = sparse.csr_array(([0.0, 4.0], ([0, 1], [0, 1])))
    assert rows(as_ratings(matrix, None, None, implicit=False)) == [(0, 0, 0), (1, 1, 4)]
    assert rows(as_ratings(matrix.tobsr((2, 2)), None, None, implicit=False)) == [(1, 1, 4)]


def test_one_user_goes_with_all_items():
    assert rows(as_ratings("ann", [1, 2], [3, 4], implicit=False)) == [("ann", 1, 3), ("ann", 2, 4)]


@pytest.mark.parametrize(
    ("users", "ratings", "cause"),
    [([1, 2], np.ma.masked_equal([3, 0], 0), "masked"), ([2**53 + 1, 1.0], [3, 4], "float")],
)
def test_arrays_that_would_be_misread_are_refused(users, ratings, cause):
    with pytest.raises(InputError, match=cause):
        as_ratings(users, [1, 2], ratings, implicit=False)


def test_times_without_a_header_are_no_ratings(tmp_path):
    (path := tmp_path / "views.csv").write_text("1,7,881250949\n2,8,1700000000123\n")
    assert read_ratings(path, implicit=True).values.tolist() == [1, 1]
    assert read_ratings(path, columns=["user", "item", "rating"]).values[0] == 881250949
    with pytest.raises(InputError, match="seems to hold times"):
        read_ratings(path)


def test_ids_that_a_spreadsheet_has_rounded_are_refused(tmp_path):
    (path := tmp_path / "ratings.csv").write_text("user,isbn,rating\n1,9.78032E+12,4\n2,9.78032E+12,2\n")
    with pytest.raises(InputError, match=r"rounded the item id 9.78032E\+12"):
        read_ratings(path)
