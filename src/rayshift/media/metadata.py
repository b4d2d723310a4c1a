"""The metadata that is copied from a photo to its edits.

Only allowlisted fields are copied, because the others can hold the unedited image (thumbnails,
maker notes, Photoshop layers) or describe a part of the file that is not written.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

from PIL import ExifTags, Image, PngImagePlugin

from rayshift.media.exif import INVALID_TAG_ERRORS, read_directory
from rayshift.media.provenance import Provenance
from rayshift.media.xmp import (
    EMBEDDED_DATA_PATTERN,
    XmpProperties,
    build_xmp,
    create_property,
    parse_xmp,
)

type Tags = Mapping[int, Any]


def _get_tags(names: str) -> frozenset[int]:
    return frozenset(ExifTags.Base[name] for name in names.split())


IMAGE_TAGS = _get_tags("""
    DocumentName ImageDescription Make Model XResolution YResolution ResolutionUnit DateTime
    Artist Copyright Rating RatingPercent XPTitle XPComment XPAuthor XPKeywords XPSubject
""")
CAPTURE_TAGS = _get_tags("""
    ExifVersion ColorSpace UserComment CameraOwnerName DateTimeOriginal DateTimeDigitized
    OffsetTime OffsetTimeOriginal OffsetTimeDigitized SubsecTime SubsecTimeOriginal
    SubsecTimeDigitized ExposureTime FNumber ExposureProgram ExposureMode ExposureBiasValue
    ISOSpeedRatings SensitivityType RecommendedExposureIndex ShutterSpeedValue ApertureValue
    MaxApertureValue BrightnessValue SubjectDistance SubjectDistanceRange MeteringMode LightSource
    Flash WhiteBalance SensingMethod SceneCaptureType DigitalZoomRatio GainControl Contrast
    Saturation Sharpness FocalLength FocalLengthIn35mmFilm FocalPlaneXResolution
    FocalPlaneYResolution FocalPlaneResolutionUnit LensSpecification LensMake LensModel
