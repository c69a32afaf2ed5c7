from datetime import date

import pytest

import bulkfence


@pytest.fixture
def load(db, write):
    db.sql("CREATE TABLE t (id INT, note VARCHAR)")
    write("2026-01-31.csv", "id,note\n1,a\n2,b\n")

    def load(keys, **variables):
        job = write("job.yaml", "sources: ${day}.csv\ninto: t\nforce: true\nmode: replace\n" + keys)
        db.load(job=job, var={"day": date(2026, 1, 31), **variables})
        return db.sql("SELECT note FROM t ORDER BY id")["note"].to_pylist()

    return load


@pytest.mark.parametrize("value", ["O'Neil", "' || :note || '", "x\ninto: other", "a -- b", "${day}", "007", "\\", '"'])
def test_a_value_stays_text_in_sql(load, value):
    assert load("set:\n  note: concat('${v}')", v=value) == [value] * 2
    assert load("set:\n  note: concat('<${v}>') -- it's ${unset}", v=value) == [f"<{value}>"] * 2


def test_a_number_is_one_and_a_name_can_be_quoted(load):
    assert load('where: :"${field}" > 0-${n}', field="id", n=-1) == ["b"]
    assert load("set:\n  note: concat('$${v}', ${v} + 1)", v=1) == ["${v}2"] * 2


@pytest.mark.parametrize(
    ("keys", "variables", "sentence"),
    [
        ("load_id: ${name}", {}, r"needs a value for \$\{name\}.*--var name=VALUE"),
        ("where: :note = ${v}", {"v": "a"}, r"For text or a date, write '\$\{v\}'"),
        ("where: :note = ${v}", {"v": "007"}, "is not a plain one"),
        ("", {"dya": 1}, "--var dya would have no effect"),
        ("where: :note = E'${v}'", {"v": 1}, "plain single quotes"),
    ],
)
def test_refusals(load, keys, variables, sentence):
    with pytest.raises(bulkfence.Refused, match=sentence):
        load(keys, **variables)


def test_the_flag(shell, write):
    write("a=b.csv", "id\n1\n")
    command = ("load", "--job", write("job.yaml", "sources: ${name}.csv\ninto: t\ninfer: true"), "--var")
    assert "give NAME=VALUE" in shell.run(*command, "name", status=2).stderr
    assert shell.json(*command, "name=a=b")["affected"] == 1
    assert "none was given" in shell.run("load", "a=b.csv", "--into", "t", "--var", "a=1", status=2).stderr
