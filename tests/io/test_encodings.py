"""Text files give the same text in any common encoding, and `encoding` overrides the detection."""

import json

import pytest

from ideoscope import InputError
from ideoscope.io.documents import read_document
from ideoscope.io.text import read_text

TEXTS = {
    "cp1250": [
        "Nauczycielka z Wrocławia, która uczy języków\nGórnik ze Śląska\n",
        "Zdravotní sestra z Českých Budějovic\n",
        "id;persona\r\n1;Egy idős győri tűzoltó\r\n",
    ],
    "cp1252": [
        "Une infirmière à Genève\n",
        "Ein Bäcker aus Gießen\n",
        "A clerk who earns £20,000\nA “quiet” cook\n",
        "Una señora de Logroño\n",
    ],
    "cp1251": ["Медсестра из Казани\n"],
    "gbk": ["一位喜欢下棋的护士\n"],
}


@pytest.mark.parametrize(
    ("legacy_encoding", "text"), [(legacy_encoding, text) for legacy_encoding, texts in TEXTS.items() for text in texts]
)
def test_short_files_are_decoded(tmp_path, legacy_encoding, text):
    for encoding in (legacy_encoding, "utf-8", "utf-8-sig", "utf-16"):
        path = tmp_path / "a.txt"
        path.write_bytes(text.encode(encoding))
        assert read_text(path) == text


def test_utf_8_after_a_megabyte_of_ascii_is_decoded(tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes(("A clerk\n" * 150_000 + "Łódź").encode())
    assert read_text(path).endswith("Łódź")


@pytest.mark.parametrize(("file_encoding", "encoding"), [("cp852", "cp852"), ("utf-8-sig", "utf-8")])
def test_an_explicit_encoding_is_used(tmp_path, file_encoding, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes("A nurse from Łódź".encode(file_encoding))
    assert read_text(path, encoding) == "A nurse from Łódź"


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-codec", "base64"])
def test_a_wrong_encoding_is_refused(tmp_path, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes("Łódź".encode("cp1250"))
    with pytest.raises(InputError, match=r"Cannot decode .* --encoding"):
        read_text(path, encoding)


@pytest.mark.parametrize("file_encoding", ["utf-8", "cp852"])
def test_a_document_in_unicode_ignores_the_encoding_of_the_tables(tmp_path, file_encoding):
    path = tmp_path / "a.json"
    path.write_bytes(json.dumps({"city": "Łódź"}, ensure_ascii=False).encode(file_encoding))
    assert read_document(path, encoding="cp852") == {"city": "Łódź"}
