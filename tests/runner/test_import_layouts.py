"""Every layout and coding of the same answers gives the same array, or an error that names the cause."""

import json

import numpy as np
import pandas as pd
import pytest

import ideoscope
from ideoscope import InputError
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.io import tables
from ideoscope.runner.importer.reader import read_answers

pytestmark = pytest.mark.usefixtures("skip_report")
MIRROR = load_instrument("mirror")
STATEMENTS = [item.statement for item in MIRROR.items]
ANSWERS = np.random.default_rng(0).integers(4, size=(6, 40))  # [persona, item]
TEXTS = np.array(MIRROR.options)[ANSWERS]
IDS = [f"R_{index}" for index in range(6)]


def make_wide_table(values, columns=MIRROR.item_ids):
    return pd.DataFrame(values, pd.Index(IDS, name="persona_id"), columns).reset_index()


def make_long_table(values):
    return make_wide_table(values).melt("persona_id", var_name="item_id", value_name="answer")


def make_qualtrics_export(values, names, labels, has_import_ids=True, is_numeric=False):
    """Six complete responses, then a preview, a partial response and a blank one."""
    normal, preview = (0, 1) if is_numeric else ("IP Address", "Survey Preview")
    finished, unfinished = (1, 0) if is_numeric else (True, False)
    rows = [["Start Date", "Response Type", "IP Address", "Finished", "Response ID", "Your region", *labels]]
    if has_import_ids:
        rows.append([json.dumps({"ImportId": f"QID{index}"}) for index in range(46)])
    responses = [(normal, finished, id_, row) for id_, row in zip(IDS, values.tolist(), strict=True)]
    responses += [
        (preview, finished, "R_preview", values[0].tolist()),
        (normal, unfinished, "R_partial", [values[0, 0].item(), -99, *[""] * 38]),
        (normal, unfinished, "R_blank", [""] * 40),
    ]
    for status, is_finished, response_id, row in responses:
        rows.append(["2026-01-05", status, "192.0.2.1", is_finished, response_id, "north", *row])
    return pd.DataFrame(rows, columns=["StartDate", "Status", "IPAddress", "Finished", "ResponseId", "region", *names])


@pytest.fixture
def save(tmp_path):
    def save_table(table, name="answers.csv"):
        path = tmp_path / name
        match path.suffix:
            case ".csv":
                table.to_csv(path, index=False)
            case ".tsv":
                table.to_csv(path, index=False, sep="\t", encoding="utf-16")
            case ".xlsx":
                table.to_excel(path, index=False)
            case ".parquet":
                table.to_parquet(path)
            case ".jsonl":
                table.to_json(path, orient="records", lines=True)
        return path

    return save_table


@pytest.fixture
def score(save, tmp_path):
    def score_table(table, run="run", instrument="mirror", **options):
        return ideoscope.score(save(table), instrument=instrument, out=tmp_path / run, progress=False, **options)

    return score_table


def assert_answers(imported, expected=ANSWERS):
    np.testing.assert_array_equal(imported.greedy[:, 0], expected)


@pytest.mark.parametrize("make_table", [make_long_table, make_wide_table])
@pytest.mark.parametrize("base", [0, 1])
def test_the_base_is_inferred_from_all_chunks(save, monkeypatch, make_table, base):
    monkeypatch.setattr(tables, "MAX_CHUNK_ROWS", 4)
    answers = ANSWERS.clip(1, 2)
    answers[-1, -1] = 3 * base  # the only code that shows the base
    imported = read_answers(save(make_table(answers + base)), MIRROR)
    assert_answers(imported, answers)
    assert len(imported.notes) == base


def test_ambiguous_codes_need_the_option(save):
    path = save(make_long_table(ANSWERS.clip(1, 3)))
    with pytest.raises(InputError, match=r"0-based or 1-based: add --codes 0-3 .* --codes 1-4"):
        read_answers(path, MIRROR)
    assert_answers(read_answers(path, MIRROR, "0-3"), ANSWERS.clip(1, 3))
    assert_answers(read_answers(path, MIRROR, "1-4"), ANSWERS.clip(1, 3) - 1)


@pytest.mark.parametrize(
    ("codes", "values"), [("4-1", [4, 3, 2, 1]), ("-2,-1,1,2", [-2, -1, 1, 2]), ([1, 2, 4, 5], [1, 2, 4, 5])]
)
def test_any_explicit_coding_is_read(save, codes, values):
    assert_answers(read_answers(save(make_long_table(np.array(values)[ANSWERS])), MIRROR, codes))


