import javaproperties
from hypothesis import given
from hypothesis import strategies as st

from cdcctl.templates import java_properties


@given(st.dictionaries(st.text(), st.text()))
def test_text_stays_text_in_a_properties_file(values):
    written = java_properties(values)
    assert written.isascii() and javaproperties.loads(written) == values
