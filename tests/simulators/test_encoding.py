"""Data sets of any objects, through `encode`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankjax as rj
from benchmarks import small_generator as generator
from tests.common import FALSE_ALARM, uniformity

M = 10
# Few enough that duplicates are common.
PIECES = np.array(["", "a", "é", "日本", "🙂 "])
BOUNDS = {"p": (0.05, 0.95)}
HAMMING = rj.MMD(rj.kernels.Hamming())
TOTAL = rj.Statistic(lambda key, theta, rows: rows.sum())


def texts(rng, theta, n):
    return ["".join(row) for row in PIECES[rng.binomial(4, theta["p"], (n, 2))]]


def sizes(texts):
    return [(len(text), len(text.encode())) for text in texts]


def code_points(texts):
    return [[*map(ord, text.ljust(4, "\0"))] for text in texts]


TEXTS = texts(np.random.default_rng(0), {"p": 0.3}, 12)


def variables(simulate, data=TEXTS, **options):
    test = rj.RankTest(simulate, data, BOUNDS, key=0, statistic=TOTAL, m=M, **options)
    return np.asarray(test.reference_variables({"p": 0.3}))


@pytest.mark.parametrize(
    ("encode", "statistic", "iid"),
    [
        pytest.param(sizes, rj.SimulatedScore(pilot=16), False, marks=pytest.mark.slow),
        (sizes, rj.SimulatedScore(pilot=16), True),
        (code_points, HAMMING, False),
        pytest.param(code_points, HAMMING, True, marks=pytest.mark.slow),
    ],
)
def test_ranks_of_text_are_uniform(encode, statistic, iid):
    simulate = rj.from_numpy(texts, encode=encode)
    options = {"statistic": statistic, "m": M, "level": 0.9, "iid": iid}
    ranks = rj.audit(simulate, {"p": 0.2}, 12, BOUNDS, key=0, repeats=500, **options).ranks
    assert uniformity(ranks, M) > FALSE_ALARM


def test_the_observed_text_is_ranked_as_a_simulated_one_would_be():
    """Here, unlike in an audit, it comes in as strings. Text from another theta is caught."""
    simulate = rj.from_numpy(texts, encode=sizes)
    for p, is_uniform in [(0.2, True), (0.3, False)]:
        ranks = []
        for key in range(200):
            data = texts(np.random.default_rng(key), {"p": p}, 12)
            test = rj.RankTest(simulate, data, BOUNDS, key=key, statistic=TOTAL, m=M)
            ranks.append(test.rank({"p": 0.2}))
        assert (uniformity(np.array(ranks), M) > FALSE_ALARM) == is_uniform


@pytest.mark.parametrize("hold", [tuple, np.array, pd.Series, pl.Series])
def test_it_equals_encoding_by_hand(hold):
    by_hand = rj.from_numpy(lambda rng, theta, n: np.array(sizes(texts(rng, theta, n))))
    found = variables(rj.from_numpy(texts, encode=sizes), hold(TEXTS), iid=True)
    np.testing.assert_array_equal(found, variables(by_hand, sizes(TEXTS), iid=True))


def test_a_call_returns_the_objects_themselves():
    drawn = rj.from_numpy(texts, encode=sizes)(0, {"p": 0.5}, 3)
    assert drawn == rj.from_numpy(texts)(0, {"p": 0.5}, 3).tolist()


def test_workers_and_a_round_trip_change_nothing():
    expected = variables(rj.from_numpy(texts, encode=sizes))
    with ThreadPoolExecutor(2) as executor:
        simulate = rj.from_numpy(texts, encode=sizes, executor=executor)
        np.testing.assert_array_equal(variables(simulate), expected)
    np.testing.assert_array_equal(variables(pickle.loads(pickle.dumps(simulate))), expected)


def test_an_encoder_may_make_any_number_of_rows():
    asked = set()

    def counted(rng, theta, n):
        asked.add(n)
        return texts(rng, theta, n)

    simulate = rj.from_numpy(counted, encode=lambda texts: [len(set(texts)), len(max(texts))])
    assert variables(simulate)[0] == len(set(TEXTS)) + len(max(TEXTS))
    rj.audit(simulate, {"p": 0.3}, 12, BOUNDS, key=0, repeats=2, statistic=TOTAL, m=20)
    assert asked == {12}
    with pytest.raises(ValueError, match="made 2 rows of 12"):
        variables(simulate, iid=True)


def test_a_failed_simulation_is_not_encoded():
    def failing(rng, theta, n):
        return None if rng.random() < 0.5 else texts(rng, theta, n)

    assert 0 < np.isnan(variables(rj.from_numpy(failing, encode=sizes))).sum() < M


def test_the_cache_follows_the_encoder(tmp_path):
    calls = []

    def counted(rng, theta, n):
        calls.append(n)
        return texts(rng, theta, n)

    def run(scale):
        calls.clear()
        encode = lambda texts: np.array(sizes(texts)) * scale  # noqa: E731
        return variables(rj.from_numpy(counted, encode=encode, cache=tmp_path)), len(calls)

    (first, cold), (again, warm), (doubled, changed) = map(run, (1, 1, 2))
    assert (cold, warm, changed) == (M, 1, M)
    np.testing.assert_array_equal([again, doubled], [first, 2 * first])


@pytest.mark.parametrize(
    "encode",
    [
        lambda texts: np.unique(texts, return_inverse=True)[1],
        lambda texts: sizes(texts) - np.mean(sizes(texts), axis=0),
    ],
    ids=["vocabulary", "centring"],
)
def test_iid_refuses_an_encoder_that_looks_at_the_other_rows(encode):
    with pytest.raises(ValueError, match="changes with the other rows"):
        variables(rj.from_numpy(texts, encode=encode), iid=True)


def test_bad_encoders_are_named():
    with pytest.raises(TypeError, match="`encode` must be a function"):
        rj.from_numpy(texts, encode="utf-8")
    with pytest.raises(TypeError, match="observed data"):
        variables(rj.from_numpy(texts, encode=sizes), [*TEXTS, None])
    with pytest.raises(ValueError, match="`encode` returns differ in length"):
        variables(rj.from_numpy(texts, encode=lambda texts: [[*map(ord, x)] for x in texts]))
    with pytest.raises(ValueError, match="same form"):
        variables(rj.from_numpy(texts, encode=sizes), pd.DataFrame({"text": TEXTS}))
    with pytest.raises(ValueError, match="invalid literal") as unrelated:
        variables(rj.from_numpy(lambda rng, theta, n: int("x"), encode=sizes))
    assert "same form" not in str(unrelated.value.__notes__)
    with pytest.raises(ValueError, match="empty"):
        variables(rj.from_numpy(texts, encode=sizes), [])


def completions(seed, n=100, **settings):
    return generator.complete(np.random.default_rng(seed), generator.TRUTH | settings, n)


@pytest.mark.parametrize("hold", [dict, pd.DataFrame, pl.DataFrame])
def test_rows_may_differ_by_their_prompt(hold):
    simulate = rj.from_numpy(generator.complete, encode=generator.tokens)
    options = {"key": 0, "statistic": HAMMING, "iid": True}
    right, wrong = (
        rj.RankTest(simulate, hold(data), generator.TRUTH, **options).p_value()
        for data in (completions(0), completions(0, temperature=1.5, top_p=1))
    )
    assert wrong < 0.02 < right


def test_prompts_that_the_data_do_not_hold_are_asked_for():
    simulate = rj.from_numpy(generator.complete, encode=lambda x: generator.tokens(x)["tokens"])
    with pytest.raises(ValueError, match="put that in the data as text"):
        rj.RankTest(simulate, completions(0), generator.TRUTH, key=0, iid=True)


@pytest.mark.slow
@pytest.mark.xfail(reason="At this budget, an end along the ridge often stays at its bound.")
def test_sampling_settings_are_found_from_text():
    options = {"key": 0, "iid": True, "budget": 1000}
    result = rj.infer(generator.SIMULATOR, completions(0), generator.BOUNDS, **options)
    for name, interval in result.intervals.items():
        assert generator.TRUTH[name] in interval and 1 not in interval
    assert result.simulations <= 1000 and result.plot().axes


PROMPTS = ["Hi", "", "你好"] * 4


def prompted(rng, theta, n):
    return pd.DataFrame({"prompt": PROMPTS, "text": texts(rng, theta, n)})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_column_of_token_lists_is_a_matrix(frame):
    def columns(data):
        return {"prompt": list(data["prompt"]), "tokens": code_points(data["text"])}

    data = {"prompt": PROMPTS, "text": TEXTS}
    plain, framed = (
        rj.RankTest(rj.from_numpy(prompted, encode=encode), data, BOUNDS, key=0, statistic=HAMMING)
        for encode in (columns, lambda data: frame(columns(data)))
    )
    np.testing.assert_array_equal(framed.data, plain.data)
    np.testing.assert_array_equal(framed.data, code_points(TEXTS))
    ragged = rj.from_numpy(
        texts, encode=lambda texts: frame({"tokens": [[0, *map(ord, text)] for text in texts]})
    )
    with pytest.raises(ValueError, match="column 'tokens' differ in length"):
        variables(ragged)


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (PROMPTS[::-1], "row 0 holds 'Hi' there, and '你好' in the data"),
        ([prompt or None for prompt in PROMPTS], "row 1 holds '' there, and None in the data"),
    ],
)
def test_prompts_that_are_not_the_datas_are_refused(prompts, message):
    simulate = rj.from_numpy(prompted, encode=lambda data: data.assign(text=data.text.str.len()))
    with pytest.raises(ValueError, match=message):
        variables(simulate, pd.DataFrame({"prompt": prompts, "text": TEXTS}))


def test_an_encoder_that_misreads_its_argument_is_named():
    with pytest.raises(ValueError, match="names of the data's columns"):
        variables(rj.from_numpy(prompted, encode=sizes), {"prompt": PROMPTS, "text": TEXTS})
    of_one_row = rj.from_numpy(texts, encode=lambda text: [len(text), text.count("a!")])
    with pytest.raises(ValueError, match="not one row"):
        variables(of_one_row, iid=True)
    test = rj.RankTest(of_one_row, TEXTS, BOUNDS, key=0, statistic=TOTAL, m=M)
    with pytest.raises(ValueError, match="keeps nothing that is random"):
        for p in np.linspace(0.1, 0.9, 10):
            test.rank({"p": p})
