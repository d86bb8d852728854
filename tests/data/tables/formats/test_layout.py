import pytest

from tests.data.tables.forms import BODY, CLEAN, arrays


@pytest.mark.slow
@pytest.mark.parametrize("target", ["3", "-1", 3])
@pytest.mark.parametrize("content", [BODY, BODY.replace("\n", ",,\n"), "|junk\n" + BODY])
def test_without_a_header_columns_go_by_number(load, content, target):
    table = load(content, target)
    assert arrays(table) == arrays(load(CLEAN, target))
    assert table.preparation.names == ("0", "1", "2", "3")


def test_a_stray_word_does_not_make_a_header_of_the_first_example(refused):
    assert "data.header=false" in refused("big,yes\n1,no\n2,yes\n", "1")


def test_the_row_names_of_r_need_no_header(load):
    table = load('"x" "price"\n"a" 1.5 1\n"b" 2.5 2\n"c" 4 3\n', drop=["0"])
    assert arrays(table) == ([[1.5], [2.5], [4]], [[1], [2], [3]])
    assert "has one name too few" in table.warnings[0]
    assert table.preparation.read("t.csv").compact.tolist() == [[1.5], [2.5], [4]]


def test_a_last_row_called_total_can_be_kept(load):
    content = "brand,price\nShell,1\nEsso,2\nTotal,3\n"
    assert [len(load(content, footer_rows=count).train) for count in (None, 0)] == [2, 3]
