"""Small PDFs, made on the spot."""

import base64
import io

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def _dictionary(**entries):
    named = {name: NameObject(value) if isinstance(value, str) else value for name, value in entries.items()}
    return DictionaryObject({NameObject(f"/{name}"): value for name, value in named.items()})


def pdf_url(*pages, password=None, repeat=1):
    """A data: URI of a PDF with these texts, one a page. `repeat` makes the last page slow to read."""
    writer = PdfWriter()
    for number, text in enumerate(pages, 1):
        page, content = writer.add_blank_page(300, 300), DecodedStreamObject()
        font = _dictionary(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F1=font))
        content.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET\n".encode() * (repeat if number == len(pages) else 1))
        page.replace_contents(content.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file := io.BytesIO())
    return f"data:application/pdf;base64,{base64.b64encode(file.getvalue()).decode()}"
