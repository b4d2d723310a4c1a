"""Reading the allowlisted properties of an XMP packet, and writing a new packet."""

import logging
import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from rayshift.media.provenance import Provenance

logger = logging.getLogger(__name__)

type XmpProperties = Mapping[str, Element]  # by qualified name, in the form "{uri}name"

NAMESPACES = {
    "x": "adobe:ns:meta/",
    "xml": "http://www.w3.org/XML/1998/namespace",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "cc": "http://creativecommons.org/ns#",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
}
# A pattern of property and field names for each prefix. Other schemas hold previews, depth maps,
# face regions, develop settings and offsets of appended clips, all of the unedited photo.
ALLOWED_NAMES = {
    **dict.fromkeys(("xml", "rdf", "cc", "plus", "xmpRights", "Iptc4xmpCore", "GPano"), ".*"),
    "dc": "(?!format).*",
    "xmp": "CreateDate|Rating|Label|Identifier",
    "photoshop": (
        "Credit|Source|Headline|Instructions|AuthorsPosition|CaptionWriter|DateCreated|Urgency"
        "|City|State|Country|Category|SupplementalCategories|TransmissionReference"
    ),
    "lr": "hierarchicalSubject",
    "aux": "Lens|LensInfo",
    "exif": "DateTimeOriginal|GPS.*",
    "tiff": "Artist|Copyright|ImageDescription|Make|Model",
    "Iptc4xmpExt": (
        "Event|PersonInImage|OrganisationInImage.*|Location.*|Sublocation|City|ProvinceState"
        "|Country.*|WorldRegion|ArtworkOrObject|AO.*|AddlModelInfo|ModelAge|DigImageGUID|Reg.*Id"
    ),
}
ARRAY_TYPES = {
    "dc:creator": "Seq",
    "dc:subject": "Bag",
    **dict.fromkeys(("dc:title", "dc:description", "dc:rights", "xmpRights:UsageTerms"), "Alt"),
}
# A data URI, or a run of Base64 or hexadecimal digits that is longer than any word or URL.
EMBEDDED_DATA_PATTERN = re.compile(r"data:\w+/|[A-Za-z0-9+/\r\n]{256}")
INVALID_XML_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
MAX_DEPTH = 12  # of nested structures
PACKET_HEADER = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
PACKET_TRAILER = '<?xpacket end="w"?>'

for _prefix, _uri in NAMESPACES.items():
    ElementTree.register_namespace(_prefix, _uri)


def qualify_name(name: str) -> str:
    """Convert "prefix:name" to ElementTree's "{uri}name"."""
    prefix, local_name = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"


ALLOWED_PATTERN = re.compile(
    "|".join(
        f"{re.escape(qualify_name(f'{prefix}:'))}(?:{names})"
        for prefix, names in ALLOWED_NAMES.items()
    )
)
GPS_PREFIX = qualify_name("exif:GPS")


def parse_xmp(packet: bytes | str) -> dict[str, Element]:
    """Return all top-level properties of a packet. A malformed packet has none."""
    content = packet.encode() if isinstance(packet, str) else packet
    try:
        root = ElementTree.fromstring(content.strip(b"\0 \t\r\n"))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        logger.warning("the XMP metadata is malformed and is not copied: %s", error)
        return {}
    properties = {}
    for graph in root.iter(qualify_name("rdf:RDF")):
        for description in graph:
            for name, value in description.attrib.items():  # shorthand for simple properties
                if not name.startswith((qualify_name("rdf:"), qualify_name("xml:"))):
                    properties[name] = Element(name)
                    properties[name].text = value
            properties.update((element.tag, element) for element in description)
    return properties


def create_property(name: str, values: Sequence[str]) -> dict[str, Element]:
    """Return the text property `name`, such as "dc:creator", with the structure of its schema."""
    element = Element(qualify_name(name))
    values = [INVALID_XML_PATTERN.sub("", value) for value in values]
    if array_type := ARRAY_TYPES.get(name):
        array = SubElement(element, qualify_name(f"rdf:{array_type}"))
        attributes = {qualify_name("xml:lang"): "x-default"} if array_type == "Alt" else {}
        for value in values:
            SubElement(array, qualify_name("rdf:li"), attributes).text = value
    else:
        element.text = values[0]
    return {element.tag: element}


def build_xmp(
    provenance: Provenance, source_properties: XmpProperties | None = None, keep_gps: bool = False
) -> bytes:
    """Serialize a packet with `provenance` and the allowlisted ones of `source_properties`."""
    properties = {
        name: copy
        for name, element in (source_properties or {}).items()
        if (copy := _copy_allowed(element, keep_gps)) is not None
    }
    for name, value in {
        "Iptc4xmpExt:DigitalSourceType": provenance.source_type,
        "xmp:CreatorTool": provenance.software,
        "xmpRights:UsageTerms": provenance.licence,
        "photoshop:Credit": provenance.credit,
        "dc:description": provenance.description,
    }.items():
        if value:
            properties |= create_property(name, [value])
    root = Element(qualify_name("x:xmpmeta"))
    graph = SubElement(root, qualify_name("rdf:RDF"))
    attributes = {qualify_name("rdf:about"): ""}
    SubElement(graph, qualify_name("rdf:Description"), attributes).extend(properties.values())
    return f"{PACKET_HEADER}{ElementTree.tostring(root, 'unicode')}{PACKET_TRAILER}".encode()


def _copy_allowed(element: Element, keep_gps: bool, depth: int = 0) -> Element | None:
    def is_allowed(name: str, value: str) -> bool:
        return (
            ALLOWED_PATTERN.fullmatch(name) is not None
            and (keep_gps or not name.startswith(GPS_PREFIX))
            and not EMBEDDED_DATA_PATTERN.search(value)
        )

    if depth > MAX_DEPTH or not is_allowed(element.tag, element.text or ""):
        return None
    copy = Element(element.tag, dict(item for item in element.items() if is_allowed(*item)))
    copy.text = None if len(element) else element.text
    children = (_copy_allowed(child, keep_gps, depth + 1) for child in element)
    copy.extend([child for child in children if child is not None])
    return copy
