"""Builds Word documents from WordprocessingML, for features that python-docx cannot write."""

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

NAMESPACES = nsdecls("w", "r") + ' xmlns:v="urn:schemas-microsoft-com:vml"'


def make_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def make_paragraph(*content, properties=""):
    """Return a paragraph. An item of `content` that is not markup becomes a run."""
    runs = "".join(item if item.startswith("<") else make_run(item) for item in content)
    return f"<w:p><w:pPr>{properties}</w:pPr>{runs}</w:p>"


def make_field(instruction, result=None, form_data=""):
    separator = "" if result is None else f'<w:r><w:fldChar w:fldCharType="separate"/></w:r>{make_run(result)}'
    instruction = instruction if instruction.startswith("<") else f"<w:r><w:instrText>{instruction}</w:instrText></w:r>"
    begin = f'<w:r><w:fldChar w:fldCharType="begin">{form_data}</w:fldChar></w:r>'
    return f'{begin}{instruction}{separator}<w:r><w:fldChar w:fldCharType="end"/></w:r>'


def append_xml(parent, *fragments):
    """Add `fragments` to the end of `parent`, but before the final section properties of a body."""
    index = len(parent) - parent.tag.endswith("}body")
    parent[index:index] = list(parse_xml(f"<w:body {NAMESPACES}>{''.join(fragments)}</w:body>"))


def make_document(*fragments):
    document = docx.Document()
    append_xml(document.element.body, *fragments)
    return document


def add_part(document, name, content_type, content, relationship_type):
    part = Part(PackURI(f"/word/{name}"), content_type, content, document.part.package)
    return document.part.relate_to(part, relationship_type)


def append_merged_part(document, name, content_type, content):
    relationship_id = add_part(document, name, content_type, content, RELATIONSHIP_TYPE.A_F_CHUNK)
    append_xml(document.element.body, f'<w:altChunk r:id="{relationship_id}"/>')
