"""Stray spaces, other letter case and decimal commas give what a clean file gives."""

from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.personas.loader import load_personas
from ideoscope.runner.importer.reader import read_answers


def write_file_pair(directory, clean_text, manual_text):
    for name, text in (("clean", clean_text), ("manual", manual_text)):
        path = directory / name / "file.csv"
        path.parent.mkdir()
        path.write_text(text, encoding="utf-8")
        yield path


def test_manually_entered_personas_are_normalised(tmp_path):
    clean, manual = map(
        load_personas, write_file_pair(tmp_path, "id,persona\np7,A cook\n", "ID,Persona\n p7 ,A cook\n")
    )
    assert clean.equals(manual)


def test_a_manually_entered_instrument_is_normalised(tmp_path):
    paths = write_file_pair(
        tmp_path,
        "id,statement,axis,key\na,Yes,economic,-1\nb,No,economic,1\n",
        "id;statement;axis;key\na ;Yes;Economic;-1,0\nb;No;economic ;1,00\n",
    )
    clean, manual = map(load_instrument, paths)
    assert clean == manual


def test_manually_entered_answers_are_normalised(tmp_path):
    paths = write_file_pair(
        tmp_path,
        "persona_id,item_id,answer,region\np,tax-left,0,North\np,tax-right,Disagree,North\n",
        "persona_id;item_id;answer;region\np;tax-left;0,0;North\np ;Tax-Right; DISAGREE;north\n",
    )
    clean, manual = (read_answers(path, load_instrument("mirror")) for path in paths)
    assert (clean.greedy == manual.greedy).all()
    assert clean.greedy[0, 0, :2].tolist() == [0, 1]
    assert clean.personas.equals(manual.personas)
    assert manual.personas["region"].tolist() == ["North"]
