import io

from hypothesis import example, given
from hypothesis import strategies as st

from crawl_pipeline.archive.erasing import without
from crawl_pipeline.archive.reader import records_in
from crawl_pipeline.archive.writer import LONGEST_FILLER


@given(st.integers(320, 3 * LONGEST_FILLER) | st.integers(320, 1400) | st.integers(10_200, 10_400))
@example(LONGEST_FILLER + 1)
def test_filler_has_just_the_length_of_what_it_replaces(tmp_path_factory, size):
    (file := tmp_path_factory.getbasetemp() / "records").write_bytes(b"before" + b"x" * size + b"after")
    data = b"".join(without(file, [range(6, 6 + size)]))
    assert (data[:6], len(data[6:-5]), data[-5:]) == (b"before", size, b"after")
    assert {record.rec_type for record in records_in(io.BytesIO(data[6:-5]))} == {"metadata"}
