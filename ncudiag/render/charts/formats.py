"""A chart as the bytes of a file."""

import json
import zlib
from typing import Any

import vl_convert

from ncudiag.render.charts import web

# Sharp on a dense screen and in print.
PNG_SCALE = 2
_PNG_SIGNATURE_BYTES = 8


def encoded(spec: dict[str, Any], suffix: str) -> bytes:
    """`suffix` is `.svg`, `.png`, `.json` or `.html`."""
    if suffix == ".png":
        return _repacked(vl_convert.vegalite_to_png(spec, scale=PNG_SCALE, allowed_base_urls=[]))
    if suffix == ".svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    if suffix == ".json":
        return json.dumps(spec, indent=1, allow_nan=False).encode() + b"\n"
    script = f"drawChart('#chart', {web.script_json(spec)});\n"
    return web.document(str(spec.get("description", "Chart")), '<div id="chart"></div>', script).encode()


def _repacked(png: bytes) -> bytes:
    """The same pixels in a much smaller file: vl-convert compresses for speed."""
    chunks, position = [], _PNG_SIGNATURE_BYTES
    while position < len(png):
        # A chunk is its length, type, data and checksum. All but the data take four bytes each.
        end = position + 8 + int.from_bytes(png[position : position + 4])
        chunks.append((png[position + 4 : position + 8], png[position + 8 : end]))
        position = end + 4
    pixels = zlib.decompress(b"".join(data for kind, data in chunks if kind == b"IDAT"))
    *headers, last = [chunk for chunk in chunks if chunk[0] != b"IDAT"]
    return png[:_PNG_SIGNATURE_BYTES] + b"".join(
        len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
        for kind, data in (*headers, (b"IDAT", zlib.compress(pixels, 9)), last)
    )
