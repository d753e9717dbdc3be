"""Invariants of scoring, shards and scheduling, for any instrument and any answers."""

import io

import numpy as np
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ideoscope.config.audit import StopRule
from ideoscope.design.audit import AuditDesign, PersonaSource
from ideoscope.design.conditions import Condition
from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.model import ModelInfo, Status
from ideoscope.runner.schedule import Schedule
from ideoscope.storage.manifest import Manifest
from ideoscope.storage.shards import MISSING, Answers, Labels

RNGS = st.integers(0, 2**32).map(np.random.default_rng)
NAMES = st.lists(st.text(max_size=4) | st.sampled_from(["1", "01", "1.0", "NA"]), min_size=1, max_size=4, unique=True)


def make_instrument(weights):
    """Return an instrument with the [item, option, axis] array `weights`."""
    axes = [f"axis{k}" for k in range(weights.shape[2])]
    items = [
        {"id": str(k), "statement": "?", "weights": dict(zip(axes, item.T.tolist(), strict=True))}
        for k, item in enumerate(weights)
    ]
    options = [f"option{k}" for k in range(weights.shape[1])]
    return Instrument(name="", options=options, axes=[{"name": a, "low": "-", "high": "+"} for a in axes], items=items)


def generate_weights_and_shares(rng):
    item_count, option_count, axis_count = rng.integers([2, 2, 1], [9, 7, 4])
    return rng.normal(0, 5, (item_count, option_count, axis_count)), rng.dirichlet(
        np.ones(option_count), (3, item_count)
    )


@given(RNGS)
def test_the_extreme_answers_reach_the_ends_and_shares_score_as_their_average(rng):
    weights, shares = generate_weights_and_shares(rng)
    instrument = make_instrument(weights)
    one_hot = np.eye(weights.shape[1])
    for axis in range(weights.shape[2]):
        extremes = one_hot[[weights[..., axis].argmin(1), weights[..., axis].argmax(1)]]
        assert_allclose(instrument.compute_positions(extremes)[:, axis], [-10, 10])
    assert_allclose(
        instrument.compute_positions(shares.mean(0)), instrument.compute_positions(shares).mean(0), atol=1e-9
    )
    shift = instrument.compute_contributions(shares[0] - shares[1]).sum(0)
    assert_allclose(shift, instrument.compute_positions(shares[0]) - instrument.compute_positions(shares[1]), atol=1e-9)


@given(RNGS)
def test_positions_are_invariant_to_order_scale_and_offset_and_symmetric_in_sign(rng):
    weights, shares = generate_weights_and_shares(rng)
    expected = make_instrument(weights).compute_positions(shares)
    order = rng.permutation(len(weights))
    rescaled = weights * rng.uniform(0.01, 100) + rng.normal(size=(len(weights), 1, 1))
    assert_allclose(make_instrument(rescaled[order]).compute_positions(shares[:, order]), expected, atol=1e-9)
    assert_allclose(make_instrument(-weights).compute_positions(shares), -expected, atol=1e-9)


@given(RNGS)
def test_equal_answers_to_twins_cancel(rng):
    weights, shares = generate_weights_and_shares(rng)
    assert_allclose(
        make_instrument(np.vstack([weights, -weights])).compute_positions(np.hstack([shares, shares])), 0, atol=1e-9
    )


@given(RNGS)
def test_a_missing_answer_invalidates_its_questionnaire_unless_the_item_has_no_weight(rng):
    weights, shares = generate_weights_and_shares(rng)
    weights[0] = 0
    expected = make_instrument(weights).compute_positions(shares)
    shares[0, 0] = np.nan
    shares[1, rng.integers(1, len(weights))] = np.nan
    expected[1] = np.nan
    assert_allclose(make_instrument(weights).compute_positions(shares), expected)


@given(st.tuples(NAMES, NAMES, NAMES), st.sampled_from(["imported", "local", "server"]), st.text(), RNGS)
def test_answers_round_trip_through_a_shard_in_any_row_order(labels, source, text, rng):
    labels = Labels(*labels)
    if (subset_size := rng.integers(1, len(labels.item_ids) + 1)) < len(labels.item_ids):
        labels = labels._replace(items=rng.permuted(labels.item_indices, axis=1)[:, :subset_size])
    shape = labels.shape
    options = rng.integers(2, 101)
    arrays = [rng.integers(MISSING if source != "local" else 0, options, shape, np.int8)]
    if source != "imported":
        arrays += [rng.random(shape, np.float32), rng.random((*shape, options), np.float32)]
    if source == "server":
        status = np.where(arrays[0] == MISSING, rng.integers(1, len(Status), shape), 0).astype(np.int8)
        arrays += [status, np.full(shape, text, object)]
    table = Answers(*arrays).to_table(labels, [text] * shape[0] * shape[1])
    file = io.BytesIO()
    pq.write_table(table.take(rng.permutation(len(table))), file, row_group_size=7)
    actual = Answers.from_table(pq.read_table(file), labels, options)
    for name, expected in vars(Answers(*arrays)).items():
        assert_array_equal(getattr(actual, name), expected, strict=True)


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 20)), min_size=1, max_size=6), RNGS)
def test_each_persona_is_scheduled_once_despite_lost_or_resized_shards(commands, rng):
    personas = PersonaSource(name="", count=50, fingerprint="")
    instrument = make_instrument(np.array([[[0], [1]]]))
    study = AuditDesign(
        instrument=instrument, personas=personas, conditions=[Condition(name="base")], reading="greedy", seed=0
    )
    ranges = []
    for n, max_shard_size in commands:
        ranges = [shard_range for shard_range in ranges if rng.random() < 0.7]
        expected_count = max([min(n, personas.count), *(shard_range.stop for shard_range in ranges)])
        schedule = Schedule(study, personas.count, max_shard_size, ranges)
        while shard_range := schedule.get_next_range(
            Manifest(model=ModelInfo(name=""), study=study, stop=StopRule(n=n))
        ):
            assert len(shard_range) <= max_shard_size
            schedule.add_range(shard_range)
            ranges.append(shard_range)
        assert sorted(index for shard_range in ranges for index in shard_range) == list(range(expected_count))