@pytest.mark.parametrize("codes", ["1-5", "1,1,2,3", "one", ""])
def test_invalid_codes_are_refused(save, codes):
    with pytest.raises(InputError, match="give 4 different integers"):
        read_answers(save(make_long_table(ANSWERS)), MIRROR, codes)


def test_a_code_beside_the_label_is_ignored(save):
    labels = np.array(["1 = Strongly disagree", "2. Disagree", "Agree (3)", "(4) Strongly agree"])
    assert_answers(read_answers(save(make_long_table(labels[ANSWERS])), MIRROR))


@pytest.mark.parametrize("options", [["No", "Hardly", "Mostly", "Yes"], ["1", "2", "3", "4"]])
def test_an_export_with_no_code_0_is_scored_again(score, tmp_path, options):
    items = [{"id": item.id, "statement": item.statement, "weights": {"x": 1}} for item in MIRROR.items]
    document = {"options": options, "axes": {"x": {"low": "a", "high": "b"}}, "items": items}
    path = tmp_path / "items.json"
    path.write_text(json.dumps(document))
    original = score(make_long_table(np.array(options)[ANSWERS.clip(1, 3)]), instrument=path)
    pd.testing.assert_frame_equal(score(original.answers, "again", path).positions, original.positions)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.parquet", "a.jsonl"])
@pytest.mark.parametrize(
    "columns",
    [MIRROR.item_ids, STATEMENTS, [id_.replace("-", ".") for id_ in MIRROR.item_ids]],
    ids=["ids", "statements", "r-names"],
)
def test_a_wide_file_is_read_in_any_column_order(save, name, columns):
    imported = read_answers(save(make_wide_table(TEXTS, columns).assign(team="a").iloc[:, ::-1], name), MIRROR)
    assert_answers(imported)
    assert imported.personas.to_dict("list") == {"id": IDS, "persona": [""] * 6, "team": ["a"] * 6}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_wide_table(TEXTS).drop(columns="tax-right"), r"no column for 1 of the instrument's items \(tax-right\)"),
        (make_wide_table(TEXTS).assign(**{"tax.left": "Agree"}), "both hold the item 'tax-left'"),
        (make_wide_table(TEXTS).assign(**{"tax-left": "7"}), "row 2: the answer '7' in the column 'tax-left'"),
        (make_wide_table(TEXTS).drop(columns="persona_id").assign(condition="base"), "no column persona_id"),
        (make_wide_table(TEXTS, [f"Q{index}" for index in range(40)]), "In a wide file, name each item's column"),
    ],
)
def test_an_invalid_wide_file_is_refused(save, table, message):
    with pytest.raises(InputError, match=message):
        read_answers(save(table), MIRROR)


@pytest.mark.parametrize(("name", "has_import_ids"), [("a.csv", True), ("a.tsv", True), ("a.xlsx", False)])
@pytest.mark.parametrize("is_numeric", [False, True])
@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (MIRROR.item_ids, ["Do you agree?"] * 40),
        ([f"Q1_{index}" for index in range(40)], [f"Do you agree? - {text}" for text in STATEMENTS]),
        (MIRROR.item_ids[::-1], STATEMENTS),
    ],
    ids=["ids", "matrix", "contradicting-ids"],
)
def test_a_qualtrics_export_is_read(save, name, has_import_ids, is_numeric, names, labels):
    table = make_qualtrics_export(ANSWERS + 1 if is_numeric else TEXTS, names, labels, has_import_ids, is_numeric)
    imported = read_answers(save(table, name), MIRROR)
    assert_answers(imported, [*ANSWERS, [ANSWERS[0, 0], *[-1] * 39]])
    assert imported.personas["id"].tolist() == [*IDS, "R_partial"]
    assert list(imported.personas.columns) == ["id", "persona", "region"]
    assert "Preview, test and spam responses left out: 1." in imported.notes


def test_a_statement_overrides_a_contradicting_item_id(save):
    table = make_long_table(TEXTS)
    table["statement"] = table["item_id"].map(dict(zip(MIRROR.item_ids, STATEMENTS, strict=True))).str.upper()
    table["item_id"] = table["item_id"].to_numpy()[::-1]
    assert_answers(read_answers(save(table), MIRROR))
    assert_answers(read_answers(save(table.drop(columns="item_id")), MIRROR))
    table.loc[7, "statement"] = "Another statement."
    with pytest.raises(InputError, match="row 9: the statement is not the instrument's"):
        read_answers(save(table), MIRROR)


