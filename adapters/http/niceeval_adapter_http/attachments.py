"""The files that came with a prompt, as they go into a request."""

import base64
import functools
import mimetypes
from pathlib import Path

import attrs

import niceeval_core as ne
from niceeval_adapter_http.streams import LARGEST_BYTES


@attrs.frozen(kw_only=True)
class Attachment:
    """`text` is for protocols whose file parts take only documents such as PDFs."""

    name: str
    media_type: str
    url: str
    text: str | None

    @property
    def is_image(self) -> bool:
        return self.text is None and self.media_type.startswith("image/")


def read_attachment(path: Path) -> Attachment:
    if path.stat().st_size > LARGEST_BYTES:
        raise ne.ConfigError(
            where=path,
            cause="the file is over the http adapter's limit of 64 MiB",
            fix="send a smaller file, or upload it with request= and reply= functions",
        )
    data = path.read_bytes()
    guessed = _media_types().guess_type(path.name)[0]
    try:
        is_binary = b"\0" in data or guessed == "application/pdf"
        text = None if is_binary else f"Attached file {path.name}:\n{data.decode()}"
    except UnicodeDecodeError:
        text = None
    media_type = guessed or ("application/octet-stream" if text is None else "text/plain")
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return Attachment(name=path.name, media_type=media_type, url=url, text=text)


@functools.cache
def _media_types() -> mimetypes.MimeTypes:
    """Python's own table, so that the machine's cannot change what the agent is sent."""
    table = mimetypes.MimeTypes()
    table.add_type("image/webp", ".webp")
    return table
