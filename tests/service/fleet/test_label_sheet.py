import pytest

from tinyship_service.errors import Invalid
from tinyship_service.fleet.label_sheet import read

CLEAN = "device,ring,site_name\na-1,beta,Köln\na-2,,Lima\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Fleet labels, March,,\n,,\n" + CLEAN.replace("\na-2", "\n\n,,\na-2") + ",,\n",
        'Ring , "Device ID", Site Name,,\n beta ,"a-1",Köln,,\n,a-2 ,Lima',
        CLEAN + "a-1,beta,\n",
        CLEAN + CLEAN,
        CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}"),
    ],
)
def test_sheet_reads_the_same_however_it_was_saved(text):
    assert read(text.encode()) == {"a-1": {"ring": "beta", "site_name": "Köln"}, "a-2": {"site_name": "Lima"}}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "no header"),
        (b"a-1,beta\n", "no header"),
        (b"device,ring\n", "no labels below"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"device,ring,Ring\na,b,c\n", "two columns named ring"),
        (b"device,ring\na,b\na,c\n", "Line 3 gives a another ring"),
        (b"device,ring\na,beta\nb,Beta\n", "spells the ring 'beta' as 'Beta'"),
        (b"device,ring\n,beta\n", "nothing for a device id"),
        (b"device,site\na,Lima, Peru\n", "column 3, which has no heading"),
        (b"device,ring\n8.61E+14,b\n", "format the column as text"),
        (b'device,ring\na,"b\nc,d\n', "stray quote"),
        (b"device,ring\na,b\x00\n", "ring in line 2"),
        (b"device,cost ($)\na,b\n", "heading"),
    ],
)
def test_doubtful_sheet_is_refused_with_the_cause(data, words):
    with pytest.raises(Invalid, match=words):
        read(data)
