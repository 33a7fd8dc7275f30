from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from legation.kube.resources import CONFIG_MAPS
from legation.kube.store import Store


@given(st.integers(0, 20), st.lists(st.tuples(st.integers(0, 20), st.sampled_from(["a", "b", None]))))
def test_an_index_has_each_object_in_its_present_group_whatever_the_groups_size(at_first, moves):
    store, versions, groups = Store(None, CONFIG_MAPS, lambda body: body), count(1), {}
    index = store.index(lambda body: body["group"])
    for number, group in [*((number, "a") for number in range(at_first)), *moves]:
        metadata = {"namespace": "n", "name": str(number), "uid": str(number), "resourceVersion": str(next(versions))}
        store.update({"metadata": metadata, "group": group})
        groups["n", str(number)] = group
        for one in "ab":
            assert index.keys(one) == sorted(key for key, found in groups.items() if found == one)
            assert index.count(one) == list(groups.values()).count(one)


def test_the_answer_to_a_write_is_parsed_only_if_the_watch_has_not_brought_that_very_version():
    store = Store(None, CONFIG_MAPS, dict)

    def body(uid, version):
        return {"metadata": {"namespace": "n", "name": "one", "uid": uid, "resourceVersion": version}}

    cached = store.update(body("a", "5"))
    assert store.update(body("a", "5")) is cached
    assert store.update(body("a", "4")) == body("a", "4")
    assert store.update(body("b", "5")) == body("b", "5")
    assert store["n", "one"] is cached
