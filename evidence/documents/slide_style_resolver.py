"""The formatting that PowerPoint shows, wherever it was set: on the text, its shape, layout, master or theme."""

from collections.abc import Iterator
from typing import Any

from refuto.evidence.documents.ooxml_package import (
    DRAWING_NS,
    Element,
    OfficeTheme,
    get_local_name,
    transform_luminance,
)
from refuto.evidence.documents.word_style_resolver import EAST_ASIAN

_TITLE_PLACEHOLDERS = ("title", "ctrTitle")
_FOOTER_PLACEHOLDERS = ("dt", "ftr", "sldNum")


class SlideStyleResolver:
    """Resolves formatting on one slide. Each result is keyed as the checks name it."""

    def __init__(self, slide: Any, deck: Any) -> None:
        self._layout, master = slide.slide_layout.element, slide.slide_layout.slide_master
        self._master, self._deck = master.element, deck.element
        themes = [relationship for relationship in master.part.rels.values() if relationship.reltype.endswith("/theme")]
        self._theme = OfficeTheme.from_xml(themes[0].target_part.blob if themes else None)

    def resolve_font(self, run: Element, shape: Element) -> dict[str, object]:
        layers = list(self._iter_style_layers(run, shape))

        def find_attribute(name: str) -> str | None:
            return next((value for layer in layers if (value := layer.get(name))), None)

        scripts = ["latin", "ea"] if EAST_ASIAN.search(run.findtext(f"{DRAWING_NS}t") or "") else ["latin"]
        return {
            "font_name": [self._resolve_typeface(layers, script) for script in scripts],
            "font_size_pt": int(find_attribute("sz") or 1800) / 100,
            "bold": find_attribute("b") in ("1", "true"),
            "italic": find_attribute("i") in ("1", "true"),
            "color_rgb": self._resolve_color(layers),
        }

    def _iter_style_layers(self, run: Element, shape: Element) -> Iterator[Element]:
        """What may hold a run's properties, the nearest first."""
        properties = run.getparent().find(f"{DRAWING_NS}pPr")
        level = f"{DRAWING_NS}lvl{1 + int(0 if properties is None else properties.get('lvl', 0))}pPr/{DRAWING_NS}defRPr"
        yield from run.findall(f"{DRAWING_NS}rPr")
        yield from run.getparent().findall(f"{DRAWING_NS}pPr/{DRAWING_NS}defRPr")
        shapes = [shape, *self._find_inherited_placeholders(shape)]
        for source_shape in shapes:
            yield from source_shape.findall(f"{{*}}txBody/{DRAWING_NS}lstStyle/{level}")
            yield from source_shape.findall(f"{{*}}style/{DRAWING_NS}fontRef")
        if role := _get_placeholder_role(shapes[:2][-1]):
            style = "titleStyle" if role == "title" else "otherStyle" if role in _FOOTER_PLACEHOLDERS else "bodyStyle"
            yield from self._master.findall(f"{{*}}txStyles/{{*}}{style}/{level}")
        yield from self._deck.findall(f"{{*}}defaultTextStyle/{level}")

    def _find_inherited_placeholders(self, shape: Element) -> list[Element]:
        """The layout's placeholder of the same index, and then the master's of the same role."""
        if not _get_placeholder_role(shape):
            return []
        index = shape.find("*/*/{*}ph").get("idx", "0")
        placeholders = [item for item in self._layout.iter("{*}sp") if _get_placeholder_role(item)]
        layout = [item for item in placeholders if item.find("*/*/{*}ph").get("idx", "0") == index][:1]
        return [
            *layout,
            *(
                item
                for item in self._master.iter("{*}sp")
                if _get_placeholder_role(item) == _get_placeholder_role([shape, *layout][-1])
            ),
        ]

    def _resolve_typeface(self, layers: list[Element], script: str) -> str:
        faces = (face.get("typeface", "") for layer in layers for face in layer.findall(DRAWING_NS + script))
        name = str(next(faces, "+mn-"))
        role = {"+mj-": "major", "+mn-": "minor"}.get(name[:4])
        return self._theme.fonts.get(f"{role}-{script}", "") if role else name

    def _resolve_color(self, layers: list[Element]) -> str:
        paths = ((layer, "*" if get_local_name(layer) == "fontRef" else f"{DRAWING_NS}solidFill/*") for layer in layers)
        color = next((element for layer, path in paths for element in layer.findall(path)), None)
        name = "tx1" if color is None else color.get("lastClr") or color.get("val", "")
        color_map = self._master.find("{*}clrMap")
        base = self._theme.colors.get(name if color_map is None else color_map.get(name, name), name)
        modifiers = {} if color is None else {get_local_name(item): int(item.get("val", 0)) / 100_000 for item in color}
        return (
            transform_luminance(base, modifiers["lumMod"], modifiers.get("lumOff", 0))
            if "lumMod" in modifiers
            else str(base)
        )


def _get_placeholder_role(shape: Element) -> str | None:
    placeholder = shape.find("*/*/{*}ph")
    if placeholder is None:
        return None
    kind = placeholder.get("type")
    return "title" if kind in _TITLE_PLACEHOLDERS else kind if kind in _FOOTER_PLACEHOLDERS else "body"
