import pytest

from legation.cli import cluster_list
from legation.errors import Failure

TABLE = "name,context,version,country\nedge-1,prod-a,1.30,no\nedge-2,,,\n"
LIST = "- {name: edge-1, context: prod-a, labels: {version: 1.30, country: no}}\n- edge-2\n"


def read(content, file):
    return [(one.name, one.context, one.labels) for one in cluster_list.read(content, file)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", TABLE),
        ("a.csv", TABLE.replace("\n", "\r\n").replace(",", ";").replace("name", "Name")),
        ("a.csv", "sep=,\n" + TABLE),
        ("<stdin>", "# ours\n\n" + TABLE.replace(",", "\t")),
        ("a.txt", TABLE.replace(",", ", ").replace("edge-1", '"edge-1"') + ",,,\n"),
        ("<stdin>", f"# ours\n{LIST}"),
        ("a.YML", f"---\n{LIST}---\n"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(file, text, encoding):
    labels = {"version": "1.30", "country": "no"}
    assert read(text.encode(encoding), file) == [("edge-1", "prod-a", labels), ("edge-2", "", {})]


def test_a_name_on_each_line_needs_no_heading():
    assert read(b"edge-1\n edge-2 \n", "a") == [("edge-1", "", {}), ("edge-2", "", {})]


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("a", b"edge-1\n\nEdge 2\n", "a, line 3: 'Edge 2' cannot be a Target's name"),
        ("a", b'name\n"edge-1\n2"\n', "cannot be a Target's name"),
        ("a", b"edge-1,eu\n", "line 1: a value has no heading"),
        ("a", b"name,site,site\n", "two columns have the same heading"),
        ("a", b"name,site\nedge,New York\n", "'site=New York' cannot be a label"),
        ("a", b"name,site\nedge,K\xf6ln\n", "save it as UTF-8"),
        ("a", b"# none\n", "names no cluster"),
        ("a.yaml", b"- {name: a, lables: {}}", "entry 1: 'lables' is not one of"),
        ("a.yaml", b"name: a", "must be a list"),
        ("a.yaml", b"[" * 5000, "cannot be read"),
        ("a", b"a" * (cluster_list.MAX_BYTES + 1), "is over 4 MiB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(file, content, words):
    with pytest.raises(Failure, match=words):
        read(content, file)


def test_two_contexts_that_would_share_a_name_are_refused():
    clusters = [cluster_list.of_context(f"arn:aws:eks:{region}:1:cluster/Shop") for region in ("eu", "us")]
    with pytest.raises(Failure, match="both have the name shop"):
        cluster_list.check_distinct(clusters)
