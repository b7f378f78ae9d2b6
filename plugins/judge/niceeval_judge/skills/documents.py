"""The text of a PDF, Word, Excel or PowerPoint file.

An agent made the file, and a broken one can make its parser loop or fill the memory. So this
module runs itself as a script, in a process with limits.
"""

import contextlib
import importlib.util
import io
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

# Processor time, so that a busy machine gives the same text.
_MOST_SECONDS = 20
_MOST_MEMORY = 2**31
_MOST_CHARACTERS = 1_000_000


def is_document(path: str) -> bool:
    return _suffix(path) in _READERS


def lacks_library(path: str) -> bool:
    return is_document(path) and importlib.util.find_spec(_READERS[_suffix(path)][0]) is None


def text_of(path: str, content: bytes) -> str | None:
    """None if it cannot be read. This blocks."""
    command = [sys.executable, "-P", __file__, _suffix(path)]
    done = subprocess.run(command, input=content, capture_output=True, check=False)
    return None if done.returncode else done.stdout.decode()


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _pdf(file: io.BytesIO) -> Iterator[str]:
    import pypdf

    reader = pypdf.PdfReader(file)
    for number, page in enumerate(reader.pages, 1):
        yield f"[Page {number}]\n{page.extract_text()}"
    for name, field in (reader.get_fields() or {}).items():
        yield f"[Form field {name}] {field.get('/V', '')}"


def _word(file: io.BytesIO) -> Iterator[str]:
    import docx
    from docx.table import Table

    document = docx.Document(file)
    margins = (part for each in document.sections for part in (each.header, each.footer))
    for part in (document, *margins):
        for block in part.iter_inner_content():
            if isinstance(block, Table):
                yield from _rows(block)
            elif block.text:
                yield f"[{block.style and block.style.name}] {block.text}"


def _excel(file: io.BytesIO) -> Iterator[str]:
    import openpyxl

    written, computed = (openpyxl.load_workbook(file, data_only=it) for it in (False, True))
    for sheet in written.worksheets:
        yield f"[Sheet {sheet.title}]"
        for row in sheet.iter_rows():
            cells = []
            for cell in (each for each in row if each.value is not None):
                result = computed[sheet.title][cell.coordinate].value
                note = f" (gives {result})" if cell.data_type == "f" and result is not None else ""
                cells.append(f"{cell.coordinate}: {getattr(cell.value, 'text', cell.value)}{note}")
            if cells:
                yield " | ".join(cells)


def _powerpoint(file: io.BytesIO) -> Iterator[str]:
    import pptx

    for number, slide in enumerate(pptx.Presentation(file).slides, 1):
        yield f"[Slide {number}]"
        yield from _shapes(slide.shapes)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
            yield f"[Notes] {notes.text}"


def _shapes(shapes: Any) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield from _rows(shape.table)
        else:
            yield f"[{shape.name}]"


def _rows(table: Any) -> Iterator[str]:
    return (" | ".join(cell.text for cell in row.cells) for row in table.rows)


_READERS = {
    ".pdf": ("pypdf", _pdf),
    ".docx": ("docx", _word),
    ".xlsx": ("openpyxl", _excel),
    ".pptx": ("pptx", _powerpoint),
}


def _main(suffix: str) -> None:
    limits = {resource.RLIMIT_CPU: _MOST_SECONDS, resource.RLIMIT_AS: _MOST_MEMORY}
    for kind, most in (*limits.items(), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):  # It is lower already, or this is macOS.
            resource.setrlimit(kind, (most, most))
    _library, read = _READERS[suffix]
    text = "\n".join(read(io.BytesIO(sys.stdin.buffer.read())))
    sys.stdout.buffer.write(text[:_MOST_CHARACTERS].encode(errors="replace"))


if __name__ == "__main__":
    _main(sys.argv[1])
