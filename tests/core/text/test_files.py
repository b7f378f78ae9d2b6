import pytest

from niceeval_core.model.errors import ConfigError
from niceeval_core.text.files import decode_text, read_settings_text

TEXT = "id,city\n1,北京\n2,Zürich 😀\n"


def refusal(data, **options):
    with pytest.raises(ConfigError) as caught:
        decode_text(data, where="f", **options)
    return str(caught.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")]
    + [("", name) for name in ("utf-8", "utf-16-le", "utf-16-be")],
)
def test_every_unicode_form_and_line_ending_gives_the_same_text(mark, encoding, newline):
    assert decode_text((mark + TEXT.replace("\n", newline)).encode(encoding), where="f") == TEXT


def test_the_marks_of_joined_files_are_dropped():
    assert decode_text(TEXT.encode("utf-8-sig") * 2 + b"\x1a", where="f") == TEXT * 2


def test_a_legacy_encoding_is_refused_by_line_until_it_is_named():
    data = "id\r\n北京\r\n".encode("gbk")
    assert refusal(data).startswith("f:2: the text is not valid UTF-8")
    assert decode_text(data, where="f", encoding="gbk") == "id\n北京\n"


def test_a_mark_outranks_the_named_encoding():
    assert decode_text(TEXT.encode("utf-8-sig"), where="f", encoding="cp1252") == TEXT


@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_an_unknown_encoding_is_refused(encoding):
    assert "is not a text encoding" in refusal(b"ab", encoding=encoding)


def test_a_workbook_is_named_as_one():
    assert "Excel" in refusal(b"PK\x03\x04\x14\x00")


def test_utf16_appended_to_utf8_is_refused():
    assert "NUL" in refusal(b"FIRST=1234\n" + "B=2\n".encode("utf-16-le"))


def test_the_encoding_of_a_comment_does_not_matter(tmp_path):
    (tmp_path / "f").write_bytes("# 密钥\r\nA=1\r\n".encode("gbk"))
    assert read_settings_text(tmp_path / "f").endswith("\nA=1\n")
