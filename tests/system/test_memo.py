from red_jax.system import memo


def test_results_last_as_long_as_the_outermost_scope_and_go_to_the_first_memo():
    asked = []

    def upper(texts):
        return memo.each("upper", lambda new: asked.extend(new) or [*map(str.upper, new)], texts)

    assert upper("aba") == [*"ABA"] and upper("a") == ["A"] and asked == [*"aba"]
    asked.clear()
    first, second = {}, {}
    with memo.scope(second):
        with memo.scope():
            upper("a")
        upper("ab")
    with memo.scope(first, second):
        assert upper("bc") == [*"BC"]
    assert asked == [*"abc"]
    assert (first, second) == ({"upper": {"c": "C"}}, {"upper": {"a": "A", "b": "B"}})
