"""Files that are compressed with gzip, bzip2, xz or zip."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from bayesflow.errors import Location, StudyError
from bayesflow.spec import limits
from bayesflow.words import counted, listed

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, ValueError)
_STREAMS: dict[str, tuple[bytes, Callable[[io.BytesIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_IN_WORKBOOKS = {"[Content_Types].xml", "mimetype", "xl/workbook.xml"}


def unpacked(content: bytes, location: Location) -> bytes:
    """What a compressed file holds. Any other file comes back as it is, and so does a workbook, which is a zip too."""
    kind = next((kind for kind, (start, _) in _STREAMS.items() if re.match(start, content)), "zip")
    try:
        stream = _STREAMS[kind][1](io.BytesIO(content)) if kind in _STREAMS else _only_member(content, location)
        content = content if stream is None else stream.read(limits.DATA_BYTES.most + 1)
    except _DAMAGE as error:
        remedy = "Compress the file again, with no password"
        raise StudyError.at(location, f"this cannot be read as {kind} ({error})", remedy) from None
    limits.DATA_BYTES.check(len(content), location)
    return content


def _only_member(content: bytes, location: Location) -> Any:
    if not content.startswith(b"PK\x03\x04") or not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    archive = zipfile.ZipFile(io.BytesIO(content))
    if not _IN_WORKBOOKS.isdisjoint(archive.namelist()):
        return None
    # macOS adds hidden files of its own to an archive.
    names = [own.filename for own in archive.infolist() if not own.is_dir()]
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        problem = f"this zip archive holds {counted(len(names), 'file')}{f': {listed(names)}' if names else ''}"
        raise StudyError.at(location, problem, "Unpack it, and name the file that has the data")
    return archive.open(names[0])
