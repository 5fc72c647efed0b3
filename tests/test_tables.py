import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ditar_hf.data.tables import iter_table, read_table

COLUMNS = {"audio": ("audio", "file_name"), "text": ("text", "transcript")}
ROWS = [{"audio": "a.wav", "text": 'Well, "hi" 好'}, {"audio": "007.wav", "text": "NA"}]
LINES = "\n".join(map(json.dumps, ROWS))
CSV = 'audio,text\na.wav,"Well, ""hi"" 好"\n007.wav,NA\n'
FILES = {
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "array.jsonl": json.dumps(ROWS),
    "indented.jsonl": "".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=1),
    "columns.json": json.dumps({name: [row[name] for row in ROWS] for name in COLUMNS}),
    "pandas.json": json.dumps({name: {index: row[name] for index, row in enumerate(ROWS)} for name in COLUMNS}),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "plain.csv": CSV,
    "titled.CSV": "My recordings,\n,\n" + CSV.replace("audio,text", "Audio , Text") + ",\n",
    "semicolons.csv": 'sep=;\r\naudio;text;\r\na.wav;"Well, ""hi"" 好";\r\n007.wav;NA;\r\n',
    "joined.csv": CSV.replace("007", "audio,text\n007"),
    "excel.tsv": CSV.replace('v,"', 'v\t"').replace("o,t", "o\tt").replace(",NA", "\tNA").encode("utf-16"),
    "headless.txt": 'a.wav|Well, "hi" 好\n007.wav|NA\n',
    "annotation.txt": 'a.wav\tWell, "hi" 好\t[0.1, 0.5]\n007.wav\tNA\n',
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("name", FILES)
def test_each_way_of_saving_gives_the_same_rows(tmp_path, name):
    assert read_table(write(tmp_path / name, FILES[name]), COLUMNS) == ROWS


def test_parquet_and_other_column_names(tmp_path):
    pa.parquet.write_table(pa.table({"File Name": ["a.wav"], "Transcript": [" Hi "]}), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet") == [{"file_name": "a.wav", "transcript": "Hi"}]
    assert read_table(tmp_path / "t.parquet", COLUMNS)[0].items() >= {"audio": "a.wav", "text": "Hi"}.items()


def test_quotation_marks_in_an_unquoted_tsv_are_text(tmp_path):
    path = write(tmp_path / "t.tsv", 'audio\ttext\na.wav\t"Go on\nb.wav\tand stop"\n')
    assert [row["text"] for row in read_table(path)] == ['"Go on', 'and stop"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", LINES + '\n{"audio": \n', "line 3: it is not valid JSON"),
        ("t.json", "[\n{},\n{oops}]", "line 3: it is not valid JSON"),
        ("t.json", '["a.wav"]', "row 1: it is 'a.wav', not an object"),
        ("t.csv", CSV + "c.wav,Well, no\n", "line 4: it has 3 cells for 2 columns"),
        ("t.csv", CSV + 'c.wav,"Go" he said\n', "line 4: its quotation marks"),
        ("t.csv", "audio,text,Text\n", "two columns named 'text'"),
        ("t.csv", "a,b\n1,2\n", "needs a header"),
        ("t.csv", CSV.encode("gb18030"), "name its encoding"),
        ("t.xlsx", "PK", "Save it as JSONL"),
        ("t.parquet", "nothing of the kind", "not readable as Parquet"),
    ],
)
def test_errors_name_the_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write(tmp_path / name, content), COLUMNS)


def test_a_named_encoding_and_reading_on_past_a_bad_row(tmp_path):
    path = write(tmp_path / "t.csv", CSV.replace("007", "x,y,z\n007").encode("gb18030"))
    records = list(iter_table(path, COLUMNS, "gb18030"))
    assert [record.values for record in records] == [ROWS[0], {}, ROWS[1]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("ab好,;|\"' \n", min_size=1).map(str.strip).filter(bool), max_size=4), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("text", "audio"), *((text, "a.wav") for text in texts)])
    assert [row["text"] for row in read_table(path, COLUMNS)] == texts
