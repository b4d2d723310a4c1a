import base64
import io
import struct
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin
from samples import encode_image, make_random_image

from rayshift.core import ModelCard
from rayshift.media import images
from rayshift.media.photo import Photo
from rayshift.media.provenance import Provenance

TAG = ExifTags.Base
SUFFIXES = [".jpg", ".png", ".webp", ".avif", ".tif"]
PREVIEW = base64.b64encode(b"\xff\xd8\xff" + bytes(range(256)) * 2).decode()
XMP = f"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:d="http://purl.org/dc/elements/1.1/"
  xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
  xmlns:ext="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
  xmlns:GCamera="http://ns.google.com/photos/1.0/camera/"
  xmlns:GImage="http://ns.google.com/photos/1.0/image/"
  xmp:Rating="4" exif:GPSLatitude="48,51.5N" tiff:Orientation="6" GCamera:MicroVideo="1"
  GImage:Data="short preview" ext:DigitalSourceType="digitalCapture">
<d:title><rdf:Alt><rdf:li xml:lang="x-default">Café &amp; co</rdf:li></rdf:Alt></d:title>
<d:source>{PREVIEW}</d:source>
<xmp:Thumbnails>short preview</xmp:Thumbnails>
<ext:LocationShown><rdf:Bag><rdf:li ext:City="Paris" exif:GPSLongitude="2,17.6E"/></rdf:Bag>
</ext:LocationShown>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()


def reencode(content, suffix, **options):
    return Photo.decode(content, "photo").encode(suffix, "edited", **options)


def read_xmp(content):
    packet = Image.open(io.BytesIO(content)).info["xmp"]
    ElementTree.fromstring(packet)
    return packet.decode()


def pack_iptc(dataset, value):
    return struct.pack(">BBBH", 0x1C, 2, dataset, len(value)) + value


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_photo_encode_copies_allowlisted_xmp_and_marks_edit(suffix):
    xmp = read_xmp(reencode(encode_image(make_random_image(), "JPEG", xmp=XMP), suffix))
    for kept in ("Café &amp; co", "Rating>4<", "Paris", "/compositeWithTrainedAlgorithmicMedia<"):
        assert kept in xmp
    for dropped in ("preview", PREVIEW[:40], "MicroVideo", "digitalCapture", "GPS", "Orientation"):
        assert dropped not in xmp


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("keep_gps", [False, True])
def test_photo_encode_keeps_utf8_exif_and_gps_on_request(suffix, keep_gps):
    text = "José © 山田".encode().decode("latin-1")  # as Pillow reads UTF-8
    exif = Image.Exif()
    exif[TAG.Artist] = text.encode("latin-1")
    exif[ExifTags.IFD.Exif] = {TAG.LensModel: "lens ####"}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0)}
    exif_data = exif.tobytes().replace(b"####", "éé".encode())
    source = encode_image(make_random_image(), "JPEG", exif=exif_data, xmp=XMP)

    content = reencode(source, suffix, keep_gps=keep_gps)
    actual = Image.open(io.BytesIO(content)).getexif()
    assert actual[TAG.Artist] == text
    assert actual.get_ifd(ExifTags.IFD.Exif)[TAG.LensModel].encode("latin-1") == "lens éé".encode()
    assert bool(actual.get_ifd(ExifTags.IFD.GPSInfo)) == keep_gps
    assert ("48,51.5N" in read_xmp(content)) == ("2,17.6E" in read_xmp(content)) == keep_gps


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("dtype", "encoding"), [(np.uint8, "utf-8"), (np.uint16, "cp1252")])
def test_photo_encode_keeps_iptc_credit_and_drops_photoshop_layers(suffix, dtype, encoding):
    iptc = pack_iptc(110, "José".encode(encoding)) + pack_iptc(202, b"unedited")
    binary_tags = {TAG.IPTCNAA: iptc, 37724: b"unedited" * 10_000, TAG.ImageResources: b"unedited"}
    extratags = [(tag, 7, len(data), data, True) for tag, data in binary_tags.items()]
    tifffile.imwrite(buffer := io.BytesIO(), np.ones((8, 8, 3), dtype), extratags=extratags)

    content = reencode(buffer.getvalue(), suffix)
    assert b"unedited" not in content
    assert "Credit>José<" in read_xmp(content)
    if suffix in (".jpg", ".tif"):
        for generation in (content, reencode(content, suffix)):
            records = IptcImagePlugin.getiptcinfo(Image.open(io.BytesIO(generation)))
            assert records[2, 110] == "José".encode()


def test_photo_encode_copies_only_standard_png_text():
    png_info = PngImagePlugin.PngInfo()
    for key, value in {"Author": "山田", "Comment": PREVIEW, "workflow": "unedited"}.items():
        png_info.add_text(key, value)
    content = reencode(encode_image(make_random_image(), pnginfo=png_info), ".png")
    text = Image.open(io.BytesIO(content)).text
    assert text.keys() == {"Author", "Software", "XML:com.adobe.xmp"}
    assert text["Author"] == "山田"


def test_photo_encode_replaces_malformed_xmp(caplog):
    source = encode_image(make_random_image(), "JPEG", xmp=XMP[:500])
    assert "compositeWithTrainedAlgorithmicMedia" in read_xmp(reencode(source, ".jpg"))
    assert "malformed" in caplog.text


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_encode_image_records_source_type_licence_and_credit(suffix):
    provenance = Provenance.from_card(ModelCard(licence="CC BY 4.0", credit="<Zoë> & co\x01"))
    xmp = read_xmp(images.encode_image(make_random_image(), suffix, provenance))
    for expected in ("/trainedAlgorithmicMedia<", ">CC BY 4.0<", ">&lt;Zoë&gt; &amp; co<"):
        assert expected in xmp