""")
GPS_TAGS = frozenset(ExifTags.GPS)
# The keywords that the PNG specification defines, without Software.
PNG_TEXT_KEYS = (
    *("Title", "Author", "Description", "Copyright", "Creation Time"),
    *("Disclaimer", "Warning", "Source", "Comment"),
)
PNG_XMP_KEY = "XML:com.adobe.xmp"
# Datasets of the IPTC-IIM application record, and the XMP properties that correspond to them.
IPTC_PROPERTIES = {
    5: "dc:title",
    25: "dc:subject",
    40: "photoshop:Instructions",
    55: None,  # date created, which has another syntax in XMP
    60: None,  # time created
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    118: None,  # contact
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}
IPTC_FIELD_HEADER = struct.Struct(">BBBH")  # marker, record, dataset and size
IPTC_MARKER = 0x1C
IPTC_APPLICATION_RECORD = 2
PHOTOSHOP_IPTC_RESOURCE = 0x0404
IPTC_HEADER = b"\x1c\x01\x5a\x00\x03\x1b%G\x1c\x02\x00\x00\x02\x00\x04"  # UTF-8; version 4
MAX_IPTC_VALUE_SIZE = 8000  # bytes; the standard's largest text field has 2000
MAX_JPEG_SEGMENT_SIZE = 2**16 - 1


class _ExifText(str):
    """Text that keeps its bytes. Pillow reads Latin-1 but writes ASCII, which destroys UTF-8."""

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return super().encode("latin-1" if max(self, default="") <= "\xff" else "utf-8")


@dataclass(frozen=True)
class Metadata:
    """Descriptive metadata, independent of the file format.

    Attributes:
        image_tags: EXIF tags of the main directory.
        capture_tags: Tags of the Exif directory.
        gps_tags: Tags of the GPS directory, which are written only on request.
        byte_order: Byte order of the EXIF data, on which a UTF-16 UserComment depends.
        iptc: Values of each IPTC-IIM dataset.
        xmp: XMP properties. `build_xmp` applies their allowlist.
        text: PNG text chunks. "Comment" is also the JPEG comment.
        dpi: Horizontal and vertical pixel density.
    """

    image_tags: Tags = field(default_factory=dict)
    capture_tags: Tags = field(default_factory=dict)
    gps_tags: Tags = field(default_factory=dict)
    byte_order: str | None = None
    iptc: Mapping[int, list[str]] = field(default_factory=dict)
    xmp: XmpProperties = field(default_factory=dict)
    text: Mapping[str, str] = field(default_factory=dict)
    dpi: tuple[float, float] | None = None

    @classmethod
    def from_image(cls, image: Image.Image) -> Metadata:
        exif = image.getexif()
        iptc = _read_iptc(image)
        xmp: dict[str, Element] = {}
        for dataset, values in iptc.items():  # PNG, WebP and AVIF store IPTC fields only as XMP
            if name := IPTC_PROPERTIES[dataset]:
                xmp |= create_property(name, values)
        if packet := image.info.get("xmp") or image.info.get(PNG_XMP_KEY):
            xmp |= parse_xmp(packet) if isinstance(packet, bytes | str) else {}
        dpi = tuple(map(float, image.info.get("dpi", ())))
        return cls(
            image_tags=_copy_tags(exif, None, IMAGE_TAGS),
            capture_tags=_copy_tags(exif, ExifTags.IFD.Exif, CAPTURE_TAGS),
            gps_tags=_copy_tags(exif, ExifTags.IFD.GPSInfo, GPS_TAGS),
            byte_order=exif.endian,
            iptc=iptc,
            xmp=xmp,
            text=_read_text(image),
            dpi=(dpi[0], dpi[1]) if dpi and all(1 < value < 2**16 for value in dpi) else None,
        )

    def build_save_options(
        self, image_format: str, provenance: Provenance, keep_gps: bool = False
    ) -> dict[str, Any]:
        """Return the keyword arguments of `Image.save` that write the metadata in a format."""
        exif = Image.Exif()
        exif.endian = self.byte_order
        exif.update({**self.image_tags, ExifTags.Base.Software: provenance.software})
        if self.capture_tags:
            exif[ExifTags.IFD.Exif] = dict(self.capture_tags)
        if self.gps_tags and keep_gps:
            exif[ExifTags.IFD.GPSInfo] = dict(self.gps_tags)
        xmp = build_xmp(provenance, self.xmp, keep_gps)
        options: dict[str, Any] = {"exif": exif, "xmp": xmp}
        if self.dpi:
            options["dpi"] = self.dpi
        match image_format:
            case "JPEG":
                options["comment"] = self.text.get("Comment", "").encode()
                options["extra"] = _pack_photoshop_segment(self._pack_iptc()) if self.iptc else b""
            case "TIFF":  # the tags are those of the file's own directory
                exif[ExifTags.Base.XMLPacket] = xmp
                if self.iptc:
                    exif[ExifTags.Base.IPTCNAA] = self._pack_iptc()
                options["tiffinfo"] = dict(options.pop("exif"))
            case "PNG":
                options["pnginfo"] = png_info = PngImagePlugin.PngInfo()
                for key, value in {**self.text, "Software": provenance.software}.items():
                    png_info.add_text(key, value)
                png_info.add_itxt(PNG_XMP_KEY, xmp)
        return options

    def _pack_iptc(self) -> bytes:
        return IPTC_HEADER + b"".join(
            IPTC_FIELD_HEADER.pack(IPTC_MARKER, IPTC_APPLICATION_RECORD, dataset, len(data)) + data
            for dataset, values in sorted(self.iptc.items())
            for data in map(str.encode, values)
        )


def _copy_tags(exif: Image.Exif, directory: int | None, allowed_tags: frozenset[int]) -> Tags:
    """Copy the allowed tags of one directory, or of the main one, except those that are damaged."""
    source = read_directory(exif, directory)
    tags = {}
    for tag in sorted(allowed_tags & set(source)):
        probe = Image.Exif()
        try:
            value = _ExifText(source[tag]) if isinstance(source[tag], str) else source[tag]
            probe.update({tag: value} if directory is None else {directory: {tag: value}})
            serialized = probe.tobytes()
        except INVALID_TAG_ERRORS:
            continue
        if not EMBEDDED_DATA_PATTERN.search(serialized.decode("latin-1")):
            tags[tag] = value
    return tags


def _read_iptc(image: Image.Image) -> dict[int, list[str]]:
    """Parse IPTC-IIM. Pillow's parser takes only its own file classes, and no damaged data."""
    resources = image.info.get("photoshop") if image.format in ("JPEG", "MPO") else None
    data = resources.get(PHOTOSHOP_IPTC_RESOURCE) if resources else image.info.get("iptc")
    iptc: dict[int, list[str]] = {}
    offset = 0
    while isinstance(data, bytes) and offset + IPTC_FIELD_HEADER.size <= len(data):
        marker, record, dataset, size = IPTC_FIELD_HEADER.unpack_from(data, offset)
        if marker != IPTC_MARKER or size > MAX_IPTC_VALUE_SIZE:
            break
        offset += IPTC_FIELD_HEADER.size + size
        is_allowed = record == IPTC_APPLICATION_RECORD and dataset in IPTC_PROPERTIES
        if is_allowed and (text := _decode_text(data[offset - size : offset])):
            iptc.setdefault(dataset, []).append(text)
    return iptc


def _read_text(image: Image.Image) -> dict[str, str]:
    entries = {key: image.info.get(key) for key in PNG_TEXT_KEYS}
    entries["Comment"] = entries["Comment"] or image.info.get("comment")
    return {key: text for key, value in entries.items() if value and (text := _decode_text(value))}


def _decode_text(value: bytes | str) -> str:
    """Decode UTF-8, or else the Windows-1252 of older programs. Embedded data gives ""."""
    if isinstance(value, str):
        text = str(value)
    else:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            text = value.decode("cp1252", "replace")
    return "" if EMBEDDED_DATA_PATTERN.search(text) or "\0" in text.rstrip("\0") else text


def _pack_photoshop_segment(iptc: bytes) -> bytes:
    """Wrap IPTC-IIM data in a JPEG APP13 segment, as the Photoshop resource 0x0404."""
    resource = b"8BIM\x04\x04\0\0" + struct.pack(">I", len(iptc)) + iptc + b"\0" * (len(iptc) % 2)
    payload = b"Photoshop 3.0\0" + resource
    if len(payload) + 2 > MAX_JPEG_SEGMENT_SIZE:  # the same values are in the XMP packet
        return b""
    return b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload
