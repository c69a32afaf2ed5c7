"""One command for each day, whatever the day brings."""

COMMAND = "load drop/ --into orders --on-file-error skip --replace-changed --duplicates skip"


def test_a_correction_a_copy_and_a_file_that_is_cut_short_on_one_day(db, shell, write):
    db.sql("CREATE TABLE orders (order_id BIGINT, quantity INTEGER, _source_file VARCHAR, _load_id VARCHAR)")

    def day(status=0, **files):
        for name, records in files.items():
            write(f"drop/{name}.csv", f"order_id,quantity\n{records}")
        return shell.run(*COMMAND.split(), status=status).stdout

    day(monday="1,1\n2,2\n")
    assert "wednesday.csv is set aside" in day(4, monday="1,1\n2,20\n", again="3,3\n", tuesday="3,3\n", wednesday="4,4")
    day(wednesday="4,400\n")
    assert db.sql("SELECT quantity FROM orders ORDER BY order_id")["quantity"].to_pylist() == [1, 20, 3, 400]
