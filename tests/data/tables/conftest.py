import io

import pytest

from toolkit import UserError, data


@pytest.fixture
def load(write):
    """All rows are for training, in their order and unscaled, unless the settings say otherwise."""

    def load(content, target="price", **settings):
        plain = {"val_fraction": 0, "test_fraction": 0, "cache": False}
        plain |= {"scale_inputs": False, "scale_target": False}
        return data.table(str(write("t.csv", content)), target, **plain | settings)

    return load


@pytest.fixture
def refused(load):
    def refused(content, *arguments, **settings):
        with pytest.raises(UserError) as caught:
            load(content, *arguments, **settings)
        return str(caught.value)

    return refused


@pytest.fixture
def workbook():
    def workbook(**pages):
        import openpyxl

        book, file = openpyxl.Workbook(), io.BytesIO()
        book.remove(book.active)
        for title, rows in pages.items():
            page = book.create_sheet(title)
            for row in rows:
                page.append(row)
        book.save(file)
        return file.getvalue()

    return workbook