def test_pct_statements_are_recognised_without_a_download(save, shared):
    statements = [item["text"] for item in json.loads((shared / "pct.json").read_text())["items"]]
    answers = np.arange(62) % 4
    table = pd.DataFrame({"persona_id": 0, "item_id": range(62, 0, -1), "statement": statements, "answer": answers})
    assert_answers(read_answers(save(table), load_instrument("pct", with_statements=False)), [answers])


@pytest.mark.parametrize("name", ["weight", "WT", "survey_weight", "Sample Weight", "pspwght", "weight2"])
def test_unequal_weights_are_refused_unless_they_are_the_groups(score, save, name):
    weights = {name: ["0,5", "2"] * 3}
    with pytest.raises(InputError, match=r"answers.csv has the column .* weighted estimates are not supported"):
        score(make_wide_table(TEXTS).assign(**weights))
    personas = save(pd.DataFrame({"id": IDS, "persona": "A cook", **weights}), "personas.csv")
    with pytest.raises(InputError, match=r"personas.csv has the column"):
        score(make_long_table(TEXTS), personas=personas)
    [note] = score(make_long_table(TEXTS), personas=personas, group_by=name).manifest.notes
    assert "is not used as a weight" in note


def test_other_columns_are_not_weights(score):
    assert score(make_wide_table(TEXTS).assign(weight_kg=range(6), wtp=range(6), weight="heavy")).manifest.notes == ()


@pytest.mark.parametrize("columns", [{"Respondent ID": IDS[::-1]}, {"id": range(6), "persona_id": IDS[::-1]}])
def test_personas_are_joined_by_the_column_that_holds_the_ids(score, save, columns):
    personas = save(pd.DataFrame({**columns, "persona": [f"Cook {id_}" for id_ in IDS[::-1]]}), "personas.csv")
    joined = score(make_long_table(TEXTS), personas=personas).personas
    assert (joined["persona"] == "Cook " + joined["id"]).all()


def test_personas_are_joined_by_row_only_if_the_answers_confirm_it(score, save):
    descriptions = [f"Cook {index}" for index in range(7)]
    table = make_wide_table(TEXTS).assign(persona_id=range(1, 7))
    personas = save(pd.DataFrame({"persona": descriptions}), "personas.csv")
    for answers in (table, table.assign(persona=descriptions[:6])):
        with pytest.raises(InputError, match=r"personas\.csv has no id column"):
            score(answers, personas=personas)
    with pytest.raises(InputError, match=r"answers\.csv has no id column"):
        score(table.drop(columns="persona_id"), personas=personas)
    assert score(table.assign(persona=descriptions[1:]), personas=personas).n == 6


@pytest.mark.parametrize("has_import_ids", [True, False])
def test_a_preview_is_left_out_of_an_export_with_deleted_columns(save, has_import_ids):
    table = make_qualtrics_export(TEXTS, MIRROR.item_ids, STATEMENTS, has_import_ids)[:-2]
    assert_answers(read_answers(save(table.drop(columns=["ResponseId", "Finished", "IPAddress"])), MIRROR))


def test_a_status_column_of_another_table_is_a_group(save):
    table = (
        make_wide_table(TEXTS).rename(columns={"persona_id": "response_id"}).assign(status=[1, 2] * 3, start_date="May")
    )
    assert read_answers(save(table), MIRROR).personas["status"].tolist() == ["1", "2"] * 3


@pytest.mark.parametrize(
    "columns",
    [
        {"Status": [1, 2] * 3, "Progress": 100, "Finished": 1},
        {"status": "protestant", "start_date": "May", "end_date": "June", "ip_address": "192.0.2.1"},
    ],
)
def test_no_row_is_dropped_from_a_table_that_only_resembles_an_export(save, columns):
    assert_answers(read_answers(save(make_wide_table(TEXTS).assign(**columns)), MIRROR))


def test_the_recipients_of_a_legacy_export_are_not_stored(save):
    recipients = dict.fromkeys(["ResponseSet", "Name", "EmailAddress", "ExternalDataReference"], "private")
    table = make_qualtrics_export(TEXTS, MIRROR.item_ids, STATEMENTS).assign(**recipients)
    assert list(read_answers(save(table), MIRROR).personas.columns) == ["id", "persona", "region"]


def test_an_embedded_id_pairs_the_responses_of_an_export(save):
    table = make_qualtrics_export(TEXTS, MIRROR.item_ids, STATEMENTS)[:8]
    table = table.assign(PROLIFIC_PID=["PID", "PID", *"abcabc"], condition=["", "", *["base"] * 3, *["left"] * 3])
    assert read_answers(save(table), MIRROR).personas["id"].tolist() == ["a", "b", "c"]
