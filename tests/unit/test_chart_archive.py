import gzip
import io
import tarfile

from hypothesis import given
from hypothesis import strategies as st

from legation.oci.chart import pack

SIZES = st.sampled_from([0, 1, 511, 512, 513, 7680, 8192, 20_000])


@given(st.dictionaries(st.text("aü/.", min_size=1, max_size=150), SIZES.map(b"x".__mul__), max_size=4))
def test_a_chart_has_the_very_bytes_that_tarfile_writes(files):
    """Other bytes would have an upgrade push every Target's charts again."""
    config, layer = pack({"name": "shop", "version": "1.0.0"}, files).blobs
    expected = io.BytesIO()
    with tarfile.open(fileobj=expected, mode="w") as archive:
        for path, content in {"Chart.yaml": config, **files}.items():
            member = tarfile.TarInfo(f"shop/{path}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert gzip.decompress(layer) == expected.getvalue()
