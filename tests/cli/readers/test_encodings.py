"""Detection of text encodings: a file gives the right text, or an error that names the option."""

import unicodedata
from pathlib import Path

import pytest
from command_line import run_command, run_predict

from boostwood.cli.readers import encoding as encoding_module
from boostwood.cli.readers.options import ReadOptions
from boostwood.cli.training_file import read_training_file

RUSSIAN_CITIES = "Москва,Казань,Самара,Пермь,Воронеж,Тюмень,Иркутск,Ярославль,Томск,Рязань"
DETECTED = [
    ("utf-16", "Köln,北京"),
    ("utf-16-le", "Oslo,Bergen"),
    ("utf-32", "Köln"),
    ("iso2022_jp", "東京都"),
    ("cp1251", RUSSIAN_CITIES),
    ("koi8-r", RUSSIAN_CITIES),
    ("cp1252", "£5 off,20°C,€5 \N{EN DASH} €9"),
]
AMBIGUOUS = [
    ("gbk", "男,女"),
    ("cp850", "Köln"),
    ("cp866", "Иран"),
    ("cp1250", "Poznań"),
    ("cp1250", "Łukasz"),
    ("cp1250", "Plzeň,Děčín"),
    ("cp1251", "\u041c,Ж"),
    ("cp1252", "Tromsø,Århus"),
    ("cp1252", "Città,Forlì"),
    ("cp1252", "café,£5"),
    ("cp1252", "“x”"),
    ("cp1254", "Muğla"),
    ("mac-roman", "Río"),
    ("gbk", "北京市,上海市,广州市"),
    ("big5", "台北市,高雄市"),
    ("cp932", "東京都,おおさか"),
    ("cp949", "서울특별시,부산"),
    ("cp850", "Köln,München"),
    ("cp1250", "Wrocław"),
    ("cp1251", "Москва,Казань"),
    ("cp1252", "Orléans,Besançon,Sète"),
    ("cp1252", "£5 off,it\u2019s 20°C,€5"),
    ("cp1257", "Šiauliai,Panevėžys,Klaipėda"),
    ("cp1258", "Đa\u0300 Nă\u0303ng,Huê\u0301,Ha\u0300 Nô\u0323i"),
    ("mac-roman", "Orléans,Besançon,Sète"),
]


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(cities, encoding, n_ascii_rows=500):
    """Write a mostly ASCII table, in which `size` is 1 for the comma-separated `cities`."""
    rows = ["city,size", *(f"{x},0" for x in ["London", "New York"] * (n_ascii_rows // 2))]
    rows += [f"{city},1" for city in cities.split(",") * 5]
    Path("data.csv").write_text("\n".join(rows) + "\n", encoding=encoding)


def read_features(**options):
    return read_training_file(Path("data.csv"), "size", None, [], ReadOptions(**options)).features


@pytest.mark.parametrize(("encoding", "cities"), DETECTED)
def test_encoding_of_mostly_ascii_file_is_detected(encoding, cities):
    write_table(cities, "utf-8")
    expected = read_features()
    write_table(cities, encoding)
    assert read_features().equals(expected)


@pytest.mark.parametrize(("encoding", "cities"), AMBIGUOUS)
def test_ambiguous_encoding_requires_option(encoding, cities):
    write_table(cities, encoding)
    with pytest.raises(ValueError, match=r"encoding is ambiguous: one word is '.*Pass --encoding"):
        read_features()
    expected = unicodedata.normalize("NFC", cities.split(",")[-1])
    assert read_features(encoding=encoding)[-1, 0] == expected


def test_note_shows_decoded_word(capsys):
    write_table(RUSSIAN_CITIES, "cp1251")
    read_features()
    assert "as cp1251, in which it contains 'Москва'. If that is" in capsys.readouterr().err


def test_utf8_with_one_invalid_byte_requires_option():
    write_table("Köln,München,Düsseldorf", "utf-8")
    Path("data.csv").write_bytes(Path("data.csv").read_bytes() + b"caf\xe9,1\n")
    with pytest.raises(ValueError, match="is not UTF-8"):
        read_features()


def test_training_encoding_applies_to_later_files_unless_they_are_unicode(capsys):
    write_table("Poznań", "cp1250")
    options = "--method", "tree", "--encoding", "cp1250"
    run_command(capsys, "train", "data.csv", "-t", "size", "-o", "model.bw", *options)
    for encoding in ("cp1250", "utf-8"):
        write_table("Poznań", encoding, n_ascii_rows=2)
        predictions = run_predict(capsys, "model.bw", "data.csv")["prediction"]
        assert predictions.to_list() == [0, 0, 1, 1, 1, 1, 1]


def test_text_after_sample_is_utf8_or_raises_value_error(monkeypatch):
    monkeypatch.setattr(encoding_module, "_SAMPLE_BYTES", 1000)
    write_table("Köln", "utf-8", n_ascii_rows=20_000)
    assert read_features()[-1, 0] == "Köln"
    write_table("Köln", "cp1252", n_ascii_rows=20_000)
    with pytest.raises(ValueError, match="--encoding"):
        read_features()
