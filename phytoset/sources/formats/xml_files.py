"""Parsing XML label files."""

import re
from xml.etree.ElementTree import Element, fromstring

_DECLARED_ENCODING_PATTERN = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)""")
# Windows writes GBK under the name gb2312, and a declaration that reads as ASCII is not in UTF-16.
_ACTUAL_ENCODINGS = {"gb2312": "gb18030", "utf-16": "utf-8"}


def parse_xml(content: bytes) -> Element:
    """Return the root element. Unlike the parser alone, accept a multibyte declared encoding."""
    if declaration := _DECLARED_ENCODING_PATTERN.match(content):
        encoding = declaration[1].decode().lower()
        return fromstring(content.decode(_ACTUAL_ENCODINGS.get(encoding, encoding)).lstrip())
    return fromstring(content)
